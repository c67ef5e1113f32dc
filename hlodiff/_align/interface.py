"""Pairs the parameters and outputs, from which everything else is found.

Names tell look-alike layers apart, but a number in a name may be only a position: take a layer out of a
list, and `layers[3]` becomes `layers[2]`. Such a shift always changes the highest number, which is how it
is told from a name that stays with its layer.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable

from hlodiff._align.matching import Matching, buckets, by_detail, by_scope_and_direction
from hlodiff._align.values import Values
from hlodiff._ir.sources import op_name, scope

_NUMBER = re.compile(r"\d{1,9}")
# Lists of one length hold the same things if nearly all ranks agree. An edit may reshape a few.
_LEAST_SHARE_OF_EQUAL_RANKS = 0.9
# The first user of a weight is its layer, unless the compiler put a few unnamed operations ahead.
_MOST_USERS = 8


def pair_interface(matching: Matching) -> None:
    before, after = matching.before, matching.after
    by_number = _pair_by_place(matching, before.parameters, after.parameters, "parameter")
    _pair_by_place(matching, before.outputs, after.outputs, "output")
    if not by_number:
        _pair_by_names(matching)
    _pair_around_missing_scopes(matching)


def _pair_by_place(matching: Matching, olds: list[int], news: list[int], what: str) -> bool:
    """Returns whether all were paired by number. If the numbers have shifted, a unique shape still tells."""
    old_shapes = [matching.before.details[a] for a in olds]
    new_shapes = [matching.after.details[b] for b in news]
    if len(olds) == len(news) and _same_places(old_shapes, new_shapes):
        for a, b in zip(olds, news):
            matching.pair(a, b, f"{what} number")
        return True
    matching.pair_unique(olds, news, by_detail, f"only {what} of its shape")
    return False


def _same_places(olds: list[str], news: list[str]) -> bool:
    """Whether the lists are alike, perhaps in other sizes or types, rather than reordered."""
    if olds == news:
        return True
    same_ranks = sum(_rank(old) == _rank(new) for old, new in zip(olds, news))
    alike = same_ranks >= _LEAST_SHARE_OF_EQUAL_RANKS * len(olds) or len(olds) == 1
    return alike and sorted(olds) != sorted(news)


def _rank(shape: str) -> int:
    return 0 if "[]" in shape else shape.count(",") + 1


def _pair_by_names(matching: Matching) -> None:
    """JAX records `params['layers'][3]['up']`. What stays unpaired is found later through its neighbours."""
    before, after = matching.before, matching.after
    names = {
        side: {p: op_name(side.instructions[p].metadata) for p in side.parameters} for side in (before, after)
    }
    unshifted = _unshifted(names[before].values(), names[after].values())

    def by_name(values: Values, parameter: int) -> Hashable:
        name = names[values][parameter]
        return name and (name, _rank(values.details[parameter]))

    def by_lasting_name(values: Values, parameter: int) -> Hashable:
        return _pattern(names[values][parameter]) in unshifted and by_name(values, parameter)

    def by_user_scope(values: Values, parameter: int) -> Hashable:
        users = values.users[parameter][:_MOST_USERS]
        first = next(filter(None, (scope(values.instructions[user].metadata) for user in users)), "")
        return first and (first, _pattern(names[values][parameter]), values.details[parameter])

    matching.pair_unique(before.parameters, after.parameters, by_lasting_name, "argument name")
    olds, news = matching.unmatched_before(before.parameters), matching.unmatched_after(after.parameters)
    in_scope = [
        pair
        for alike, others in buckets(
            olds, news, lambda a: by_user_scope(before, a), lambda b: by_user_scope(after, b)
        )
        if len(alike) == len(others)
        for pair in zip(alike, others)
    ]
    if any(names[before][a] != names[after][b] or not names[before][a] for a, b in in_scope):
        for a, b in in_scope:
            matching.pair(a, b, "read in the same scope")
    else:  # nothing says that the positions have shifted
        matching.pair_unique(olds, news, by_name, "argument name")
        _pair_common_start(matching)


def _pair_common_start(matching: Matching) -> None:
    """Without names, look-alike layers are told apart by order: a new one is taken to be the last."""
    before, after = matching.before, matching.after
    for a, b in zip(before.parameters, after.parameters):
        if before.details[a] != after.details[b] or not (
            matching.forward[a] == b or matching.pair(a, b, "parameter number")
        ):
            break


def _pair_around_missing_scopes(matching: Matching) -> None:
    """Where `layer2` came or went and `layer4` stayed, scopes tell apart even layers that share weights."""
    before, after = matching.before, matching.after
    if len(before.landmarks) == len(after.landmarks):
        return
    scopes = {
        side: {v: scope(side.instructions[v].metadata) for v in side.landmarks} for side in (before, after)
    }
    olds, news = set(scopes[before].values()), set(scopes[after].values())
    with_gap = {_pattern(name) for name in olds ^ news} & _unshifted(olds, news)

    def by_scope(values: Values, landmark: int) -> Hashable:
        origin = _pattern(scopes[values][landmark]) in with_gap and by_scope_and_direction(values, landmark)
        return origin and (origin, values.details[landmark])

    if with_gap:
        matching.pair_unique(before.landmarks, after.landmarks, by_scope, "same scope")


def _pattern(name: str) -> str:
    return _NUMBER.sub("#", name)


def _unshifted(olds: Iterable[str], news: Iterable[str]) -> set[str]:
    """The patterns of the names whose highest numbers are the same on both sides."""
    old, new = _highest_numbers(olds), _highest_numbers(news)
    return {pattern for pattern, numbers in old.items() if new.get(pattern) == numbers}


def _highest_numbers(names: Iterable[str]) -> dict[str, list[int]]:
    highest: dict[str, list[int]] = {}
    for name in names:
        pattern, numbers = _pattern(name), [*map(int, _NUMBER.findall(name))]
        highest[pattern] = [*map(max, numbers, highest.get(pattern, numbers))]
    return highest
