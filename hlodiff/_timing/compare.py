"""Compares the times of two builds, kernel group by kernel group."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

from hlodiff._ir.kernels import Kernel, Program
from hlodiff._timing.events import PS_PER_NS, Span
from hlodiff._timing.joining.join import Joined
from hlodiff._timing.joining.measure import ProgramTimes
from hlodiff._timing.noise import NoiseTest, Series
from hlodiff._timing.overhead import TRACING, inflation_note, may_be_tracing
from hlodiff._timing.result import ModuleTiming, Times
from hlodiff._timing.walls import with_walls
from hlodiff._wording import duration

if TYPE_CHECKING:
    from hlodiff._align.alignment import Alignment
    from hlodiff._align.model import KernelGroup

_MISSED_SHARE = 0.02  # of the module's time; if a trace lacks less, its total still compares
_SLOWEST_SHOWN = 4  # kernels that one note has room for
_FEWEST_LIBRARY_CALLS = 2  # one cannot confirm itself
_UNATTRIBUTED = "some kernels' time is not attributed"
_ONE_SIDE = "measured on one side only"
_Sides = tuple[ProgramTimes | None, ProgramTimes | None]


class _ComparedKernels(NamedTuple):
    """The kernels whose times are compared with each other."""

    before: tuple[Kernel, ...]
    after: tuple[Kernel, ...]
    is_unchanged: bool


def compare_times(alignment: Alignment, before: Joined, after: Joined) -> ModuleTiming | None:
    """None if the module ran on neither side."""
    sides = before.of(alignment.before), after.of(alignment.after)
    spans = before.spans_of(alignment.before), after.spans_of(alignment.after)
    if not any(sides) and not any(spans):
        return None
    on_cpu = before.on_cpu or after.on_cpu
    timing = _by_kernel(alignment, sides, on_cpu)
    if any(own and not side for side, own in zip(sides, spans)):
        timing = _by_spans(timing, sides, spans, on_cpu, same=all(g.is_unchanged for g in alignment.groups))
    if not alignment.two_sided or all(sides):
        return timing
    notes = list(timing.notes)
    if timing.total.delta_ns is None:
        lacking = "after" if timing.total.before_ns else "before"
        notes.append(f"The {lacking} trace has no events for this module, so no change is measured.")
    for word, side, program in zip(("before", "after"), sides, (alignment.before, alignment.after)):
        if side and side.kernels:
            notes.append(
                f"Only the {word} trace times kernels. The slowest there: {_slowest(side, program)}."
            )
    return replace(timing, notes=tuple(notes))


def _slowest(side: ProgramTimes, program: Program) -> str:
    times = [(median(runs), program.kernels[index]) for index, runs in side.kernels.items()]
    times.sort(key=lambda item: (-item[0], item[1].index))
    described = []
    for ns, kernel in times[:_SLOWEST_SHOWN]:
        line = (program.user_line(kernel) or "").rpartition("/")[2]
        described.append(f"{kernel.name} ({', '.join(filter(None, [duration(ns), line]))})")
    return ", ".join(described)


def _by_kernel(alignment: Alignment, sides: _Sides, on_cpu: bool) -> ModuleTiming:
    before, after = sides
    folded = _folded(alignment, sides)
    work = _compared_kernels(alignment.groups, folded)
    series = [(_series(before, own.before), _series(after, own.after)) for own in work]
    unchanged = [pair for own, pair in zip(work, series) if own.is_unchanged]
    noise = NoiseTest((before.totals if before else None, after.totals if after else None), unchanged, on_cpu)
    doubt = _doubt(sides)
    times = [_group_times(noise, own, pair, sides, doubt) for own, pair in zip(work, series)]
    _confirm_libraries(noise, work, series, times)
    if _lacks_kernels(sides, unchanged):
        doubt = doubt or "one trace lacks kernels"
    total = _total_times(noise, work, times, [side for side in sides if side], doubt)
    timing = ModuleTiming(
        total=total,
        groups=tuple(times),
        before_runs=before.runs if before else 0,
        after_runs=after.runs if after else 0,
        drift=noise.drift,
        before_attributed=before.attributed if before else None,
        after_attributed=after.attributed if after else None,
        notes=tuple(filter(None, [inflation_note(sides)])),
        before_launches=before.launches if before else {},
        after_launches=after.launches if after else {},
        folded=folded,
    )
    same = all(own.is_unchanged for own in work)
    timing = with_walls(
        timing, noise, before.wall if before else None, after.wall if after else None, same=same, doubt=doubt
    )
    if may_be_tracing(timing.wall, sides):
        return replace(timing, total=_doubted(total, TRACING), wall=_doubted(timing.wall, TRACING))
    return timing


def _by_spans(
    timing: ModuleTiming,
    sides: _Sides,
    spans: tuple[Sequence[Span], Sequence[Span]],
    on_cpu: bool,
    same: bool,
) -> ModuleTiming:
    """Whole runs against whole runs: a sum of per-op events is another quantity."""
    before, after = (
        [span.ps / PS_PER_NS for span in own] or (side.wall.walls if side and side.wall else None)
        for side, own in zip(sides, spans)
    )
    doubt = "" if before and after else _ONE_SIDE
    if any(map(_mostly_unfinished, spans)):
        doubt = "a trace does not show when its runs ended"
    total = NoiseTest((before, after), (), on_cpu).wall(before, after, same=same, doubt=doubt, inferred=False)
    if may_be_tracing(total, sides):
        total = _doubted(total, TRACING)
    return replace(
        timing,
        total=total,
        wall=total,
        from_spans=True,
        before_runs=len(before or ()),
        after_runs=len(after or ()),
    )


def _mostly_unfinished(spans: Sequence[Span]) -> bool:
    return sum(span.seen_to_end for span in spans) < len(spans) / 2


def _doubt(sides: _Sides) -> str:
    if any(side and side.doubtful for side in sides):
        return "the trace may be of another build"
    if any(side and side.includes_autotuning for side in sides):
        return "a summary includes autotuning"
    return "" if all(sides) else _ONE_SIDE


def _folded(alignment: Alignment, sides: _Sides) -> dict[int, int]:
    """The groups that a trace shows only as part of a call, each with the group of that call."""
    groups = alignment.groups
    number_of = {kernel: n for n, group in enumerate(groups) for kernel in (*group.before, *group.after)}
    call_of: dict[Kernel, int] = {}
    for side, program in zip(sides, (alignment.before, alignment.after)):
        for index, call in side.inside.items() if side else ():
            call_of[program.kernels[index]] = number_of[program.kernels[call]]
    if not call_of:
        return {}
    # Where the other side still has a plain loop, all that lies in it belongs to the call too.
    calls = {number_of[kernel]: call for kernel, call in call_of.items() if kernel.role == "control"}
    for kernel in (*alignment.before.kernels, *alignment.after.kernels):
        if kernel.parent and kernel not in call_of:
            outer = call_of.get(kernel.parent, calls.get(number_of[kernel.parent]))
            if outer is not None:
                call_of[kernel] = outer
    folded = {}
    for number, group in enumerate(groups):
        whole = (own for own in (group.after, group.before) if own and all(k in call_of for k in own))
        if own := next(whole, None):
            folded[number] = call_of[own[0]]
    calls_with_time = set(folded.values())
    return {number: call for number, call in folded.items() if number not in calls_with_time}


def _compared_kernels(groups: Sequence[KernelGroup], folded: Mapping[int, int]) -> list[_ComparedKernels]:
    work = [_ComparedKernels(group.before, group.after, group.is_unchanged) for group in groups]
    inside: dict[int, list[_ComparedKernels]] = {}
    for number, call in folded.items():
        inside.setdefault(call, [work[call]]).append(work[number])
        work[number] = _ComparedKernels((), (), is_unchanged=True)
    for call, parts in inside.items():
        before = tuple(kernel for part in parts for kernel in part.before)
        after = tuple(kernel for part in parts for kernel in part.after)
        work[call] = _ComparedKernels(before, after, all(part.is_unchanged for part in parts))
    return work


def _group_times(
    noise: NoiseTest, work: _ComparedKernels, series: tuple[Series, Series], sides: _Sides, doubt: str
) -> Times:
    members = [
        (side, kernel.index)
        for side, kernels in zip(sides, (work.before, work.after))
        if side
        for kernel in kernels
    ]
    inferred = any(index in side.inferred for side, index in members)
    earlier, later = series
    if work.before and work.after:
        times = noise.kernels(earlier, later, same=work.is_unchanged, doubt=doubt, inferred=inferred)
    else:
        times = noise.lone(earlier or later, added=bool(work.after), doubt=doubt, inferred=inferred)
    if any(index in side.unplaced for side, index in members):
        # A part of the group against the whole of it would read as a change.
        return _doubted(replace(times, delta_ns=None), doubt or _UNATTRIBUTED)
    return times


def _confirm_libraries(
    noise: NoiseTest,
    work: Sequence[_ComparedKernels],
    series: Sequence[tuple[Series, Series]],
    times: list[Times],
) -> None:
    """Library calls that slow down together, while XLA's own kernels do not, confirm each other."""
    timed = [n for n, own in enumerate(work) if own.is_unchanged and all(series[n]) and not times[n].doubt]
    calls = [n for n in timed if all(kernel.instruction.opcode == "custom-call" for kernel in work[n].after)]
    if len(calls) < _FEWEST_LIBRARY_CALLS:
        return
    before, after = (_sum_by_run(series[n][side] or () for n in calls) for side in (0, 1))
    others = [series[n] for n in sorted(set(timed) - set(calls))]
    if change := noise.joint_change(before, after, others):
        for n in calls:
            if times[n].unconfirmed and change * (times[n].delta_ns or 0) > 0:
                times[n] = replace(times[n], real=True, unconfirmed=False)


def _total_times(
    noise: NoiseTest,
    work: Sequence[_ComparedKernels],
    times: Sequence[Times],
    sides: Sequence[ProgramTimes],
    doubt: str,
) -> Times:
    changed = [own for group, own in zip(work, times) if not group.is_unchanged]
    total = noise.total(same=not changed, doubt=doubt, inferred=any(side.inferred for side in sides))
    if doubt or not any(side.totals_incomplete for side in sides):
        return total
    # If both totals leave out the same work, a change in them counts. The lack of one proves nothing.
    if total.real and not any(own.doubt for own in changed):
        return total
    return _doubted(total, _UNATTRIBUTED)


def _doubted(times: Times, doubt: str) -> Times:
    return replace(times, real=False, unconfirmed=False, doubt=doubt)


def _lacks_kernels(sides: _Sides, unchanged: Sequence[tuple[Series, Series]]) -> bool:
    """Where one trace lacks kernels that both builds run, the totals differ for that reason."""
    missed = sum(
        max(before or after or ()) for before, after in unchanged if (before is None) != (after is None)
    )
    longest_run = max(max(side.totals, default=0) if side else 0 for side in sides)
    return missed > _MISSED_SHARE * longest_run


def _series(side: ProgramTimes | None, kernels: Sequence[Kernel]) -> Series:
    """The time of these kernels together, in each run."""
    return _sum_by_run(side.kernels[k.index] for k in kernels if k.index in side.kernels) if side else None


def _sum_by_run(series: Iterable[Sequence[float]]) -> Series:
    return [sum(run) for run in zip(*series)] or None
