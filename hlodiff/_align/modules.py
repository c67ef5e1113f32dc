"""Pairs the modules of two builds: by hash, then by name and signature, then by similarity."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

from hlodiff._align.matching import buckets
from hlodiff._ir.model import Module
from hlodiff._ir.opcodes import FREE, MOVEMENT, heavy_work

_LEAST_SIMILARITY = 0.6  # for modules with different names: most of their operations in common
_NEAREST_IN_SIZE = 16  # candidates above and below a module. Comparing all with all is quadratic.
_SIGNATURE_WEIGHT = 0.25  # just enough for two one-line modules with one signature to be similar
# These do no work of their own, and vary too much between compiles to identify a module.
_STRUCTURE = FREE | MOVEMENT | {"fusion", "call"}


class Outline(NamedTuple):
    """Enough of a module to find its partner. A caller that has no HLO fills in what it knows."""

    name: str
    hash: str = ""  # equal ones pair first
    parameters: tuple[str, ...] = ()  # shapes, without layouts
    result: str = ""
    operations: tuple[tuple[str, int], ...] = ()  # how many of each kind, sorted

    @classmethod
    def of(cls, module: Module) -> Outline:
        operations: dict[str, int] = {}
        for form, count in module.forms.items():
            if form.opcode not in _STRUCTURE:
                kind = heavy_work(form) or form.opcode
                operations[kind] = operations.get(kind, 0) + count
        parameters = tuple([p.form.shape.logical for p in module.entry.parameters])
        result = module.entry.root.form.shape.logical
        return cls(
            plain_name(module.name), module.hash, parameters, result, tuple(sorted(operations.items()))
        )

    @property
    def signature(self) -> tuple[tuple[str, ...], str]:
        return self.parameters, self.result

    @property
    def size(self) -> int:
        return sum([count for _, count in self.operations])


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Without the number that some front ends append: `SyncTensorsGraph.21`."""
    return re.sub(r"(?:\.\d{1,12}){1,4}$", "", name)


def _types_and_ranks(module: Outline) -> Hashable:
    return module.name, re.sub(r"\d+(?=[,\]])", "", f"{sorted(module.parameters)}{module.result}")


# Tried in this order. Eager mode compiles one `jit_multiply` for each pair of shapes, so a name alone says
# little. Between releases its operands may swap, and with another batch size only types and ranks stay.
_KEYS_WITH_NAME: tuple[Callable[[Outline], Hashable], ...] = (
    lambda m: (m.name, m.signature),
    lambda m: (m.name, *sorted(m.parameters), m.result),
    lambda m: (m.name, m.result),
    _types_and_ranks,
    lambda m: (m.name,),
)
# `most_similar` tries only neighbours in size, so equal signatures and operations get a round of their own.
_KEYS_WITHOUT_NAME: tuple[Callable[[Outline], Hashable], ...] = (
    lambda m: (m.signature, m.operations),
    lambda _: True,
)


def pair_modules(
    before: Sequence[Outline], after: Sequence[Outline], *, same_name_only: bool = False
) -> list[tuple[int | None, int | None]]:
    """Indices into the two lists, which are in compile order. Each index occurs once.

    `same_name_only` is for outlines that tell too little to recognise a module under another name.
    """
    if len(before) == len(after) == 1 and not same_name_only:
        return [(0, 0)]
    matcher = _ModuleMatcher(before, after)
    for befores, afters in matcher.alike(lambda m: m.hash and (m.hash, m.name)):
        matcher.in_order(befores, afters)
    for befores, afters in () if same_name_only else matcher.alike(lambda m: m.hash):
        matcher.in_order(befores, afters)
    for key in _KEYS_WITH_NAME:
        for befores, afters in matcher.alike(key):
            for same_operations in matcher.alike(lambda m: (m.operations,), (befores, afters)):
                matcher.in_order(*same_operations)
            matcher.most_similar(befores, afters, 0)
            matcher.in_order(*matcher.unpaired(befores, afters))
    for key in () if same_name_only else _KEYS_WITHOUT_NAME:
        for befores, afters in matcher.alike(key):
            matcher.most_similar(befores, afters, _LEAST_SIMILARITY)
    pairs: list[tuple[int | None, int | None]] = [(a, matcher.partner.get(a)) for a in range(len(before))]
    return pairs + [(None, b) for b in range(len(after)) if b not in matcher.taken]


_Candidates = tuple[Sequence[int], Sequence[int]]


class _ModuleMatcher:
    def __init__(self, before: Sequence[Outline], after: Sequence[Outline]) -> None:
        self._before, self._after = before, after
        self.partner: dict[int, int] = {}
        self.taken: set[int] = set()

    def unpaired(self, befores: Sequence[int], afters: Sequence[int]) -> tuple[list[int], list[int]]:
        return [a for a in befores if a not in self.partner], [b for b in afters if b not in self.taken]

    def _pair(self, before: int, after: int) -> None:
        if before not in self.partner and after not in self.taken:
            self.partner[before] = after
            self.taken.add(after)

    def alike(
        self, key: Callable[[Outline], Hashable], among: _Candidates | None = None
    ) -> list[_Candidates]:
        before, after = self._before, self._after
        befores, afters = self.unpaired(*among or (range(len(before)), range(len(after))))
        return list(buckets(befores, afters, lambda a: key(before[a]), lambda b: key(after[b])))

    def in_order(self, befores: Sequence[int], afters: Sequence[int]) -> None:
        for before, after in zip(befores, afters):
            self._pair(before, after)

    def most_similar(self, befores: Sequence[int], afters: Sequence[int], least: float) -> None:
        """Among equally similar modules, those that were compiled at the same point go together."""
        befores, afters = self.unpaired(befores, afters)
        by_size = sorted((self._after[b].size, place, b) for place, b in enumerate(afters))
        scored = []
        for place, a in enumerate(befores):
            at = bisect_left(by_size, (self._before[a].size, place))
            for _, other_place, b in by_size[max(at - _NEAREST_IN_SIZE, 0) : at + _NEAREST_IN_SIZE]:
                if (score := _similarity(self._before[a], self._after[b])) >= least:
                    scored.append((-score, abs(place - other_place), a, b))
        for _, _, before, after in sorted(scored):
            self._pair(before, after)


def look_unrelated(before: Outline, after: Outline) -> bool:
    return (
        before.name != after.name
        and before.hash != after.hash
        and before.signature != after.signature
        and _similarity(before, after) < _LEAST_SIMILARITY
    )


def _similarity(before: Outline, after: Outline) -> float:
    """Mostly the share of operations in common. The 2 in its divisor keeps one-line modules apart."""
    theirs = dict(after.operations)
    shared = sum([min(count, theirs.get(kind, 0)) for kind, count in before.operations])
    in_common = 2 * shared / (before.size + after.size + 2)
    return (1 - _SIGNATURE_WEIGHT) * in_common + _SIGNATURE_WEIGHT * (before.signature == after.signature)
