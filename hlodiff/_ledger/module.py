"""The ledger of one module."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import gt
from typing import NamedTuple

from hlodiff._align.alignment import Alignment
from hlodiff._align.model import KernelGroup, Pair
from hlodiff._cost.program import Cost, sum_costs
from hlodiff._edits.model import Edits
from hlodiff._edits.moved_lines import MovedLines
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.loops import trip_count
from hlodiff._ledger.error import error_of_module
from hlodiff._ledger.figures import Accounts, Figures
from hlodiff._ledger.memory import MemoryRow, memory_rows
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._timing.result import ModuleTiming, Times

_NOT_MEASURED = Times()
_SAME_ARITHMETIC = 1.1  # times the flops still count as the same, since fusions repeat a little work


class TimeRow(NamedTuple):
    """One kernel group."""

    group: KernelGroup
    before: Cost
    after: Cost
    times: Times
    location: str | None  # of its costliest kernel

    @property
    def measured_ns(self) -> float | None:
        return None if self.times.doubt else self.times.delta_ns


class RowSet(NamedTuple):
    """Some rows of a ledger, by number."""

    time: frozenset[int] = frozenset()
    memory: frozenset[int] = frozenset()
    compiles: bool = False  # the one row of the compile account
    outside_kernels: bool = False  # measured time that no kernel group holds


class LoopPair(NamedTuple):
    before: Kernel
    after: Kernel
    before_trips: int
    after_trips: int


@dataclass(frozen=True, eq=False)
class Ledger:
    """Each cost of a module as rows with a before and an after.

    To find what was resolved, explainers also read it backwards.
    """

    alignment: Alignment
    before: PricedProgram
    after: PricedProgram
    edits: Edits
    timing: ModuleTiming | None = None
    is_change: bool = True  # false where an added module is no rise, as in `check`
    mirror_of: Ledger | None = None  # set when it reads backwards

    @property
    def module_name(self) -> str:
        return (self.after if self.alignment.after.exists else self.before).program.module.name

    @cached_property
    def backwards(self) -> Ledger:
        """Its rows have the same numbers."""
        return self.mirror_of or Ledger(
            self.alignment.mirrored(), self.after, self.before, self.edits, None, self.is_change, self
        )

    @cached_property
    def time_rows(self) -> Sequence[TimeRow]:
        """One for each group of the alignment, in its order."""
        groups = self.alignment.groups
        if self.mirror_of:
            mirrored = zip(groups, self.mirror_of.time_rows)
            return [
                TimeRow(group, row.after, row.before, _NOT_MEASURED, row.location) for group, row in mirrored
            ]
        times = self.timing.groups if self.timing else [_NOT_MEASURED] * len(groups)
        if self.timing and not self.alignment.two_sided:  # a missing side is no reason for doubt here
            times = [replace(t, doubt="", delta_ns=_lone_change(t)) for t in times]
        old, new = self.before.of, self.after.of
        has_lines = self.before.program.has_lines or self.after.program.has_lines
        return [
            TimeRow(g, old(g.before), new(g.after), t, self._location(g) if has_lines else None)
            for g, t in zip(groups, times)
        ]

    def _location(self, group: KernelGroup) -> str | None:
        # What the compiler expands often has no metadata, but what it was expanded from has.
        for side, kernels in ((self.after, group.after), (self.before, group.before)):
            for kernel in side.costliest_first(kernels) if len(kernels) > 1 else kernels:
                if line := side.program.user_line(kernel):
                    return line if side is self.after else self._moved_lines.now_at(line)
        return None

    @cached_property
    def _moved_lines(self) -> MovedLines:
        return MovedLines(self.alignment)

    @cached_property
    def memory_rows(self) -> Sequence[MemoryRow]:
        if self.mirror_of:
            return [row.mirrored() for row in self.mirror_of.memory_rows]
        return memory_rows(self.alignment, self.before.memory, self.after.memory)

    @cached_property
    def row_of(self) -> dict[Kernel, int]:
        """The number of the time row of each kernel, of either side."""
        return {k: n for n, group in enumerate(self.alignment.groups) for k in (*group.before, *group.after)}

    @cached_property
    def accounts(self) -> Accounts:
        before, after = _totals(self.before), _totals(self.after)
        return Accounts(before, after, error_of_module(self, before))

    @cached_property
    def rose(self) -> bool:
        """Whether any row got costlier, or a trace may show that one did."""
        if self.timing or self.after.compile_size > self.before.compile_size:
            return True
        if any(row.after_bytes > row.before_bytes for row in self.memory_rows):
            return True
        return any(row.after != row.before and any(map(gt, row.after, row.before)) for row in self.time_rows)

    @cached_property
    def same_task(self) -> bool:
        """Whether it makes the same results from the same arguments, with hardly more arithmetic.

        Then it has taken over no other module's work, and a gain elsewhere is no trade for its loss.
        """
        if self.is_one_program:
            return True
        entries = (side.program.module.entry for side in (self.before, self.after))
        old, new = ([i.shape.logical for i in (*entry.parameters, entry.root)] for entry in entries)
        same_flops = self.after.total.flops <= _SAME_ARITHMETIC * self.before.total.flops
        return self.alignment.two_sided and old == new and same_flops

    @property
    def is_one_program(self) -> bool:
        """Whether the two sides share their kernels, times and memory, as they do for equal files."""
        old, new = self.before, self.after
        return old.times is new.times and old.memory is new.memory and self.alignment.matching is None

    @cached_property
    def is_unchanged(self) -> bool:
        """Whether the two sides are one program at one cost."""
        old, new = self.before, self.after
        if not self.alignment.two_sided or old.program.module.hash != new.program.module.hash or self.timing:
            return False
        if old.compile_size != new.compile_size:
            return False
        return self.is_one_program or (
            all(row.before == row.after for row in self.time_rows)
            and not any(row.change for row in self.memory_rows)
        )

    def net(self, rows: RowSet) -> Figures:
        """The estimated change in these rows."""
        timed = [self.time_rows[n] for n in sorted(rows.time)]
        time = sum_costs(row.after for row in timed).minus(sum_costs(row.before for row in timed))
        memory = sum(self.memory_rows[n].after_bytes - self.memory_rows[n].before_bytes for n in rows.memory)
        return _figures(
            time, memory, self.after.compile_size - self.before.compile_size if rows.compiles else 0
        )

    def measured(self, rows: RowSet) -> float | None:
        """The measured change in these rows. None if no trace tells."""
        if self.mirror_of:
            forwards = self.mirror_of.measured(rows)
            return None if forwards is None else -forwards
        deltas = [self.time_rows[n].measured_ns for n in sorted(rows.time)] if self.timing else []
        whole = self.measured_total if rows.outside_kernels else None
        if whole is not None and whole.delta_ns is not None:
            deltas.append(whole.delta_ns - sum(row.measured_ns or 0 for row in self.time_rows))
        return sum(filter(None, deltas)) if any(delta is not None for delta in deltas) else None

    @property
    def measured_total(self) -> Times | None:
        """The kernels' time; or the wall time, if that rose beyond noise and by more."""
        if self.timing is None:
            return None
        total, wall = self.timing.total, self.timing.wall
        best = wall if wall.real and (wall.delta_ns or 0) > max(total.delta_ns or 0, 0) else total
        return None if best.doubt and self.alignment.two_sided else best

    @cached_property
    def differing(self) -> list[KernelGroup]:
        return [group for group in self.alignment.groups if group.status != "same"]

    @cached_property
    def changed_values(self) -> list[Pair]:
        return self.alignment.changed_values()

    def counterparts(self, kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
        """The old kernels in the groups of these new ones."""
        groups = dict.fromkeys(self.alignment.group_of_after[kernel] for kernel in kernels)
        return tuple(old for group in groups for old in group.before)

    def loop_pairs(self) -> Iterator[LoopPair]:
        """Each new loop that has an old one, if the trips of both are known."""
        for loop in self.after.kernels_with("while"):
            olds = [k for k in self.counterparts([loop]) if k.instruction.opcode == "while"]
            before, after = trip_count(olds[0].instruction) if olds else None, trip_count(loop.instruction)
            if before is not None and after is not None:
                yield LoopPair(olds[0], loop, before, after)


def _lone_change(times: Times) -> float | None:
    return -times.before_ns if times.before_ns else times.after_ns


def _totals(side: PricedProgram) -> Figures:
    return _figures(side.total, side.memory.peak if side.memory else 0, side.compile_size)


def _figures(cost: Cost, memory_bytes: float, compile_size: float) -> Figures:
    return Figures(cost.ns, cost.busy_ns, cost.bytes, cost.host_calls, memory_bytes, compile_size)
