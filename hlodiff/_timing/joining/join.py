"""Joins the events of a trace to the kernels of a build."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from hlodiff._inputs.build import BuildEntry
from hlodiff._ir.kernels import Program
from hlodiff._limits import paused_gc
from hlodiff._timing.events import Event, Label, Profile, Span
from hlodiff._timing.joining.assign import TracedProgram, assign, identifies_program
from hlodiff._timing.joining.measure import AttributedTime, ProgramEvents, ProgramTimes
from hlodiff._timing.joining.spans import spans_by_program
from hlodiff._timing.joining.unlabelled import ProgramFinder
from hlodiff._timing.names import kind_of
from hlodiff._timing.split import DeviceTimeline, WallTimes, activity_of
from hlodiff._wording import counted, listed

_Identity = tuple[str, ...]
# Shares of the device time.
_FOREIGN_SHARE = 0.05  # in other programs: worth a note
_UNASSIGNED_SHARE = 0.02  # in no known program: enough to spoil a module's total


@dataclass(frozen=True)
class Joined:
    attributed: float | None  # the share of all device time that found a kernel; None without events
    notes: tuple[str, ...]
    placed: tuple[AttributedTime, ...] = field(default=(), repr=False)
    on_cpu: bool = False
    _measured: Mapping[_Identity, ProgramTimes] = field(default_factory=dict, repr=False)
    _spans: Mapping[_Identity, Sequence[Span]] = field(default_factory=dict, repr=False)

    def of(self, program: Program) -> ProgramTimes | None:
        """None if the program did not run, or has no per-op events."""
        return self._measured.get(_identity(program))

    def spans_of(self, program: Program) -> Sequence[Span]:
        """Its whole runs, where the trace has an event for each."""
        return self._spans.get(_identity(program), ())


def _identity(program: Program) -> _Identity:
    """A program that was compiled twice is one program with more runs."""
    return program.module.name, program.module.hash, *(kernel.name for kernel in program.kernels)


def join(profile: Profile, programs: Sequence[Program], entries: Sequence[BuildEntry] = ()) -> Joined:
    """For all programs of one build at once. The notes begin with those of the profile.

    The programs' entries bring the thunk sequences, which tell what an instruction launches on a GPU.
    """
    with paused_gc():
        entry_of = {entry.program: entry for entry in entries}
        candidates = {
            _identity(program): TracedProgram(program, entry_of.get(program)) for program in programs
        }
        mismatches = assign(profile, list(candidates.values()))
        by_program = _events_by_program(profile, list(candidates.values()))
        measured = {events: found for events in by_program if (found := events.measure(profile))}
        placed = [entry for events, found in measured.items() for entry in events.placed(found)]
        unassigned = _unassigned(profile, placed)
        timelines = _timelines(profile, list(measured))
        measured = {
            events: _completed(found, events, unassigned, timelines) for events, found in measured.items()
        }
    spans, ambiguous = spans_by_program(profile, list(candidates.values()))
    notes = [*profile.notes, *(mismatches or _foreign_notes(profile, by_program, placed)), *ambiguous]
    notes += _quality_notes(profile, measured, placed)
    return Joined(
        attributed=sum(entry.total.ps for entry in placed) / profile.total_ps if profile.total_ps else None,
        notes=tuple(dict.fromkeys(notes)),
        placed=tuple(placed),
        on_cpu=profile.on_cpu,
        _measured={_identity(events.traced.program): found for events, found in measured.items()},
        _spans={_identity(traced.program): own for traced, own in spans.items()},
    )


def _lacks_module(profile: Profile, label: Label) -> bool:
    """Whether it names no module, but may belong to one."""
    return not label.origin.module and profile.may_be_xla(label)


def _events_by_program(profile: Profile, candidates: list[TracedProgram]) -> list[ProgramEvents]:
    by_origin = {origin: traced for traced in candidates for origin in traced.origins}
    unlabelled = {label: None for label in profile.totals if _lacks_module(profile, label)}
    finder = ProgramFinder(list(unlabelled), candidates)
    by_program = {traced: ProgramEvents(traced) for traced in candidates}
    for device, events in profile.timeline.items():
        labels = [event[2] for event in events if event[2] in unlabelled] if unlabelled else []
        guesses = iter(finder.follow(labels))
        own: dict[TracedProgram | None, list[Event]] = {}
        for event in events:
            traced = (
                next(guesses) if unlabelled and event[2] in unlabelled else by_origin.get(event[2].origin)
            )
            own.setdefault(traced, []).append(event)
        for traced, some in own.items():
            if traced:
                by_program[traced].devices[device] = some
    for label, total in profile.summary.items():
        if traced := finder.only(label) if label in unlabelled else by_origin.get(label.origin):
            by_program[traced].summary[label] = total
    return [collected for collected in by_program.values() if collected.devices or collected.summary]


def _unassigned(profile: Profile, placed: list[AttributedTime]) -> list[Label]:
    """The library kernels and copies that found neither a module nor an instruction, unless negligible."""
    left = {
        label: total.ps
        for label, total in profile.totals.items()
        if _lacks_module(profile, label) and not label.exact and kind_of(label.kernel) in ("library", "copy")
    }
    for entry in placed:
        if entry.label in left:
            left[entry.label] -= entry.total.ps
    if sum(left.values()) <= _UNASSIGNED_SHARE * profile.total_ps:
        return []
    return [label for label, ps in left.items() if ps > 0]


def _timelines(profile: Profile, by_program: list[ProgramEvents]) -> dict[str, DeviceTimeline]:
    activities = {label: activity_of(label) for label in profile.totals}
    for events in by_program:
        enclosing = {kernel.parent for kernel in events.ran}
        for kernel, label in events.totals:
            if not label.kernel:  # a loop or call has only the gaps between its kernels left
                activities[label] = "idle" if kernel and kernel in enclosing else activity_of(label, kernel)
    devices = dict.fromkeys(device for events in by_program for device in events.windows)
    return {device: DeviceTimeline(profile, device, activities) for device in devices}


def _completed(
    measured: ProgramTimes,
    events: ProgramEvents,
    unassigned: list[Label],
    timelines: Mapping[str, DeviceTimeline],
) -> ProgramTimes:
    """Adds what depends on the events of other programs."""
    if unattributed := [*events.unattributed(), *unassigned]:
        unplaced, short = events.may_own(unattributed), bool(events.may_own(unassigned))
        measured = replace(measured, unplaced=unplaced, totals_incomplete=short)
    runs = {device: timelines[device].split(windows) for device, windows in events.windows.items()}
    return replace(
        measured, launches=events.launches(measured.unseen), wall=WallTimes(runs) if runs else None
    )


def _foreign_notes(
    profile: Profile, by_program: list[ProgramEvents], placed: list[AttributedTime]
) -> Iterator[str]:
    """Says if much of the trace is of other programs."""
    source, whole = profile.source, profile.total_ps
    if whole and not by_program:
        labels = filter(profile.may_be_xla, profile.totals)
        names = listed(label.origin.module or label.op or label.kernel for label in labels)
        yield f"{source} does not belong to this dump: nothing in it ({names}) is found there."
        return
    owned = {origin for events in by_program for origin in events.traced.origins}
    found = {entry.label for entry in placed}
    foreign: Counter[str] = Counter()
    for label, total in profile.totals.items():
        if label.origin.module and label.origin not in owned:
            foreign[label.origin.module] += total.ps
        elif _lacks_module(profile, label) and label not in found and identifies_program(label):
            foreign[label.op if label.exact else label.kernel] += total.ps
    if foreign.total() > _FOREIGN_SHARE * whole:
        names = listed(name for name, _ in foreign.most_common())
        share = foreign.total() / whole
        yield f"{source}: {share:.0%} of the device time is in {names}, not found in this dump."


def _quality_notes(
    profile: Profile, by_program: Mapping[ProgramEvents, ProgramTimes], placed: list[AttributedTime]
) -> Iterator[str]:
    source = profile.source
    if guessed := {entry.kernel for entry in placed if entry.inferred}:
        count = counted(len(guessed), "kernel")
        yield f"{source}: for {count}, the time is inferred from kernel names and schedule order."
    if profile.summary and placed:
        yield f"{source} is a summary: times are means, and the number of runs is inferred."
    for events, measured in by_program.items():
        name = events.traced.program.module.name
        if events.incomplete:
            runs = counted(events.runs + events.incomplete, "run")
            yield f"{source}: medians omit {events.incomplete} of {runs} of {name}, cut off or incomplete."
        if contradiction := events.contradicted_trips():
            kernel, launches = contradiction
            yield (
                f"{source} may be of another build: {kernel.name} of {name} has {launches:,} launches a run "
                f"there, but {kernel.trips:,.0f} in the dump. Are the traces swapped?"
            )
        is_trusted = events.runs and not events.traced.doubtful
        if is_trusted and (missing := events.missing_fusions(measured.unseen)):
            yield f"{source} may be cut off or of another build: {name} has no events for {listed(missing)}."
