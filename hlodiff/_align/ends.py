"""Pairs the parameters and outputs, from which everything else is found."""

from __future__ import annotations

from collections.abc import Hashable

from hlodiff._align.matching import Matching, by_detail
from hlodiff._align.values import Values
from hlodiff._ir.sources import op_name


def pair_ends(matching: Matching) -> None:
    before, after = matching.before, matching.after
    _pair_list(matching, before.parameters, after.parameters, "parameter")
    _pair_list(matching, before.outputs, after.outputs, "output")


def _pair_list(matching: Matching, olds: list[int], news: list[int], what: str) -> None:
    old_shapes = [matching.before.details[a] for a in olds]
    new_shapes = [matching.after.details[b] for b in news]
    if len(olds) == len(news) and _same_places(old_shapes, new_shapes):
        for a, b in zip(olds, news):
            matching.pair(a, b, f"{what} number")
        return
    # The numbers have shifted. What stays unpaired here is found later through its neighbours.
    matching.pair_unique(olds, news, by_detail, f"only {what} of its shape")
    if what == "parameter":
        matching.pair_unique(olds, news, _by_argument_name, "argument name")


def _same_places(olds: list[str], news: list[str]) -> bool:
    """Whether the lists are alike, perhaps in other sizes or types, rather than reordered."""
    if olds == news:
        return True
    same_ranks = sum(_rank(old) == _rank(new) for old, new in zip(olds, news))
    return sorted(olds) != sorted(news) and (same_ranks >= 0.9 * len(olds) or len(olds) == 1)


def _rank(shape: str) -> int:
    return 0 if "[]" in shape else shape.count(",") + 1


def _by_argument_name(values: Values, parameter: int) -> Hashable:
    """JAX records `params['layers'][3]['up']`, which tells look-alike layers apart."""
    name = op_name(values.instructions[parameter].metadata)
    return name and (name, _rank(values.details[parameter]))


def pair_common_start(matching: Matching) -> None:
    """Without names, look-alike layers are told apart by order: a new one is taken to be the last."""
    before, after = matching.before, matching.after
    for a, b in zip(before.parameters, after.parameters):
        if before.details[a] != after.details[b] or not (
            matching.forward[a] == b or matching.pair(a, b, "parameter number")
        ):
            break
