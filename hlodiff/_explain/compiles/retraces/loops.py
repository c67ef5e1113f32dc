"""Finds a loop that was traced into one graph, and the line that carries its state."""

from __future__ import annotations

from collections import Counter, defaultdict
from statistics import median_high
from typing import NamedTuple

from hlodiff._explain.compiles.retraces.flow import Flow, Label, Node

MERE_REPEAT = 2  # copies of a line that show no loop: a forward and a backward pass make as many
_Site = tuple[str, Label]  # nodes that one piece of code traced


class Carry(NamedTuple):
    line: str | None
    copies: int


def carries(flow: Flow) -> list[Carry]:
    """The likeliest first.

    The state is what stands in for the initial value: some operand comes from elsewhere in the first
    iteration, and from one and the same line in all later ones.
    """
    sources: defaultdict[tuple[str, Label, int], list[Node]] = defaultdict(list)
    traced: Counter[_Site] = Counter()
    for node in flow.nodes:
        if node.place and node.is_work:
            traced[node.place, node.label] += 1
            for position, operand in enumerate(node.operands):
                sources[node.place, node.label, position].append(operand.origin)
    votes: defaultdict[tuple[_Site, str | None], list[int]] = defaultdict(list)
    for operands in sources.values():
        last = operands[-1]
        if not last.is_work:
            continue
        later = [(o.place, o.label) == (last.place, last.label) for o in operands]
        initial = later.index(True)  # more than one where layers of one shape each have a state
        if initial and all(later[initial:]):
            site = (last.place, last.label)
            votes[site, last.line].append(round(min(len(operands), traced[site]) / initial))
    candidates = [(line, copies) for (_, line), copies in votes.items()]
    candidates.sort(key=lambda candidate: _rank(*candidate))
    return [Carry(line, min(copies)) for line, copies in candidates]


def _rank(line: str | None, votes: list[int]) -> tuple[bool, bool, int]:
    """More than two copies first, then a line of the user's, then the most votes."""
    return max(votes) <= MERE_REPEAT, line is None, -len(votes)


def longer_loop(before: Flow, after: Flow) -> Carry | None:
    """The loop that ran more often, if the graphs hold the same code and differ in nothing else."""
    if _code(before) != _code(after) or not before.work < after.work:
        return None
    copies_before = {carry.line: carry.copies for carry in reversed(carries(before))}
    longer = (
        c for c in carries(after) if c.line and c.copies > max(MERE_REPEAT, copies_before.get(c.line, 0))
    )
    return next(longer, None)


def _code(flow: Flow) -> set[tuple[str, str]]:
    return {(node.place, node.label.opcode) for node in flow.nodes if node.is_work}


def reuse(flow: Flow) -> int:
    """How often the typical input tensor goes into one operation. Iterations share weights; layers do not."""
    uses: Counter[tuple[Node, str, str, str]] = Counter()
    inputs = set(flow.tensor_inputs)
    for node in flow.nodes:
        if node.is_work:
            for origin in {operand.origin for operand in node.operands} & inputs:
                uses[origin, node.place, node.label.opcode, node.label.dimensions] += 1
    most: dict[Node, int] = {}
    for (origin, *_), count in uses.items():
        most[origin] = max(count, most.get(origin, 0))
    return median_high(most.values()) if most else 0
