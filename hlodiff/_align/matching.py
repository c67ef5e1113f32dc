"""The growing one-to-one match between the values of two programs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from hlodiff._align.values import Values
from hlodiff._ir.sources import op_name, scope

UNMATCHED = -1
_T = TypeVar("_T")


class Matching:
    def __init__(self, before: Values, after: Values) -> None:
        self.before, self.after = before, after
        self.forward = [UNMATCHED] * len(before)
        self.backward = [UNMATCHED] * len(after)
        self.evidence = [""] * len(before)
        self.log: list[int] = []  # values of `before`, in the order in which they were paired

    def mirrored(self) -> Matching:
        mirror = Matching(self.after, self.before)
        mirror.forward, mirror.backward = self.backward, self.forward
        mirror.evidence = ["" if a == UNMATCHED else self.evidence[a] for a in self.backward]
        return mirror

    def pair(self, a: int, b: int, evidence: str) -> bool:
        if self.forward[a] != UNMATCHED or self.backward[b] != UNMATCHED:
            return False
        self.forward[a], self.backward[b], self.evidence[a] = b, a, evidence
        self.log.append(a)
        return True

    def pair_all_in_order(self, evidence: str) -> None:
        """For two programs with as many values."""
        self.log = list(range(len(self.before)))
        self.forward, self.backward = self.log.copy(), self.log.copy()
        self.evidence = [known or evidence for known in self.evidence]

    @property
    def is_complete(self) -> bool:
        """Whether one side has no value left to pair."""
        return len(self.log) == min(len(self.forward), len(self.backward))

    def unmatched_before(self, values: Iterable[int]) -> list[int]:
        forward = self.forward
        return [a for a in values if forward[a] == UNMATCHED]

    def unmatched_after(self, values: Iterable[int]) -> list[int]:
        backward = self.backward
        return [b for b in values if backward[b] == UNMATCHED]

    def pair_unique(
        self, olds: list[int], news: list[int], key: Callable[[Values, int], Hashable], evidence: str
    ) -> None:
        """Pairs the unmatched values whose key is unique on each side. An empty key pairs nothing."""
        olds, news = self.unmatched_before(olds), self.unmatched_after(news)
        if not olds or not news:
            return
        for a, b in buckets(olds, news, lambda a: key(self.before, a), lambda b: key(self.after, b)):
            if len(a) == len(b) == 1:
                self.pair(a[0], b[0], evidence)


def buckets(
    olds: Iterable[_T],
    news: Iterable[_T],
    old_key: Callable[[_T], Hashable],
    new_key: Callable[[_T], Hashable],
) -> Iterator[tuple[list[_T], list[_T]]]:
    """The items of both sides that share a key, for each key that both have."""
    found: dict[Hashable, tuple[list[_T], list[_T]]] = {}
    for old in olds:
        if key := old_key(old):
            found.setdefault(key, ([], []))[0].append(old)
    for new in news if found else ():
        if bucket := found.get(new_key(new)):
            bucket[1].append(new)
    return (bucket for bucket in found.values() if bucket[1])


def by_detail(values: Values, value: int) -> Hashable:
    return values.labels[value], values.details[value]


def by_label(values: Values, value: int) -> Hashable:
    return values.labels[value]


def by_scope_and_direction(values: Values, value: int) -> Hashable:
    found = scope_and_direction(values.instructions[value].metadata)
    return found and (values.labels[value], found)


def scope_and_direction(metadata: str) -> Hashable:
    """The scope and direction in the metadata, which releases spell alike."""
    where = scope(metadata)
    return where and (where, "transpose(" in op_name(metadata))
