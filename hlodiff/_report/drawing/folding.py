"""Chooses which instructions of a large fusion are drawn, and folds the others into a few boxes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter

from hlodiff._compare.excerpts import InstructionMark
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import MOVEMENT, heavy_work
from hlodiff._ir.updates import destinations

_TRIVIAL = ("parameter", "constant", "broadcast", "iota")  # opcodes that say little of what a fusion does
_LEAST_FOLDED = 3  # instructions; a box for fewer would save too little
_SMALL_RATIO = 8  # a value with so many times fewer elements than the largest change is index arithmetic
# Counts of boxes, which keep a drawing legible at half the width of a page.
_MOST_IN_OUTLINE = 8
_MOST_IN_CHAIN = 4  # of the data movement that leads to an in-place destination
_MOST_MOVED = 2  # of the instructions that moved between groups, and of a moved root's operands
_MOST_ROOT_OPERANDS = 3
_KEPT_FOR_CHANGES = 2


@dataclass(frozen=True, slots=True)
class FusionGraph:
    """A fusion's dataflow, with nested fusions opened."""

    inputs: dict[Instruction, tuple[Instruction, ...]]  # each instruction's operands; producers come first
    root: Instruction
    destinations: dict[Instruction, Instruction]  # what is updated, and by which instruction


def fusion_graph(kernel: Kernel) -> FusionGraph:
    members = kernel.members()
    inputs = {member: member.operands for member in members}
    opened = set()
    for nested in filter(is_fusion, members):
        if (callee := nested.callees[0]) not in opened:  # a shared computation is drawn for its first caller
            opened.add(callee)
            inputs.update((p, (operand,)) for p, operand in zip(callee.parameters, nested.operands))
            inputs[nested] = (callee.root,)
    order = TopologicalSorter(inputs).static_order()
    updated = {destination: member for member in members for destination in destinations(member)}
    return FusionGraph({member: inputs[member] for member in order}, kernel.root, updated)


def folded(
    graph: FusionGraph, marks: Mapping[Instruction, InstructionMark], most: int
) -> list[list[Instruction]]:
    """The boxes of a drawing: about `most` with one instruction each, and a few with many.

    With `most` zero, only the root, in-place updates and what moved between groups get their own.
    """
    if len(graph.inputs) < most + _LEAST_FOLDED:
        return [[member] for member in graph.inputs]
    shown = _chosen(graph, marks, most) if most else set(_outline(graph, marks)[:_MOST_IN_OUTLINE])
    users: dict[Instruction, list[Instruction]] = {member: [] for member in graph.inputs}
    for member, inputs in graph.inputs.items():
        for source in inputs:
            users[source].append(member)
    # Instructions with equally many shown ones below them can share a box without making a cycle.
    depth: dict[Instruction, int] = {}
    for member in reversed(graph.inputs):
        depth[member] = max((depth[user] + (user in shown) for user in users[member]), default=0)
    boxes: dict[object, list[Instruction]] = {}
    for member in graph.inputs:
        boxes.setdefault(member if member in shown else depth[member], []).append(member)
    return list(boxes.values())


def _outline(graph: FusionGraph, marks: Mapping[Instruction, InstructionMark]) -> list[Instruction]:
    """The root, the in-place updates with their destinations, and what moved between groups."""
    moved = [m for m in graph.inputs if m in marks and marks[m].between_groups and m.opcode not in _TRIVIAL]
    outline = [graph.root, *filter(destinations, graph.inputs)]
    for destination in graph.destinations:
        chain = [destination]
        while len(chain) < _MOST_IN_CHAIN and chain[-1].opcode in MOVEMENT and graph.inputs[chain[-1]]:
            chain.append(graph.inputs[chain[-1]][0])
        outline += chain
    if graph.root in moved:
        outline += graph.inputs[graph.root][:_MOST_MOVED]
    return list(dict.fromkeys(outline + moved[-_MOST_MOVED:]))


def _chosen(graph: FusionGraph, marks: Mapping[Instruction, InstructionMark], most: int) -> set[Instruction]:
    """The instructions with a box of their own: the outline, the costly ones, and the largest changes."""

    def status(member: Instruction) -> str:
        return marks[member].status if member in marks else "same"

    outline = _outline(graph, marks) + [m for m in graph.inputs if heavy_work(m.form) or m.opcode == "reduce"]
    if graph.root.opcode in MOVEMENT or graph.root.opcode == "tuple":
        outline += graph.inputs[graph.root][:_MOST_ROOT_OPERANDS]
    outline = list(dict.fromkeys(outline))
    differing = [member for member in reversed(graph.inputs) if status(member) not in ("same", "duplicate")]
    differing.sort(key=lambda m: (m.opcode in _TRIVIAL, status(m) == "changed", -m.shape.count))
    # Next to a change in a full-size array, index arithmetic is only clutter.
    if len(outline) + len(differing) > most and differing:
        large = [m for m in differing if m.shape.count * _SMALL_RATIO >= differing[0].shape.count]
        differing = [m for m in large if m.opcode not in _TRIVIAL] or large
    by_priority = [*outline[: max(most - _KEPT_FOR_CHANGES, 1)], *differing, *outline]
    return set(list(dict.fromkeys(by_priority))[:most])
