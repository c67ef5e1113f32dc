"""The order in which the matching steps run."""

from __future__ import annotations

from collections.abc import Hashable

from hlodiff._align.congruence import pair_by_position, pair_congruent
from hlodiff._align.interface import pair_interface
from hlodiff._align.landmarks import LandmarkPairing
from hlodiff._align.matching import Matching, buckets, by_detail, by_label
from hlodiff._align.propagation import Propagation
from hlodiff._align.values import Values

_MOST_ROUNDS = 4  # of propagating and voting in turn; real pairs settle in two
# Propagation is cheap and right around a small edit, but goes astray between releases. If more than this
# share of the landmarks is still unpaired, they vote first.
_FEW_LANDMARKS = 0.02


def match_values(before: Values, after: Values) -> Matching:
    matching = Matching(before, after)
    pair_interface(matching)
    if pair_by_position(matching):
        return matching
    sources = [[v for v, operands in enumerate(side.operands) if not operands] for side in (before, after)]
    for key in (_by_source_detail, _by_literal):
        matching.pair_unique(sources[0], sources[1], key, "same constant")
    pair_congruent(matching)
    if not matching.is_complete:
        _search(matching)
    return matching


def _search(matching: Matching) -> None:
    before, after = matching.before, matching.after
    landmarks, propagation = LandmarkPairing(matching), Propagation(matching)
    if len(matching.unmatched_before(before.landmarks)) > _FEW_LANDMARKS * len(before.landmarks):
        landmarks.run()
    for _ in range(_MOST_ROUNDS):
        known = len(matching.log)
        propagation.run(guess=False)
        if matching.is_complete:
            return
        landmarks.run()
        propagation.by_anchors()
        if len(matching.log) == known:
            break
    # What is left is guesswork, so it comes last.
    for key in (by_detail, by_label):
        matching.pair_unique(before.landmarks, after.landmarks, key, "only one of its kind")
    propagation.run()
    _pair_rest_of_interface(matching)
    propagation.run()


def _by_source_detail(values: Values, value: int) -> Hashable:
    return values.labels[value] != "parameter" and by_detail(values, value)


def _by_literal(values: Values, value: int) -> Hashable:
    form = values.instructions[value].form
    return form.literal and (form.literal, form.shape.count, form.shape.element_type[0] in "su")


def _pair_rest_of_interface(matching: Matching) -> None:
    before, after = matching.before, matching.after
    for olds, news in ((before.parameters, after.parameters), (before.outputs, after.outputs)):
        olds, news = matching.unmatched_before(olds), matching.unmatched_after(news)
        for alike, others in buckets(olds, news, before.details.__getitem__, after.details.__getitem__):
            for a, b in zip(alike, others) if len(alike) == len(others) else ():
                matching.pair(a, b, "order")
