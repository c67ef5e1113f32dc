"""An input program as one flat graph, which hides most of what jax releases merely write differently.

Calls are inlined, tuples are dissolved, constants become part of their readers, and dead code is dropped.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from hlodiff._ir.form import Form
from hlodiff._ir.hashing import callee_digest
from hlodiff._ir.loops import trip_count
from hlodiff._ir.model import Computation, Instruction, Module
from hlodiff._ir.shardings import Sharding, element_shardings, sharding_of
from hlodiff._ir.sources import Frame, Phase, op_name, phase, scope
from hlodiff._ir.tuples import leaves

# Inlining can grow a program exponentially. Past this size it is not compared.
MOST_NODES = 1_000_000
_RESULT_SHARDING = "xla.sdy.FuncResultSharding"
_LABELS = {
    "Sharding": "constraint",
    "annotate_device_placement": "placement",
    "LayoutConstraint": "layout constraint",
    **dict.fromkeys(("SPMDFullToShardShape", "xla.sdy.GlobalToLocalShape"), "shard_map"),
    **dict.fromkeys(("SPMDShardToFullShape", "xla.sdy.LocalToGlobalShape"), "shard_map end"),
}
_KEEPS_CONSTANT = frozenset({"broadcast", "reshape", "convert", "copy"})
# These differ between releases or runs, whatever the program.
_IGNORED_ATTRIBUTES = frozenset(
    {"channel_id", "frontend_attributes", "operand_layout_constraints", "api_version"}
)
_SHARDY_ATTRIBUTE = re.compile(r'xla\.sdy\.\w+="(?:[^"\\]|\\.)*",?')
_EFFECTS = frozenset({"outfeed", "send", "send-done", "infeed", "recv"})
_CALLEE_SUFFIX = re.compile(r"(?:_\d+)*(?:\.\d+)*$")

NodeTree = Any  # an OpNode, a Constant, or a tuple of values


class TooLargeError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Constant:
    element_type: str
    literal: str


class TraceSite(NamedTuple):
    """Where in the user's program an operation was traced."""

    stack: tuple[Frame, ...] = ()  # the user's frames, innermost first
    scope: str = ""
    phase: Phase = "forward"
    function: str = ""  # the function inside jax that it is a part of, such as `_take`


@dataclass(slots=True, eq=False)
class OpNode:
    label: str  # the opcode, or what a custom call or a marker stands for
    settings: tuple[tuple[str, str], ...]
    shape: str
    operands: list[OpNode]
    constants: tuple[Constant | None, ...]  # for each operand as written; None for one that is a node
    instruction: Instruction
    site: TraceSite
    loop: OpNode | None = None  # the innermost one around it
    sharding: Sharding | None = None  # of a parameter, an output or a constraint
    number: int = 0  # of a parameter or an output

    @property
    def size(self) -> int:
        return _elements(self.shape)

    @property
    def element_type(self) -> str:
        return self.shape.partition("[")[0].lstrip("(")

    @property
    def dimensions(self) -> str:
        return _dimensions(self.shape)


@lru_cache(maxsize=1 << 12)
def _dimensions(shape: str) -> str:
    return re.sub(r"\w+(?=\[)", "", shape)


@lru_cache(maxsize=1 << 12)
def _elements(shape: str) -> int:
    return sum(
        math.prod(map(int, re.findall(r"\d{1,18}", sizes))) for sizes in re.findall(r"\[(.*?)\]", shape)
    )


class InlinedGraph:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.nodes: list[OpNode] = []  # operands first, except for the back edges of loops
        self._effects: list[OpNode] = []
        self._sites: dict[tuple[str, int], tuple[TraceSite, TraceSite]] = {}
        self._functions: dict[Computation, str] = {}
        self._call_lines = {
            module.sources.user_line(i.metadata)
            for computation in module.computations.values()
            for i in computation.instructions
            if i.form.opcode == "call"
        }
        self._steps = 0
        self.parameters: list[OpNode] = []
        arguments = [self._parameter(parameter) for parameter in module.entry.parameters]
        self.outputs = list(self._outputs(self._inline(module.entry, arguments, TraceSite(), None)))
        self._drop_dead_code()

    def _parameter(self, parameter: Instruction) -> NodeTree:
        shardings = iter(element_shardings(parameter.form))
        found = []
        for _, shape in parameter.shape.leaves():
            node = self._add("parameter", (), shape.logical, (), parameter, TraceSite(), None)
            node.sharding, node.number = next(shardings, Sharding("")), len(self.parameters)
            self.parameters.append(node)
            found.append(node)
        if len(found) == len(parameter.shape.elements):
            return tuple(found)
        if len(found) == 1:
            return found[0]
        # A nested tuple, which is kept as one value.
        return self._add("tuple", (), parameter.shape.logical, tuple(found), parameter, TraceSite(), None)

    def _outputs(self, result: NodeTree) -> Iterator[OpNode]:
        root = self.module.entry.root
        shardings = element_shardings(root.form)
        shapes = [shape.logical for _, shape in root.shape.leaves()]
        marks = root.operands if root.opcode == "tuple" else ()
        for number, value in enumerate(_flat(result)):
            node = self._add(
                "output", (), "".join(shapes[number : number + 1]), (value,), root, TraceSite(), None
            )
            node.number = number
            node.sharding = shardings[number] if number < len(shardings) else Sharding("")
            if number < len(marks) and marks[number].form.string("custom_call_target") == _RESULT_SHARDING:
                node.sharding = node.sharding._replace(axes=sharding_of(marks[number].form).axes)
            yield node

    def _add(
        self,
        label: str,
        settings: tuple[tuple[str, str], ...],
        shape: str,
        inputs: tuple[NodeTree, ...],
        instruction: Instruction,
        site: TraceSite,
        loop: OpNode | None,
    ) -> OpNode:
        flat = _flat(inputs) if tuple in map(type, inputs) else inputs
        operands = [value for value in flat if isinstance(value, OpNode)]
        constants = tuple([None if isinstance(value, OpNode) else value for value in flat])
        self.nodes.append(OpNode(label, settings, shape, operands, constants, instruction, site, loop))
        return self.nodes[-1]

    def _inline(
        self, computation: Computation, arguments: list[NodeTree], at: TraceSite, loop: OpNode | None
    ) -> NodeTree:
        # The depth of this recursion is that of the calls, which the reader limits.
        self._steps += len(computation.instructions)
        if self._steps > MOST_NODES:
            raise TooLargeError
        values: dict[Instruction, NodeTree] = {}
        for instruction in computation.instructions:
            form = instruction.form
            opcode, inputs = form.opcode, tuple([values[operand] for operand in instruction.operands])
            value: NodeTree
            if opcode == "parameter" and int(form.argument) < len(arguments):
                value = arguments[int(form.argument)]
            elif opcode == "constant":
                value = Constant(form.shape.element_type, form.literal)
            elif opcode == "tuple":
                value = inputs
            elif opcode == "get-tuple-element" and inputs and _has_element(inputs[0], form.index):
                value = inputs[0][form.index]
            elif opcode in _KEEPS_CONSTANT and len(inputs) == 1 and isinstance(inputs[0], Constant):
                value = Constant(form.shape.element_type, inputs[0].literal)
            else:
                value = self._operation(instruction, inputs, self._site(_metadata(instruction), at), loop)
            values[instruction] = value
        return values[computation.root]

    def _operation(
        self, instruction: Instruction, inputs: tuple[NodeTree, ...], site: TraceSite, loop: OpNode | None
    ) -> NodeTree:
        form, callees = instruction.form, instruction.callees
        label, settings = _label_and_settings(form)
        if label == _RESULT_SHARDING and len(inputs) == 1:
            return inputs[0]
        if label in ("call", "fusion") and callees:
            inside = site if site.function else site._replace(function=self._jax_function(callees[0]))
            return self._inline(callees[0], list(inputs), inside, loop)
        if label == "while" and len(callees) == 2 and len(inputs) == 1:
            return self._loop(instruction, inputs[0], site, loop)
        if label == "conditional" and len(inputs) == len(callees) + 1:
            branches = [self._inline(c, [given], site, loop) for c, given in zip(callees, inputs[1:])]
            inputs = (inputs[0], *branches)
        elif callees:
            settings += (("body", callee_digest(instruction)),)
        node = self._add(label, settings, form.shape.logical, inputs, instruction, site, loop)
        if label in ("constraint", "shard_map"):
            node.sharding = sharding_of(form)
        if label in _EFFECTS or "custom_call_has_side_effect" in form.normalized:
            self._effects.append(node)
        if not form.shape.is_tuple:
            return node
        # A barrier's elements are its operands, whose place in the tuple does not matter.
        passed: NodeTree = inputs[0] if label == "opt-barrier" and inputs else None
        return tuple(
            self._add("element", (), shape.logical, (passed[n], node), instruction, site, loop)
            if _has_element(passed, n)
            else self._add("element", (("index", str(n)),), shape.logical, (node,), instruction, site, loop)
            for n, shape in enumerate(form.shape.elements)
        )

    def _loop(
        self, instruction: Instruction, start: NodeTree, site: TraceSite, outer: OpNode | None
    ) -> NodeTree:
        """Each element that changes becomes a node of its own, so its place in the tuple does not matter."""
        condition, body = instruction.callees
        trips = trip_count(instruction)
        settings = () if trips is None else (("trips", str(trips)),)
        loop = self._add("while", settings, "", (), instruction, site, outer)
        shapes = instruction.shape.elements
        whole = not isinstance(start, tuple) or len(start) != len(shapes)
        state = [start] if whole else list(start)
        changing = [n for n in range(len(state)) if whole or not _passes_through(body, n)]
        for n in changing:
            shape = instruction.shape if whole else shapes[n]
            state[n] = self._add("carried", (), shape.logical, (state[n], loop), instruction, site, outer)
        argument = state[0] if whole else tuple(state)
        test = self._inline(condition, [argument], site, loop)
        self._effects.append(self._add("test", (), "", (test, loop), instruction, site, outer))
        end = self._inline(body, [argument], site, loop)
        for n in changing:
            last = end[n] if not whole and _has_element(end, n) else end
            carried = state[n]
            state[n] = self._add("result", (), carried.shape, (last, carried), instruction, site, outer)
            carried.operands.append(state[n])
        return state[0] if whole else tuple(state)

    def _site(self, metadata: str, caller: TraceSite) -> TraceSite:
        """Newer releases give the inside of a called function only a relative name, and often no line."""
        if caller.function or not metadata:
            return caller
        key = metadata, id(caller)  # the cache keeps the caller alive, so its id is not reused
        if key not in self._sites:
            own_scope, own_phase = scope(metadata), phase(metadata)
            if not op_name(metadata).startswith(("jit(", "pjit(")) or not own_scope:
                own_scope = "/".join(filter(None, (caller.scope, own_scope)))
            stack = self.module.sources.user_frames(metadata) or caller.stack
            site = TraceSite(stack, own_scope, caller.phase if own_phase == "forward" else own_phase)
            self._sites[key] = site, caller
        return self._sites[key][0]

    def _jax_function(self, callee: Computation) -> str:
        """The callee's name if it is a function inside jax, whose only user line is that of its call."""
        if callee not in self._functions:
            lines = {self.module.sources.user_line(i.metadata) for i in callee.instructions} - {None}
            traced = any(i.metadata for i in callee.instructions)
            name = _CALLEE_SUFFIX.sub("", callee.name)
            own = traced and len(lines) <= 1 and lines <= self._call_lines and not _is_body(name)
            self._functions[callee] = name if own else ""
        return self._functions[callee]

    def _drop_dead_code(self) -> None:
        queue = [*self.parameters, *self.outputs, *self._effects]
        live = set(queue)
        for node in queue:
            for operand in node.operands:
                if operand not in live:
                    live.add(operand)
                    queue.append(operand)
        self.nodes = [node for node in self.nodes if node in live]


def _metadata(instruction: Instruction) -> str:
    """Older releases keep a loop's line only in its condition."""
    if instruction.form.opcode == "while" and instruction.callees and not instruction.metadata:
        return instruction.callees[0].root.metadata
    return instruction.metadata


def _is_body(name: str) -> bool:
    """Whether a callee is the user's code that a transformation wrapped."""
    return name in ("closed_call", "None", "checkpoint", "shmap_body") or name.startswith("xla.sdy")


@lru_cache(maxsize=1 << 12)
def _label_and_settings(form: Form) -> tuple[str, tuple[tuple[str, str], ...]]:
    target = form.string("custom_call_target")
    label = _LABELS.get(target, target or form.opcode)
    if re.search(r"python_\w*callback", target) or "is_host_transfer" in form.normalized:
        return "callback", ()  # its other settings hold an address or a serial number
    ignored = _IGNORED_ATTRIBUTES if label == "constraint" else _IGNORED_ATTRIBUTES | {"sharding"}
    settings = {k: v for k, v in form.normalized.items() if k not in ignored and k != "custom_call_target"}
    hints = _SHARDY_ATTRIBUTE.sub("", form.normalized.get("frontend_attributes", "")).strip("{},")
    if label.startswith("shard_map"):
        hints = form.normalized.get("frontend_attributes", "")
    return label, tuple({**settings, **({"attributes": hints} if hints else {})}.items())


def _has_element(value: NodeTree, index: int) -> bool:
    return isinstance(value, tuple) and index < len(value)


def _passes_through(body: Computation, index: int) -> bool:
    if body.root.opcode != "tuple" or index >= len(body.root.operands):
        return False
    end = body.root.operands[index]
    is_element = end.opcode == "get-tuple-element" and end.form.index == index
    return is_element and any(operand.opcode == "parameter" for operand in end.operands)


def _flat(value: NodeTree) -> list[OpNode | Constant]:
    found = leaves(value)
    if len(found) >= MOST_NODES:
        raise TooLargeError
    return found
