"""Aligns two programs. This is the matcher's one entry point."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from hlodiff._align.crossings import Place, moved_between, moved_within
from hlodiff._align.groups import group_kernels
from hlodiff._align.match_values import match_values
from hlodiff._align.matching import Matching
from hlodiff._align.model import KernelGroup, Pair, Status
from hlodiff._align.pairs import GroupPairing
from hlodiff._align.partition import Members
from hlodiff._align.twins import twin_kernels
from hlodiff._align.value_pairs import (
    changed_values,
    output_now,
    parameter_pairs,
    swapped_leaves,
    with_swapped_operands,
)
from hlodiff._align.values import Values
from hlodiff._align.wrappers import pair_wrappers, riders
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.model import Instruction
from hlodiff._limits import paused_gc

_MIRRORED: dict[Status, Status] = {
    "split": "merged",
    "merged": "split",
    "added": "removed",
    "removed": "added",
}


class Alignment:
    """Every kernel of two programs in exactly one group. Finer pairings are worked out on demand."""

    def __init__(
        self, before: Program, after: Program, groups: list[KernelGroup], matching: Matching | None
    ) -> None:
        self.before, self.after, self.groups = before, after, tuple(groups)
        self.matching = matching  # None for two programs with one hash, and for one without a partner
        self._inside: dict[KernelGroup, list[Pair]] = {}

    @cached_property
    def group_of_before(self) -> dict[Kernel, KernelGroup]:
        return {kernel: group for group in self.groups for kernel in group.before}

    @cached_property
    def group_of_after(self) -> dict[Kernel, KernelGroup]:
        return {kernel: group for group in self.groups for kernel in group.after}

    @cached_property
    def index_of_after(self) -> dict[Kernel, int]:
        return {kernel: index for index, group in enumerate(self.groups) for kernel in group.after}

    @property
    def two_sided(self) -> bool:
        return self.before.exists and self.after.exists

    def mirrored(self) -> Alignment:
        """The same alignment with the sides swapped, and the groups in the same order."""
        groups = [KernelGroup(_MIRRORED.get(g.status, g.status), g.after, g.before) for g in self.groups]
        return Alignment(self.after, self.before, groups, self.matching and self.matching.mirrored())

    def own_pairs(self, group: KernelGroup) -> list[Pair]:
        """Like `pairs`, but cheaper: it looks at this group alone, so nothing is marked as crossed."""
        if group not in self._inside:
            self._inside[group] = GroupPairing(group, self.matching).run()
        return self._inside[group]

    def pairs(self, group: KernelGroup) -> list[Pair]:
        """Each instruction of the group's kernels once, with its counterpart in the group if it has one."""
        pairs = self.own_pairs(group)
        if group.status == "same":
            return pairs
        within = moved_within(pairs) if len(group.before) > 1 or len(group.after) > 1 else set()
        between = self.crossings(group)
        crossed = {place[0] for pair in between for place in pair}
        return [
            replace(p, crossed=True) if p in within or (p.before or p.after) in crossed else p for p in pairs
        ]

    def clones(self, pairs: Sequence[Pair]) -> set[Instruction]:
        """The instructions without a counterpart that only repeat one which has it."""
        found: set[Instruction] = set()
        for side, values in enumerate((self.matching.before, self.matching.after) if self.matching else ()):
            column = [(pair.before, pair.after)[side] for pair in pairs]
            keys = [i and i in values.of and (values.of[i], i.form.digest) for i in column]
            kept = {key for key, pair in zip(keys, pairs) if key and pair.evidence}
            found.update(
                i for i, key, pair in zip(column, keys, pairs) if i and key in kept and not pair.evidence
            )
        return found

    def crossings(self, group: KernelGroup) -> list[tuple[Place, Place]]:
        """What left or entered the group, each with where it was and where it is now."""
        if self.matching is None:
            return []
        nearby = {group: None}
        for kernels, group_of in ((group.before, self.group_of_before), (group.after, self.group_of_after)):
            around = (near for k in kernels for near in (*k.producers[:16], *k.consumers[:16]))
            nearby.update((group_of[k], None) for k in around if group_of[k].status != "same")
        pairs = [pair for near in nearby for pair in self.own_pairs(near)]
        lost: list[Place] = [(p.before, p.before_kernel) for p in pairs if p.before and not p.after]
        gained: list[Place] = [(p.after, p.after_kernel) for p in pairs if p.after and not p.before]
        lost += _free_bitcasts(group.before)
        gained += _free_bitcasts(group.after)
        moves = moved_between(self.matching, lost, gained)
        return [(old, new) for old, new in moves if old[1] in group.before or new[1] in group.after]

    def changed_values(self) -> list[Pair]:
        return changed_values(self.matching) if self.matching else []

    def parameter_pairs(self) -> dict[Instruction, Instruction]:
        return parameter_pairs(self.matching) if self.matching else {}

    def swapped_leaves(self) -> list[tuple[Instruction, Instruction, Kernel | None]]:
        return swapped_leaves(self.matching) if self.matching else []

    def split_k(self, pair: Pair) -> tuple[bool, bool]:
        """Whether a matmul leaves partial sums to a later reduction, before and after."""
        if self.matching is None:
            return False, False
        return pair.before in self.matching.before.split_k, pair.after in self.matching.after.split_k

    def output_now(self, index: tuple[int, ...]) -> Instruction | None:
        """What gives the output that had this tuple index before."""
        return output_now(self.matching, index) if self.matching else None


def _free_bitcasts(kernels: tuple[Kernel, ...]) -> list[Place]:
    near: list[Instruction] = []
    for kernel in kernels:
        near += (*kernel.instruction.operands, *kernel.computation.users[kernel.instruction])
    return [(i, None) for i in dict.fromkeys(near) if i.opcode == "bitcast"]


def align(before: Program, after: Program) -> Alignment:
    with paused_gc():
        # Working in the order of the hashes makes swapping the sides mirror the result exactly.
        if before.module.hash > after.module.hash:
            mirror = _align(after, before).mirrored()
            return Alignment(before, after, _in_run_order(list(mirror.groups)), mirror.matching)
        return _align(before, after)


def _align(before: Program, after: Program) -> Alignment:
    rides = riders(before), riders(after)
    matching = None
    members: list[Members] = []
    if before.module.hash == after.module.hash and not before.module.partial:
        members = [([old], [new]) for old, new in twin_kernels(before, after) if old not in rides[0]]
    # One side may share a computation between callers where the other has two copies of it.
    if not len(members) == len(before.kernels) - len(rides[0]) == len(after.kernels) - len(rides[1]):
        matching = match_values(Values(before), Values(after))
        olds, news = (
            [k for k in p.kernels if k not in r and k.role != "wrapper"]
            for p, r in zip((before, after), rides)
        )
        members = group_kernels(matching, (olds, news))
        members += pair_wrappers((before, after), rides, members)
    swapped = with_swapped_operands(matching) if matching else set()
    groups = [
        replace(g, status="changed") if g.status == "same" and not swapped.isdisjoint(g.after) else g
        for g in _finished(members, rides)
    ]
    return Alignment(before, after, groups, matching)


def alone(program: Program, status: Status) -> Alignment:
    """For a module that was added or removed. The missing side has no kernels."""
    rides, nobody = riders(program), program.emptied()
    members: list[Members] = [([], [kernel]) for kernel in program.kernels if kernel not in rides]
    added = Alignment(nobody, program, _finished(members, ({}, rides)), None)
    return added if status == "added" else added.mirrored()


def _finished(
    members: list[Members], rides: tuple[dict[Kernel, Kernel], dict[Kernel, Kernel]]
) -> list[KernelGroup]:
    statuses = [_status(*group) for group in members]
    for side in (0, 1):
        home = {kernel: group for group in members for kernel in group[side]} if rides[side] else {}
        for rider, carrier in rides[side].items():
            while carrier in rides[side]:
                carrier = rides[side][carrier]
            home[carrier][side].append(rider)
    groups = [
        KernelGroup(_with_riders(status, olds, news), *(tuple(sorted(k, key=_index)) for k in (olds, news)))
        for status, (olds, news) in zip(statuses, members)
    ]
    return _in_run_order(groups)


def _index(kernel: Kernel) -> int:
    return kernel.index


def _status(olds: list[Kernel], news: list[Kernel]) -> Status:
    if not olds or not news:
        return "removed" if olds else "added"
    if len(olds) == len(news) == 1:
        return "same" if olds[0].digest == news[0].digest else "changed"
    return "split" if len(olds) == 1 else "merged" if len(news) == 1 else "regrouped"


def _with_riders(status: Status, olds: list[Kernel], news: list[Kernel]) -> Status:
    """A plain call changes nothing, but running an operation asynchronously, or otherwise so, does."""
    if status != "same" or len(olds) == len(news) == 1:
        return status
    old, new = (sorted(k.digest for k in side if k.instruction.opcode != "call") for side in (olds, news))
    return status if old == new else "changed"


def _in_run_order(groups: list[KernelGroup]) -> list[KernelGroup]:
    """That of `after`, with each removed group behind the one that ran before it."""
    place, last = {}, -1
    for group in sorted((g for g in groups if g.before), key=lambda g: g.before[0].index):
        last = group.after[0].index if group.after else last
        place[group] = (last, group.before[0].index + 1)
    return sorted(groups, key=lambda g: (g.after[0].index, 0) if g.after else place[g])
