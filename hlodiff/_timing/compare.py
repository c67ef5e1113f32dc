"""Compares the times of two builds, kernel group by kernel group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hlodiff._ir.kernels import Kernel
from hlodiff._timing.joining.join import Joined
from hlodiff._timing.joining.measure import Measured
from hlodiff._timing.noise import Judge, Values
from hlodiff._timing.result import ModuleTiming

if TYPE_CHECKING:
    from hlodiff._align.alignment import Alignment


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
    times = []
    for group, (earlier, later) in zip(groups, series):
        inferred = _inferred(old, group.before) or _inferred(new, group.after)
        if group.before and group.after:
            times.append(judge.kernels(earlier, later, group.is_unchanged, doubt, inferred))
        else:
            times.append(judge.lone(earlier or later, bool(group.after), doubt, inferred))
    notes = []
    if len(sides) == 1:
        lacking = "after" if old else "before"
        notes.append(f"The {lacking} trace has no per-op events for this module, so no change is measured.")
    # Where one trace lacks kernels that both builds run, the totals differ for that reason.
    missed = sum(max(a or b or ()) for a, b in unchanged if (a is None) != (b is None))
    if missed > 0.02 * max(max(side.totals, default=0) for side in sides):
        doubt = doubt or "one trace lacks kernels"
    return ModuleTiming(
        judge.total(len(unchanged) == len(groups), doubt, any(side.inferred for side in sides)),
        tuple(times),
        old.runs if old else 0,
        new.runs if new else 0,
        judge.drift,
        old.attributed if old else None,
        new.attributed if new else None,
        tuple(notes),
    )


def _series(side: Measured | None, kernels: Sequence[Kernel]) -> Values:
    """The time of these kernels together, in each run."""
    found = [side.kernels[kernel.index] for kernel in kernels if kernel.index in side.kernels] if side else []
    return [sum(run) for run in zip(*found)] or None


def _inferred(side: Measured | None, kernels: Sequence[Kernel]) -> bool:
    return side is not None and any(kernel.index in side.inferred for kernel in kernels)
