"""Aligns two programs. This is the matcher's one entry point."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter

from hlodiff._align.crossings import Position, moved_between, moved_within
from hlodiff._align.grouping import KernelLists
from hlodiff._align.groups import group_kernels
from hlodiff._align.instruction_pairs import GroupPairing
from hlodiff._align.match_values import match_values
from hlodiff._align.matching import Matching
from hlodiff._align.model import KernelGroup, Pair, Status
from hlodiff._align.same_hash import kernels_in_hash_order
from hlodiff._align.value_pairs import (
    changed_values,
    outputs_now,
    parameter_pairs,
    swapped_constants,
    with_swapped_operands,
)
from hlodiff._align.values import Values
from hlodiff._align.wrappers import Owners, owners_in, pair_wrappers
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.loops import trip_count
from hlodiff._ir.model import Instruction
from hlodiff._limits import paused_gc

_MOST_NEIGHBOURS = 16  # searched for an instruction that left a kernel, which can have thousands
_INDEX = attrgetter("index")
_MIRRORED: dict[Status, Status] = {
    "split": "merged",
    "merged": "split",
    "added": "removed",
    "removed": "added",
}


class Alignment:
    """Every kernel of two programs in exactly one group. Finer pairings are worked out on demand."""

    def __init__(
        self,
        before: Program,
        after: Program,
        matching: Matching | None,
        group: Callable[[], list[KernelGroup]],
    ) -> None:
        self.before, self.after = before, after
        self.matching = matching  # None for two programs with one hash, and for one without a partner
        self._group = group
        self._inside: dict[KernelGroup, list[Pair]] = {}

    @cached_property
    def groups(self) -> tuple[KernelGroup, ...]:
        """In run order. Questions about values alone, as about the user's edits, never pay for these."""
        with paused_gc():
            return tuple(self._group())

    @cached_property
    def group_of_before(self) -> dict[Kernel, KernelGroup]:
        return {kernel: group for group in self.groups for kernel in group.before}

    @cached_property
    def group_of_after(self) -> dict[Kernel, KernelGroup]:
        return {kernel: group for group in self.groups for kernel in group.after}

    @property
    def two_sided(self) -> bool:
        return self.before.exists and self.after.exists

    def mirrored(self) -> Alignment:
        """The same alignment with the sides swapped, and the groups in the same order."""
        groups = self.groups
        return Alignment(
            self.after,
            self.before,
            self.matching and self.matching.mirrored(),
            lambda: [KernelGroup(_MIRRORED.get(g.status, g.status), g.after, g.before) for g in groups],
        )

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

    def crossings(self, group: KernelGroup) -> list[tuple[Position, Position]]:
        """What left or entered the group, each with where it was and where it is now."""
        if self.matching is None:
            return []
        nearby = {group: None}
        for kernels, group_of in ((group.before, self.group_of_before), (group.after, self.group_of_after)):
            around = (
                near
                for k in kernels
                for near in (*k.producers[:_MOST_NEIGHBOURS], *k.consumers[:_MOST_NEIGHBOURS])
            )
            nearby.update((group_of[k], None) for k in around if group_of[k].status != "same")
        pairs = [pair for near in nearby for pair in self.own_pairs(near)]
        lost: list[Position] = [(p.before, p.before_kernel) for p in pairs if p.before and not p.after]
        gained: list[Position] = [(p.after, p.after_kernel) for p in pairs if p.after and not p.before]
        lost += _free_bitcasts(group.before)
        gained += _free_bitcasts(group.after)
        moves = moved_between(self.matching, lost, gained)
        return [(old, new) for old, new in moves if old[1] in group.before or new[1] in group.after]

    def changed_values(self) -> list[Pair]:
        return changed_values(self.matching) if self.matching else []

    def parameter_pairs(self) -> dict[Instruction, Instruction]:
        return parameter_pairs(self.matching) if self.matching else {}

    def swapped_constants(self) -> list[tuple[Instruction, Instruction, Kernel | None]]:
        return swapped_constants(self.matching) if self.matching else []

    def split_k(self, pair: Pair) -> tuple[bool, bool]:
        """Whether a matmul leaves partial sums to a later reduction, before and after."""
        if self.matching is None:
            return False, False
        return pair.before in self.matching.before.split_k, pair.after in self.matching.after.split_k

    def output_now(self, index: tuple[int, ...]) -> Instruction | None:
        """What gives the output that had this tuple index before."""
        return self._outputs_now.get(index)

    @cached_property
    def _outputs_now(self) -> dict[tuple[int, ...], Instruction]:
        return outputs_now(self.matching) if self.matching else {}


def _free_bitcasts(kernels: tuple[Kernel, ...]) -> list[Position]:
    near: list[Instruction] = []
    for kernel in kernels:
        near += (*kernel.instruction.operands, *kernel.computation.users[kernel.instruction])
    return [(i, None) for i in dict.fromkeys(near) if i.opcode == "bitcast"]


def align(before: Program, after: Program) -> Alignment:
    if before is after and not before.module.partial:  # as for two equal files
        return Alignment(before, after, None, partial(_groups_with_itself, before))
    with paused_gc():
        # Working in the order of the hashes makes swapping the sides mirror the result exactly.
        swap = before.module.hash > after.module.hash
        first, second = (after, before) if swap else (before, after)
        if before.module.hash == after.module.hash and (equal := _groups_by_hash(before, after)) is not None:
            return Alignment(before, after, None, equal)
        matching = match_values(Values(first), Values(second))
        return Alignment(
            before, after, matching.mirrored() if swap else matching, partial(_groups, matching, swap)
        )


def _groups_with_itself(program: Program) -> list[KernelGroup]:
    if owners := owners_in(program):
        return _finished([([k], [k]) for k in program.kernels if k not in owners], (owners, owners))
    return [KernelGroup("same", kernels, kernels) for kernels in zip(program.kernels)]


def _groups_by_hash(before: Program, after: Program) -> Callable[[], list[KernelGroup]] | None:
    """For one hash. None if one side shares a computation between callers and the other has two copies."""
    owners = owners_in(before), owners_in(after)
    members: list[KernelLists] = []
    if not before.module.partial:
        members = [
            ([old], [new]) for old, new in kernels_in_hash_order(before, after) if old not in owners[0]
        ]
    if len(members) == len(before.kernels) - len(owners[0]) == len(after.kernels) - len(owners[1]):
        return partial(_finished, members, owners)
    return None


def _groups(matching: Matching, swap: bool) -> list[KernelGroup]:
    programs = matching.before.program, matching.after.program
    owners = owners_in(programs[0]), owners_in(programs[1])
    olds, news = (
        [k for k in p.kernels if k.role != "wrapper" and k not in h] for p, h in zip(programs, owners)
    )
    members = group_kernels(matching, (olds, news))
    members += pair_wrappers(programs, owners, members)
    reordered = with_swapped_operands(matching)
    if swap:
        members, owners = [(news, olds) for olds, news in members], (owners[1], owners[0])
    return _finished(members, owners, reordered)


def alone(program: Program, status: Status) -> Alignment:
    """For a module that was added or removed. The missing side has no kernels."""
    owners = owners_in(program)
    members: list[KernelLists] = [([], [kernel]) for kernel in program.kernels if kernel not in owners]
    added = Alignment(program.emptied(), program, None, partial(_finished, members, ({}, owners)))
    return added if status == "added" else added.mirrored()


def _finished(
    members: list[KernelLists], owners: tuple[Owners, Owners], reordered: Set[Kernel | None] = frozenset()
) -> list[KernelGroup]:
    """`reordered` are kernels that differ only in the order of their operands."""
    attached: tuple[dict[Kernel, list[Kernel]], ...] = ({}, {})
    for side in (0, 1):
        for attachment, owner in owners[side].items():
            while owner in owners[side]:
                owner = owners[side][owner]
            attached[side].setdefault(owner, []).append(attachment)
    groups = []
    for olds, news in members:
        status = _status(olds, news)
        if status == "same":
            if olds[0] in reordered or news[0] in reordered:
                status = "changed"
            if olds[0] not in attached[0] and news[0] not in attached[1]:
                groups.append(KernelGroup(status, (olds[0],), (news[0],)))
                continue
        before, after = _with_attached(olds, attached[0]), _with_attached(news, attached[1])
        # A plain call around a kernel is no change, but an async wrapper that came, went or differs is.
        if status == "same" and _apart_from_calls(before) != _apart_from_calls(after):
            status = "changed"
        groups.append(KernelGroup(status, before, after))
    return _in_run_order(groups)


def _with_attached(kernels: list[Kernel], attached: dict[Kernel, list[Kernel]]) -> tuple[Kernel, ...]:
    if attached:
        kernels = [*kernels, *(attachment for kernel in kernels for attachment in attached.get(kernel, ()))]
    return tuple(sorted(kernels, key=_INDEX))


def _status(olds: list[Kernel], news: list[Kernel]) -> Status:
    if not olds or not news:
        return "removed" if olds else "added"
    if len(olds) == len(news) == 1:
        return (
            "same" if olds[0].digest == news[0].digest or _is_permuted_loop(olds[0], news[0]) else "changed"
        )
    return "split" if len(olds) == 1 else "merged" if len(news) == 1 else "regrouped"


def _is_permuted_loop(old: Kernel, new: Kernel) -> bool:
    """The order of a loop's state is arbitrary, and its body is judged kernel by kernel."""
    if not old.instruction.opcode == new.instruction.opcode == "while":
        return False
    first, second = old.instruction.shape, new.instruction.shape
    permuted = first != second and sorted(e.text for e in first.elements) == sorted(
        e.text for e in second.elements
    )
    return bool(first.elements) and permuted and trip_count(old.instruction) == trip_count(new.instruction)


def _apart_from_calls(kernels: tuple[Kernel, ...]) -> list[str]:
    return sorted(kernel.digest for kernel in kernels if kernel.instruction.opcode != "call")


def _in_run_order(groups: list[KernelGroup]) -> list[KernelGroup]:
    """That of `after`, with each removed group behind the one that ran before it."""
    if all(group.after for group in groups):
        return sorted(groups, key=lambda g: g.after[0].index)
    place, last = {}, -1
    for group in sorted((g for g in groups if g.before), key=lambda g: g.before[0].index):
        last = group.after[0].index if group.after else last
        place[group] = (last, group.before[0].index + 1)
    return sorted(groups, key=lambda g: (g.after[0].index, 0) if g.after else place[g])
