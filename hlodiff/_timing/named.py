"""Times by name, for a trace that comes without HLO."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from hlodiff._timing.events import NOWHERE, Label, Origin, Profile
from hlodiff._timing.names import kind_of, plain
from hlodiff._timing.runs import Sample, likely_runs, split_runs


@dataclass
class Named:
    """One module: the nanoseconds of each instruction or kernel name, in each run on each device."""

    origin: Origin
    runs: list[dict[str, float]] = field(default_factory=list)
    count: int = 0  # of runs; a summary has only their mean
    counted: bool = True  # whether the trace marks the runs
    events: Counter[str] = field(default_factory=Counter)
    ps: int = 0

    def series(self, name: str) -> list[float] | None:
        return [run.get(name, 0.0) for run in self.runs] if name in self.events else None

    @property
    def totals(self) -> list[float]:
        return [sum(run.values()) for run in self.runs]


def by_name(profile: Profile, modules: bool, ops: bool) -> list[Named]:
    """Two traces must be named alike, so modules and instructions are used only if the caller says so."""
    names: dict[Label, tuple[Origin, str]] = {}
    for label in profile.totals:
        if profile.may_be_xla(label) and (label.exact or kind_of(label.kernel) != "other"):
            name = label.op if label.exact and (ops or not label.kernel) else plain(label.kernel)
            names[label] = (label.origin if modules else NOWHERE, name)
    found = {origin: Named(origin) for origin, _ in names.values()}
    for label, (origin, name) in names.items():
        found[origin].events[name] += profile.totals[label].events
        found[origin].ps += profile.totals[label].ps
    for events in profile.timeline.values():
        samples: dict[Origin, list[Sample[Label]]] = {}
        for _, ps, label, run in events:
            if label in names:
                samples.setdefault(names[label][0], []).append((label, ps, run if modules else None))
        for origin, some in samples.items():
            runs, _ = split_runs(some, set(), {label for label, _, _ in some})
            found[origin].runs += [_renamed(run, names, 1) for run in runs]
            found[origin].count += len(runs)
            found[origin].counted &= all(run is not None for _, _, run in some)
    for origin, named in found.items() if profile.summary else ():
        own = {
            label: total
            for label, total in profile.summary.items()
            if label in names and names[label][0] == origin
        }
        named.count, named.counted = likely_runs(total.events for total in own.values()), False
        named.runs.append(_renamed({label: total.ps for label, total in own.items()}, names, named.count))
    return list(found.values())


def _renamed(run: dict[Label, int], names: dict[Label, tuple[Origin, str]], runs: int) -> dict[str, float]:
    times: dict[str, float] = {}
    for label, ps in run.items():
        times[names[label][1]] = times.get(names[label][1], 0) + ps / 1000 / runs
    return times
