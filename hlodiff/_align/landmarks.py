"""Pairs the landmarks: matmuls, convolutions, collectives, library calls, loops and other heavy operations.

Compilers rewrite the light operations between two matmuls freely, but keep which matmul feeds which. So
each landmark is described only by its nearest landmarks, and certainty spreads from the paired ones.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from hlodiff._align.matching import UNMATCHED, Matching, by_scope_and_direction
from hlodiff._align.values import Values

# A residual stream reaches every earlier layer. Keeping only the nearest few keeps this linear.
_NEAREST = 8
# A landmark with more neighbours than this, like a step count, says nothing about any one of them.
_MOST_LINKS = 48
# Confident pairs go first, since each is evidence for the next: (least score, least lead over a rival).
_VOTING_STAGES = ((0.9, 0.1), (0.6, 0.1), (0.4, 0.08), (0.25, 0.05), (0.12, 0.03), (0.05, 0.01))
# Downstream weight beyond this is not counted, so that a much-read value can still be covered by its pairs.
_MOST_DOWNSTREAM_WEIGHT = 4
# Another size counts only a little against a pair, since a new batch size changes them all.
_OTHER_SIZE_FACTOR = 0.9
_EMPTY: dict[int, int] = {}


class LandmarkGraph:
    """The landmarks of one program, each with its nearest ones upstream and downstream."""

    def __init__(self, values: Values) -> None:
        self.values = values
        self.nodes = _nodes(values)
        self.links: dict[int, tuple[dict[int, float], dict[int, float]]] = {v: ({}, {}) for v in self.nodes}
        reach: list[dict[int, int]] = []
        for value, operands in enumerate(values.operands):
            sources = [reach[operand] for operand in operands if reach[operand]]
            # Only a meeting of two streams counts as a step: scalings and casts come and go.
            nearest = _merged(sources) if len(sources) > 1 else sources[0] if sources else _EMPTY
            if value in self.links:
                for landmark, steps in nearest.items():
                    self.links[value][0][landmark] = self.links[landmark][1][value] = 1 / (1 + steps) ** 2
                nearest = {value: 0}
            reach.append(nearest)
        self.size = {v: values.instructions[v].shape.first.count for v in self.nodes}
        self.weight = {
            v: sum(up.values()) + min(sum(down.values()), _MOST_DOWNSTREAM_WEIGHT)
            for v, (up, down) in self.links.items()
        }


def _nodes(values: Values) -> list[int]:
    return [*values.parameters, *values.landmarks, *values.outputs]


def _merged(sources: list[dict[int, int]]) -> dict[int, int]:
    first = sources[0]
    if len(sources) == 2 and sources[1] is first:
        return first
    merged = {landmark: steps + 1 for landmark, steps in first.items()}
    for source in sources[1:]:
        for landmark, steps in source.items():
            if merged.get(landmark, steps + 2) > steps + 1:
                merged[landmark] = steps + 1
    if len(merged) > _NEAREST:
        return dict(sorted(merged.items(), key=lambda item: (item[1], -item[0]))[:_NEAREST])
    return merged


class LandmarkPairing:
    def __init__(self, matching: Matching) -> None:
        self._matching = matching
        self._partners = matching.forward, matching.backward
        # For each unpaired landmark, the weight of paired neighbours that it shares with each candidate.
        self._votes: tuple[dict[int, dict[int, float]], ...] = (defaultdict(dict), defaultdict(dict))
        self._known: tuple[dict[int, float], ...] = (defaultdict(float), defaultdict(float))
        self._counted = 0

    @cached_property
    def _graphs(self) -> tuple[LandmarkGraph, LandmarkGraph]:
        return LandmarkGraph(self._matching.before), LandmarkGraph(self._matching.after)

    def _has_candidates(self) -> bool:
        matching = self._matching
        before, after = matching.before, matching.after
        labels = {before.labels[a] for a in matching.unmatched_before(_nodes(before))}
        return any(after.labels[b] in labels for b in matching.unmatched_after(_nodes(after)))

    def run(self) -> None:
        if not self._has_candidates():
            return
        for least, lead in _VOTING_STAGES:
            self._count_votes()
            dirty: Iterable[int] = list(self._votes[0])
            while dirty:
                chosen = [(a, b) for a in dirty if (b := self._mutual_choice(a, least, lead)) is not None]
                for a, b in chosen:
                    self._matching.pair(a, b, "landmarks")
                dirty = self._count_votes()

    def _count_votes(self) -> list[int]:
        """Takes in the pairs made since the last call. Returns the landmarks whose prospects changed."""
        (old_graph, new_graph), matching = self._graphs, self._matching
        dirty: dict[int, None] = {}
        for a in matching.log[self._counted :]:
            b = matching.forward[a]
            if a not in old_graph.links or b not in new_graph.links:
                continue
            dirty.update(dict.fromkeys(self._votes[1].pop(b, ())))
            for rival in self._votes[0].pop(a, ()):
                dirty.update(dict.fromkeys(self._votes[1].get(rival, ())))
            for olds, news in zip(old_graph.links[a], new_graph.links[b]):
                if max(len(olds), len(news)) <= _MOST_LINKS:
                    self._vote(olds, news)
                    dirty.update(dict.fromkeys(olds))
        self._counted = len(matching.log)
        return matching.unmatched_before(dirty)

    def _vote(self, olds: dict[int, float], news: dict[int, float]) -> None:
        matching = self._matching
        old_labels, new_labels = matching.before.labels, matching.after.labels
        candidates = matching.unmatched_after(news)
        for b in candidates:
            self._known[1][b] += news[b]
        for a in matching.unmatched_before(olds):
            self._known[0][a] += olds[a]
            for b in candidates:
                if old_labels[a] == new_labels[b]:
                    vote = (olds[a] + news[b] + 2 * min(olds[a], news[b])) / 4  # most when equally near
                    shared = self._votes[0][a].get(b, 0.0) + vote
                    self._votes[0][a][b] = self._votes[1][b][a] = shared

    def _scores(self, side: int, value: int) -> list[tuple[float, int]]:
        """For each candidate: high when the paired neighbours agree, and are most of the neighbours."""
        own, others = self._graphs[side], self._graphs[1 - side]
        known, weight, size = self._known[side][value], own.weight[value], own.size[value]
        others_known, taken = self._known[1 - side], self._partners[1 - side]
        scores = []
        for other, shared in self._votes[side].get(value, _EMPTY).items():
            if taken[other] == UNMATCHED:
                agreement = 2 * shared / (known + others_known[other])
                coverage = math.sqrt(min(2 * shared / (weight + others.weight[other]), 1.0))
                size_factor = 1.0 if size == others.size[other] else _OTHER_SIZE_FACTOR
                scores.append((agreement * agreement * coverage * size_factor, other))
        return scores

    def _choice(self, side: int, value: int, least: float, lead: float) -> int | None:
        scores = self._scores(side, value)
        best = max(scores, default=(0.0, 0))[0]
        if best < least:
            return None
        close = [other for score, other in scores if score > best - lead]
        if len(close) > 1 and (origin := by_scope_and_direction(self._graphs[side].values, value)):
            close = [
                other
                for other in close
                if by_scope_and_direction(self._graphs[1 - side].values, other) == origin
            ]
        return close[0] if len(close) == 1 else None

    def _mutual_choice(self, a: int, least: float, lead: float) -> int | None:
        b = self._choice(0, a, least, lead)
        return b if b is not None and self._choice(1, b, least, lead) == a else None
