"""Times by name, for a trace that comes without HLO."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from hlodiff._timing.events import NOWHERE, PS_PER_NS, Event, Label, Profile, ProgramId
from hlodiff._timing.names import kind_of, plain
from hlodiff._timing.runs import Sample, likely_runs, split_runs, summed, window
from hlodiff._timing.split import DeviceRuns, DeviceTimeline, WallTimes, activity_of

WHOLE_RUN = "[whole run]"
_Names = dict[Label, tuple[ProgramId, str]]


@dataclass
class TimesByName:
    """One module: the nanoseconds of each instruction or kernel name, in each run on each device."""

    origin: ProgramId
    runs: list[dict[str, float]] = field(default_factory=list)
    count: int = 0  # of runs; a summary has only their mean
    counted: bool = True  # whether the trace marks the runs
    events: Counter[str] = field(default_factory=Counter)
    ps: int = 0
    devices: dict[str, DeviceRuns] = field(default_factory=dict)

    @property
    def wall(self) -> WallTimes | None:
        return WallTimes(self.devices) if self.devices else None

    def series(self, name: str) -> list[float] | None:
        return [run.get(name, 0.0) for run in self.runs] if name in self.events else None

    @property
    def totals(self) -> list[float]:
        return [sum(run.values()) for run in self.runs]


def by_name(profile: Profile, *, modules: bool, ops: bool) -> list[TimesByName]:
    """Two traces must be named alike, so modules and instructions are used only if the caller says so."""
    names: _Names = {}
    for label in profile.totals:
        if profile.may_be_xla(label) and (label.exact or kind_of(label.kernel) != "other"):
            name = label.op if label.exact and (ops or not label.kernel) else plain(label.kernel)
            names[label] = (label.origin if modules else NOWHERE, name)
    found = {origin: TimesByName(origin) for origin, _ in names.values()}
    for label, (origin, name) in names.items():
        found[origin].events[name] += profile.totals[label].events
        found[origin].ps += profile.totals[label].ps
    activities = {label: activity_of(label) for label in profile.totals}
    for device, events in profile.timeline.items():
        timeline = DeviceTimeline(profile, device, activities)
        for origin, windows in _add_runs(found, names, events, marked=modules):
            found[origin].devices[device] = timeline.split(windows)
    if profile.summary:
        _add_means(found, names, profile)
    return list(found.values())


def by_span(profile: Profile) -> list[TimesByName]:
    """Each function as one kernel that takes the whole run."""
    found = []
    for function, spans in profile.spans.items():
        runs = [{WHOLE_RUN: span.ps / PS_PER_NS} for span in spans]
        name = re.sub(r"^(?:jit\()+(.*?)\)+$", r"\1", function)  # some releases wrap it
        ps = sum(span.ps for span in spans)
        found.append(
            TimesByName(ProgramId(name, ""), runs, len(runs), events=Counter({WHOLE_RUN: len(runs)}), ps=ps)
        )
    return found


def _add_runs(
    found: dict[ProgramId, TimesByName], names: _Names, events: Sequence[Event], marked: bool
) -> Iterator[tuple[ProgramId, list[tuple[int, int]]]]:
    """Yields when each module's runs began and ended."""
    samples: dict[ProgramId, list[Sample[Label]]] = {}
    for start, ps, label, run in events:
        if label in names:
            samples.setdefault(names[label][0], []).append((label, ps, run if marked else None, start))
    for origin, own in samples.items():
        runs, _ = split_runs(own, once=set(), outer={sample[0] for sample in own})
        found[origin].runs += [_renamed(summed(run), names) for run in runs]
        found[origin].count += len(runs)
        found[origin].counted &= all(sample[2] is not None for sample in own)
        yield origin, list(map(window, runs))


def _add_means(found: dict[ProgramId, TimesByName], names: _Names, profile: Profile) -> None:
    for origin, named in found.items():
        own = {label: profile.summary[label] for label in names if names[label][0] == origin}
        named.count = likely_runs(total.events for total in own.values())
        named.counted = False
        named.runs.append(_renamed({label: total.ps for label, total in own.items()}, names, named.count))


def _renamed(run: dict[Label, int], names: _Names, runs: int = 1) -> dict[str, float]:
    times: dict[str, float] = {}
    for label, ps in run.items():
        _, name = names[label]
        times[name] = times.get(name, 0) + ps / PS_PER_NS / runs
    return times
