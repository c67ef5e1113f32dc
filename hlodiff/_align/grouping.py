"""The kernel groups while they are being formed. Sides are numbered: 0 is before and 1 is after."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from hlodiff._align.matching import UNMATCHED, Matching
from hlodiff._ir.kernels import Kernel

# Counting both sides. Only a pure split or merge without a matmul may be larger.
_LARGEST_GROUP = 8
KernelLists = tuple[list[Kernel], list[Kernel]]


@dataclass(slots=True, eq=False)
class DraftGroup:
    members: KernelLists
    closed: bool = False  # its kernel is unchanged, so nothing may join it

    @property
    def size(self) -> int:
        return len(self.members[0]) + len(self.members[1])


class Grouping:
    def __init__(self, matching: Matching, kernels: KernelLists) -> None:
        self.matching, self.kernels = matching, kernels
        self.values = matching.before, matching.after
        self.draft_of: tuple[dict[Kernel, DraftGroup], dict[Kernel, DraftGroup]] = ({}, {})
        self._ungrouped = kernels
        self._heavy: dict[tuple[int, Kernel], bool] = {}  # asked once for each kernel split off a fusion

    @property
    def grouped_count(self) -> int:
        return len(self.draft_of[0])

    def ungrouped(self, among: KernelLists | None = None) -> KernelLists:
        """The kernels that are in no group yet."""
        (olds, news), (old_drafts, new_drafts) = among or self._ungrouped, self.draft_of
        found = [k for k in olds if k not in old_drafts], [k for k in news if k not in new_drafts]
        if among is None:
            self._ungrouped = found
        return found

    def paired(self, side: int, values: Iterable[int]) -> list[int]:
        """The values that have a partner, by their number in `before`, so that the two sides compare."""
        if side:
            return [a for b in values if (a := self.matching.backward[b]) != UNMATCHED]
        return [a for a in values if self.matching.forward[a] != UNMATCHED]

    def computed(self, side: int, kernel: Kernel) -> list[int]:
        """What a kernel works out, apart from constants and iotas."""
        values = self.values[side]
        return [v for v in values.of_kernel[kernel].computed if values.operands[v]]

    def pair(self, old: Kernel, new: Kernel) -> None:
        self.draft_of[0][old] = self.draft_of[1][new] = DraftGroup(([old], [new]), old.digest == new.digest)

    def join(self, old: Kernel, new: Kernel) -> bool:
        """Merges the groups of two kernels, unless one is closed or the result is too large to read."""
        first = self.draft_of[0].get(old) or DraftGroup(([old], []))
        second = self.draft_of[1].get(new) or DraftGroup(([], [new]))
        if first is second or first.closed or second.closed:
            return first is second
        sizes = [len(first.members[side]) + len(second.members[side]) for side in (0, 1)]
        if sum(sizes) > _LARGEST_GROUP:
            is_split_or_merge = min(sizes) == 1
            if not is_split_or_merge or self._is_heavy(0, old) or self._is_heavy(1, new):
                return False
        small, large = sorted((first, second), key=lambda draft: draft.size)
        for side in (0, 1):
            large.members[side].extend(small.members[side])
            self.draft_of[side].update(dict.fromkeys(small.members[side], large))
        self.draft_of[0][old] = self.draft_of[1][new] = large
        return True

    def _is_heavy(self, side: int, kernel: Kernel) -> bool:
        if (side, kernel) not in self._heavy:
            labels = map(self.values[side].labels.__getitem__, self.computed(side, kernel))
            self._heavy[side, kernel] = not {"matmul", "convolution"}.isdisjoint(labels)
        return self._heavy[side, kernel]

    def finished(self) -> list[KernelLists]:
        """All groups, with one of its own for each kernel that is still ungrouped."""
        olds, news = self.ungrouped()
        groups = [draft.members for draft in dict.fromkeys(self.draft_of[0].values())]
        return [*groups, *(([old], []) for old in olds), *(([], [new]) for new in news)]
