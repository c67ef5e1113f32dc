"""Pairs the modules of two builds: by hash, then by name and signature, then by similarity."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from hlodiff._align.matching import buckets
from hlodiff._ir.model import Module
from hlodiff._ir.opcodes import FREE, MOVEMENT, heavy_work

_LEAST_SIMILARITY = 0.6  # for modules with different names
_MOST_COMPARISONS = 250_000
_STRUCTURE = FREE | MOVEMENT | {"fusion", "call"}


@dataclass(frozen=True, slots=True)
class Outline:
    """Enough of a module to find its partner."""

    name: str
    hash: str
    signature: str
    operations: Mapping[str, int]

    @classmethod
    def of(cls, module: Module) -> Outline:
        entry = module.entry
        signature = f"{[p.shape.logical for p in entry.parameters]}{entry.root.shape.logical}"
        operations: Counter[str] = Counter()
        for form, count in module.forms.items():
            if form.opcode not in _STRUCTURE:
                operations[heavy_work(form) or form.opcode] += count
        return cls(plain_name(module.name), module.hash, signature, operations)


def plain_name(name: str) -> str:
    """Without the number that some front ends append: `SyncTensorsGraph.21`."""
    return re.sub(r"(?:\.\d{1,12}){1,4}$", "", name)


def pair_modules(before: Sequence[Outline], after: Sequence[Outline]) -> list[tuple[int | None, int | None]]:
    """Indices into the two lists. Each occurs once."""
    if len(before) == len(after) == 1:
        return [(0, 0)]
    partner: dict[int, int] = {}
    taken: set[int] = set()

    def alike(key: Callable[[Outline], Hashable]) -> list[tuple[list[int], list[int]]]:
        olds = (n for n in range(len(before)) if n not in partner)
        news = (n for n in range(len(after)) if n not in taken)
        return list(buckets(olds, news, lambda n: key(before[n]), lambda n: key(after[n])))

    def pair(old: int, new: int) -> None:
        if old not in partner and new not in taken:
            partner[old] = new
            taken.add(new)

    def pair_most_similar(olds: list[int], news: list[int], least: float) -> None:
        few = len(olds) * len(news) <= _MOST_COMPARISONS
        candidates = product(olds, news) if few else zip(olds, news)
        places = dict(zip(olds, range(len(olds)))), dict(zip(news, range(len(news))))
        scored = [
            (-_similarity(before[a], after[b]), abs(places[0][a] - places[1][b]), a, b) for a, b in candidates
        ]
        for score, _, old, new in sorted(scored):
            if -score >= least:
                pair(old, new)

    for key in (lambda m: (m.hash, m.name), lambda m: m.hash):
        for olds, news in alike(key):
            for old, new in zip(olds, news):
                pair(old, new)
    for key in (lambda m: (m.name, m.signature), lambda m: (m.name,)):
        for olds, news in alike(key):
            pair_most_similar(olds, news, 0)
    for olds, news in alike(lambda _: True):
        pair_most_similar(olds, news, _LEAST_SIMILARITY)
    pairs: list[tuple[int | None, int | None]] = [(old, partner.get(old)) for old in range(len(before))]
    return pairs + [(None, new) for new in range(len(after)) if new not in taken]


def look_unrelated(old: Outline, new: Outline) -> bool:
    return (
        old.name != new.name
        and old.hash != new.hash
        and old.signature != new.signature
        and _similarity(old, new) < _LEAST_SIMILARITY
    )


def _similarity(old: Outline, new: Outline) -> float:
    """Mostly the share of operations in common. Two one-line modules have too little to be called alike."""
    shared = sum(min(count, new.operations.get(name, 0)) for name, count in old.operations.items())
    total = sum(old.operations.values()) + sum(new.operations.values())
    return 0.75 * 2 * shared / (total + 2) + 0.25 * (old.signature == new.signature)
