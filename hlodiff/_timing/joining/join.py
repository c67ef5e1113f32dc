"""Joins the events of a trace to the kernels of a build."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hlodiff._ir.kernels import Program
from hlodiff._limits import paused_gc
from hlodiff._timing.events import Event, Origin, Profile
from hlodiff._timing.joining.assign import Target, assign, telling
from hlodiff._timing.joining.measure import Measured, Part, Placed
from hlodiff._timing.joining.nameless import Nameless
from hlodiff._wording import counted, listed

_Identity = tuple[str, ...]


@dataclass(frozen=True)
class Joined:
    attributed: float | None  # the share of all device time that found a kernel; None without events
    notes: tuple[str, ...]
    placed: tuple[Placed, ...] = field(default=(), repr=False)
    _measured: Mapping[_Identity, Measured] = field(default_factory=dict, repr=False)

    def of(self, program: Program) -> Measured | None:
        """None if the program did not run."""
        return self._measured.get(_identity(program))


def _identity(program: Program) -> _Identity:
    """A program that was compiled twice is one program with more runs."""
    return program.module.name, program.module.hash, *(kernel.name for kernel in program.kernels)


def join(profile: Profile, programs: Sequence[Program]) -> Joined:
    """For all programs of one build at once. The notes begin with those of the profile."""
    with paused_gc():
        targets = {_identity(program): Target(program) for program in programs}
        notes = [*profile.notes, *assign(profile, list(targets.values()))]
        parts = _parts(profile, list(targets.values()))
        measured: dict[_Identity, Measured] = {}
        placed: list[Placed] = []
        for identity, target in targets.items():
            if target in parts and (found := parts[target].measure(profile)):
                measured[identity] = found
                placed += parts[target].placed(found)
    whole = profile.total_ps
    attributed = sum(entry.total.ps for entry in placed) / whole if whole else None
    notes += _notes(profile, list(parts.values()), placed, explained=len(notes) > len(profile.notes))
    return Joined(attributed, tuple(dict.fromkeys(notes)), tuple(placed), measured)


def _parts(profile: Profile, targets: list[Target]) -> dict[Target, Part]:
    by_origin = {origin: target for target in targets for origin in target.origins}
    loose = {label: None for label in profile.totals if not label.origin.module and profile.may_be_xla(label)}
    nameless = Nameless(list(loose), targets)
    parts = {target: Part(target) for target in targets}
    for events in profile.timeline.values():
        guesses = iter(nameless.follow([event[2] for event in events if event[2] in loose]) if loose else ())
        own: dict[Target | None, list[Event]] = {}
        for event in events:
            target = next(guesses) if loose and event[2] in loose else by_origin.get(event[2].origin)
            own.setdefault(target, []).append(event)
        for target, some in own.items():
            if target:
                parts[target].devices.append(some)
    for label, total in profile.summary.items():
        if target := nameless.only(label) if label in loose else by_origin.get(label.origin):
            parts[target].summary[label] = total
    return {target: part for target, part in parts.items() if part.devices or part.summary}


def _notes(profile: Profile, parts: list[Part], placed: list[Placed], explained: bool) -> Iterator[str]:
    source, whole = profile.source, profile.total_ps
    if whole and not placed and not explained and not parts:
        names = listed(
            label.origin.module or label.op or label.kernel
            for label in profile.totals
            if profile.may_be_xla(label)
        )
        yield f"{source} does not belong to this dump: nothing in it ({names}) is found there."
        return
    owned = {origin for part in parts for origin in part.target.origins}
    found = {entry.label for entry in placed}
    foreign: Counter[Origin | str] = Counter()
    for label, total in profile.totals.items():
        if label.origin.module and label.origin not in owned:
            foreign[label.origin.module] += total.ps
        elif not label.origin.module and label not in found and profile.may_be_xla(label) and telling(label):
            foreign[label.op if label.exact else label.kernel] += total.ps
    if whole and foreign.total() > whole / 20 and not explained:
        names = listed(str(name) for name, _ in foreign.most_common())
        share = foreign.total() / whole
        yield f"{source}: {share:.0%} of the device time is in {names}, not found in this dump."
    if guessed := {entry.kernel for entry in placed if entry.inferred}:
        count = counted(len(guessed), "kernel")
        yield f"{source}: for {count}, the time is inferred from kernel names and schedule order."
    if profile.summary and placed:
        yield f"{source} is a summary: times are means, and the number of runs is inferred."
    for part in parts:
        name = part.target.program.module.name
        if part.incomplete:
            runs = counted(part.runs + part.incomplete, "run")
            yield f"{source}: medians omit {part.incomplete} of {runs} of {name}, cut off or incomplete."
        if part.runs and (idle := part.idle()) and not part.target.doubtful:
            yield f"{source} may be cut off or of another build: {name} has no events for {listed(idle)}."
