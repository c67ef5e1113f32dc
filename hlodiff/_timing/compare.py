"""Compares the times of two builds, kernel group by kernel group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from hlodiff._ir.kernels import Kernel
from hlodiff._timing.joining.join import Joined
from hlodiff._timing.joining.measure import Measured
from hlodiff._timing.noise import Judge, Values
from hlodiff._timing.result import ModuleTiming, Times

if TYPE_CHECKING:
    from hlodiff._align.alignment import Alignment
    from hlodiff._align.model import KernelGroup

_MISSED_SHARE = 0.02  # of the module's time
_UNATTRIBUTED = "some kernels' time is not attributed"


def compare_times(alignment: Alignment, before: Joined, after: Joined) -> ModuleTiming | None:
    """None if the module ran on neither side."""
    old, new = before.of(alignment.before), after.of(alignment.after)
    sides = [side for side in (old, new) if side]
    if not sides:
        return None
    groups = alignment.groups
    series = [(_series(old, group.before), _series(new, group.after)) for group in groups]
    unchanged = [pair for group, pair in zip(groups, series) if group.is_unchanged]
    total = (old.totals if old else None, new.totals if new else None)
    judge = Judge(total, unchanged, any(side.on_cpu for side in sides))
    doubt = "" if old and new else "measured on one side only"
    if any(side.doubtful for side in sides):
        doubt = "the trace may be of another build"
    times = [_group_times(judge, group, pair, (old, new), doubt) for group, pair in zip(groups, series)]
    if _lacks_kernels(sides, unchanged):
        doubt = doubt or "one trace lacks kernels"
    notes = []
    if len(sides) == 1:
        lacking = "after" if old else "before"
        notes.append(f"The {lacking} trace has no per-op events for this module, so no change is measured.")
    return ModuleTiming(
        total=_total_times(judge, groups, times, sides, doubt),
        groups=tuple(times),
        before_runs=old.runs if old else 0,
        after_runs=new.runs if new else 0,
        drift=judge.drift,
        before_attributed=old.attributed if old else None,
        after_attributed=new.attributed if new else None,
        notes=tuple(notes),
    )


def _group_times(
    judge: Judge,
    group: KernelGroup,
    series: tuple[Values, Values],
    sides: tuple[Measured | None, Measured | None],
    doubt: str,
) -> Times:
    members = [
        (side, kernel.index)
        for side, kernels in zip(sides, (group.before, group.after))
        if side
        for kernel in kernels
    ]
    inferred = any(index in side.inferred for side, index in members)
    earlier, later = series
    if group.before and group.after:
        times = judge.kernels(earlier, later, same=group.is_unchanged, doubt=doubt, inferred=inferred)
    else:
        times = judge.lone(earlier or later, added=bool(group.after), doubt=doubt, inferred=inferred)
    if any(index in side.unplaced for side, index in members):
        # A part of the group against the whole of it would read as a change.
        return replace(times, delta_ns=None, real=False, doubt=doubt or _UNATTRIBUTED)
    return times


def _total_times(
    judge: Judge, groups: Sequence[KernelGroup], times: Sequence[Times], sides: Sequence[Measured], doubt: str
) -> Times:
    changed = [own for group, own in zip(groups, times) if not group.is_unchanged]
    total = judge.total(same=not changed, doubt=doubt, inferred=any(side.inferred for side in sides))
    if doubt or not any(side.totals_fall_short for side in sides):
        return total
    # If both totals leave out the same work, a change in them counts. The lack of one proves nothing.
    if total.real and not any(own.doubt for own in changed):
        return total
    return replace(total, real=False, doubt=_UNATTRIBUTED)


def _lacks_kernels(sides: Sequence[Measured], unchanged: Sequence[tuple[Values, Values]]) -> bool:
    """Where one trace lacks kernels that both builds run, the totals differ for that reason."""
    missed = sum(max(old or new or ()) for old, new in unchanged if (old is None) != (new is None))
    longest_run = max(max(side.totals, default=0) for side in sides)
    return missed > _MISSED_SHARE * longest_run


def _series(side: Measured | None, kernels: Sequence[Kernel]) -> Values:
    """The time of these kernels together, in each run."""
    found = [side.kernels[kernel.index] for kernel in kernels if kernel.index in side.kernels] if side else []
    return [sum(run) for run in zip(*found)] or None
