"""Cuts one kernel, and perhaps its neighbours, out of a module as a module of its own."""

from __future__ import annotations

import re
from collections.abc import Container
from dataclasses import replace
from difflib import get_close_matches
from types import MappingProxyType

from hlodiff._errors import HloDiffError
from hlodiff._ir.form import ELIDED
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.model import Computation, Instruction, Module
from hlodiff._ir.opcodes import FREE
from hlodiff._ir.shape import UNKNOWN_SHAPE, tuple_shape
from hlodiff._syntax.spelling import make_form
from hlodiff._wording import listed

_KEPT_HEADER = ("replica_count", "num_partitions")


def find_kernel(program: Program, name: str, source: str) -> Kernel:
    """By `name`, or by `computation/name` where several computations use that name."""
    where, _, name = name.replace("%", "").rpartition("/")
    found = [k for k in program.kernels if k.name == name and where in ("", k.computation.name)]
    if len(found) == 1:
        return found[0]
    if found:
        choices = listed(f"{k.computation.name}/{name}" for k in found)
        raise HloDiffError(f"{source}: several kernels are called {name}. Choose one of {choices}.")
    missing = f"{source}: {program.module.name} has no kernel called {name}."
    for kernel in program.kernels:
        if any(member.name == name for member in kernel.members()):
            raise HloDiffError(f"{missing} It lies in {kernel.name}.")
    names = [kernel.name for kernel in program.kernels]
    if not names:
        raise HloDiffError(f"{missing} It has no kernels at all.")
    raise HloDiffError(f"{missing} Try {listed(get_close_matches(name, names) or names)}.")


def extract(program: Program, kernel: Kernel, producers: int = 0, consumers: int = 0) -> Module:
    """`producers` and `consumers` are how many kernels deep to go in each direction."""
    while kernel.parent and kernel.parent.instruction.opcode == "async-start":
        kernel = kernel.parent
    body = kernel.computation
    chosen = {kernel.instruction}
    chosen |= _neighbours(body, kernel.instruction, producers, upstream=True)
    chosen |= _neighbours(body, kernel.instruction, consumers, upstream=False)
    chosen |= _async_partners(body, chosen)
    name = re.sub(r"\W", "_", kernel.name)
    entry = _stand_alone(body, chosen, _unused(f"extracted_{name}", program.module.computations))
    signature = f"({', '.join(p.shape.text for p in entry.parameters)})->{entry.root.shape}"
    header = [a for a in program.module.attributes if a[0] in _KEPT_HEADER]
    computations = [*callees_of(program.module, entry.instructions), entry]
    if program.module.partial and _has_gaps(computations):
        raise HloDiffError(
            f"{program.module.name} is partial, and {kernel.name} needs some of what it lacks. Dump it again."
        )
    return Module(
        name=entry.name,
        computations=MappingProxyType({c.name: c for c in computations}),
        entry=entry,
        attributes=(*header, ("entry_computation_layout", f"{{{signature}}}")),
        normalized=MappingProxyType(dict(header)),
        sources=program.module.sources,
    )


def _has_gaps(computations: list[Computation]) -> bool:
    """Whether an operand or a callee is known only by name."""
    known = set(computations)
    instructions = (instruction for body in computations for instruction in body.instructions)
    return any(i.shape is UNKNOWN_SHAPE or not known.issuperset(i.callees) for i in instructions)


def callees_of(module: Module, instructions: tuple[Instruction, ...]) -> list[Computation]:
    """All computations that these instructions call, directly or not, callees first."""
    needed = {callee for instruction in instructions for callee in instruction.callees}
    for computation in reversed(list(module.computations.values())):
        if computation in needed:
            for instruction in computation.instructions:
                needed.update(instruction.callees)
    return [computation for computation in module.computations.values() if computation in needed]


def _neighbours(body: Computation, start: Instruction, depth: int, upstream: bool) -> set[Instruction]:
    """The kernels within reach, and the free instructions on the way to them."""
    if not depth:
        return set()
    import networkx

    graph: networkx.DiGraph[Instruction] = networkx.DiGraph()
    graph.add_node(start)
    for instruction in body.instructions:
        for near in instruction.operands if upstream else body.users[instruction]:
            graph.add_edge(instruction, near, weight=int(near.opcode not in FREE))
    paths = networkx.single_source_dijkstra_path(graph, start, cutoff=depth)
    return {step for end, path in paths.items() if end.opcode not in FREE for step in path}


def _async_partners(body: Computation, chosen: set[Instruction]) -> set[Instruction]:
    """The other steps of the asynchronous operations among these. XLA refuses a start without its done."""
    import networkx

    graph: networkx.Graph[Instruction] = networkx.Graph()
    for step in filter(_continues, body.instructions):
        graph.add_edges_from((step, earlier) for earlier in step.operands[:1])
    return {step for steps in networkx.connected_components(graph) if steps & chosen for step in steps}


def _continues(instruction: Instruction) -> bool:
    return instruction.opcode.endswith(("-done", "-update"))


def _stand_alone(body: Computation, chosen: set[Instruction], name: str) -> Computation:
    copies: dict[Instruction, Instruction] = {}
    parameters = 0
    for instruction in (i for i in body.instructions if i in chosen):
        for operand in instruction.operands:
            if operand in copies:
                continue
            if operand.opcode == "constant" and operand.form.literal != ELIDED:
                copies[operand] = replace(operand, control_predecessors=())
            else:
                form = make_form("parameter", operand.shape, str(parameters), ())
                copies[operand] = Instruction(operand.name, form, (), (), (), "")
                parameters += 1
        operands = tuple(copies[operand] for operand in instruction.operands)
        copies[instruction] = replace(instruction, operands=operands, control_predecessors=())
    results = [
        copies[i]
        for i in body.instructions
        if i in chosen and (not body.users[i] or any(user not in chosen for user in body.users[i]))
    ]
    if len(results) == 1:
        return Computation(name, tuple(copies.values()), results[0])
    form = make_form("tuple", tuple_shape([result.shape for result in results]), "", ())
    root = Instruction(_unused("results", {i.name for i in copies}), form, tuple(results), (), (), "")
    return Computation(name, (*copies.values(), root), root)


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
