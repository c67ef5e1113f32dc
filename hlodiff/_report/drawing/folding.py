"""Chooses which instructions of a large fusion are drawn, and folds the others into a few boxes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter

from hlodiff._compare.scenes import Mark
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import MOVEMENT, heavy_work
from hlodiff._ir.updates import destinations

_FILLERS = ("parameter", "constant", "broadcast", "iota")


@dataclass(frozen=True, slots=True)
class Body:
    """A fusion's dataflow, with nested fusions opened."""

    inputs: dict[Instruction, tuple[Instruction, ...]]  # in data order
    root: Instruction
    destinations: dict[Instruction, Instruction]  # what is updated, and by which instruction


def body_of(kernel: Kernel) -> Body:
    members = kernel.members()
    inputs = {member: member.operands for member in members}
    opened = set()
    for nested in filter(is_fusion, members):
        if (callee := nested.callees[0]) not in opened:  # a shared body is drawn for its first caller
            opened.add(callee)
            inputs.update((p, (operand,)) for p, operand in zip(callee.parameters, nested.operands))
            inputs[nested] = (callee.root,)
    order = TopologicalSorter(inputs).static_order()
    updated = {destination: member for member in members for destination in destinations(member)}
    return Body({member: inputs[member] for member in order}, kernel.root, updated)


def folded(body: Body, marks: Mapping[Instruction, Mark], most: int) -> list[list[Instruction]]:
    """The boxes of a drawing: about `most` with one instruction each, and a few with many.

    With `most` zero, only the root, in-place updates and what travelled between groups get their own.
    """
    if len(body.inputs) <= most + 2:
        return [[member] for member in body.inputs]
    shown = _chosen(body, marks, most) if most else set(_skeleton(body, marks)[:8])
    users: dict[Instruction, list[Instruction]] = {member: [] for member in body.inputs}
    for member, inputs in body.inputs.items():
        for source in inputs:
            users[source].append(member)
    # Instructions with equally many shown ones below them can share a box without making a cycle.
    depth: dict[Instruction, int] = {}
    for member in reversed(body.inputs):
        depth[member] = max((depth[user] + (user in shown) for user in users[member]), default=0)
    boxes: dict[object, list[Instruction]] = {}
    for member in body.inputs:
        boxes.setdefault(member if member in shown else depth[member], []).append(member)
    return list(boxes.values())


def _skeleton(body: Body, marks: Mapping[Instruction, Mark]) -> list[Instruction]:
    travelled = [m for m in body.inputs if m in marks and marks[m].travelled and m.opcode not in _FILLERS]
    frame = [body.root, *filter(destinations, body.inputs)]
    for destination in body.destinations:
        chain = [destination]
        while len(chain) < 4 and chain[-1].opcode in MOVEMENT and body.inputs[chain[-1]]:
            chain.append(body.inputs[chain[-1]][0])
        frame += chain
    if body.root in travelled:
        frame += body.inputs[body.root][:2]
    return list(dict.fromkeys(frame + travelled[-2:]))


def _chosen(body: Body, marks: Mapping[Instruction, Mark], most: int) -> set[Instruction]:
    def fate(member: Instruction) -> str:
        return marks[member].fate if member in marks else "same"

    frame = _skeleton(body, marks) + [m for m in body.inputs if heavy_work(m.form) or m.opcode == "reduce"]
    if body.root.opcode in MOVEMENT or body.root.opcode == "tuple":
        frame += body.inputs[body.root][:3]
    frame = list(dict.fromkeys(frame))
    differing = [member for member in reversed(body.inputs) if fate(member) not in ("same", "duplicate")]
    differing.sort(key=lambda m: (m.opcode in _FILLERS, fate(m) == "changed", -m.shape.count))
    # Next to a change in a full-size array, index arithmetic is only clutter.
    if len(frame) + len(differing) > most and differing:
        large = [m for m in differing if m.shape.count * 8 >= differing[0].shape.count]
        differing = [m for m in large if m.opcode not in _FILLERS] or large
    return set(list(dict.fromkeys([*frame[: max(most - 2, 1)], *differing, *frame]))[:most])
