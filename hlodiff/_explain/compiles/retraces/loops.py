"""Finds a loop that was traced into one graph, and the line that carries its state."""

from __future__ import annotations

from collections import Counter, defaultdict
from statistics import median_high
from typing import NamedTuple

from hlodiff._explain.compiles.retraces.graph import OpLabel, TracedGraph, TracedOp

COPIES_WITHOUT_A_LOOP = 2  # of one line: a forward and a backward pass make as many
_TraceSite = tuple[str, OpLabel]  # nodes that one piece of code traced


class LoopCarry(NamedTuple):
    line: str | None  # that computes the loop's state
    copies: int  # of the loop's body in the graph


def carries(graph: TracedGraph) -> list[LoopCarry]:
    """The likeliest first.

    The state is what stands in for the initial value: some operand comes from elsewhere in the first
    iteration, and from one and the same line in all later ones.
    """
    sources: defaultdict[tuple[str, OpLabel, int], list[TracedOp]] = defaultdict(list)
    traced: Counter[_TraceSite] = Counter()
    for node in graph.nodes:
        if node.place and node.is_work:
            traced[node.place, node.label] += 1
            for position, operand in enumerate(node.operands):
                sources[node.place, node.label, position].append(operand.origin)
    votes: defaultdict[tuple[_TraceSite, str | None], list[int]] = defaultdict(list)
    for operands in sources.values():
        last = operands[-1]
        if not last.is_work:
            continue
        later = [(o.place, o.label) == (last.place, last.label) for o in operands]
        initial = later.index(True)  # more than one where layers of one shape each have a state
        if initial and all(later[initial:]):
            call_site = (last.place, last.label)
            votes[call_site, last.line].append(round(min(len(operands), traced[call_site]) / initial))
    candidates = [(line, copies) for (_, line), copies in votes.items()]
    candidates.sort(key=lambda candidate: _rank(*candidate))
    return [LoopCarry(line, min(copies)) for line, copies in candidates]


def _rank(line: str | None, votes: list[int]) -> tuple[bool, bool, int]:
    """More than two copies first, then a line of the user's, then the most votes."""
    return max(votes) <= COPIES_WITHOUT_A_LOOP, line is None, -len(votes)


def longer_loop(before: TracedGraph, after: TracedGraph) -> LoopCarry | None:
    """The loop that ran more often, if the graphs hold the same code and differ in nothing else."""
    if _code(before) != _code(after) or not before.work < after.work:
        return None
    copies_before = {carry.line: carry.copies for carry in reversed(carries(before))}
    longer = (
        c
        for c in carries(after)
        if c.line and c.copies > max(COPIES_WITHOUT_A_LOOP, copies_before.get(c.line, 0))
    )
    return next(longer, None)


def _code(graph: TracedGraph) -> set[tuple[str, str]]:
    return {(node.place, node.label.opcode) for node in graph.nodes if node.is_work}


def typical_input_reuse(graph: TracedGraph) -> int:
    """How often the typical input tensor goes into one operation. Iterations share weights; layers do not."""
    uses: Counter[tuple[TracedOp, str, str, str]] = Counter()
    inputs = set(graph.tensor_inputs)
    for node in graph.nodes:
        if node.is_work:
            for origin in {operand.origin for operand in node.operands} & inputs:
                uses[origin, node.place, node.label.opcode, node.label.dimensions] += 1
    most: dict[TracedOp, int] = {}
    for (origin, *_), count in uses.items():
        most[origin] = max(count, most.get(origin, 0))
    return median_high(most.values()) if most else 0
