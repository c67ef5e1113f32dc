"""Turns the events of one program into a time for each kernel and run."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from statistics import fmean

from hlodiff._ir.kernels import Kernel, Program, is_fusion
from hlodiff._timing.events import NOWHERE, PS_PER_NS, WHOLE_GRAPH, Event, Label, Profile, Total, add_total
from hlodiff._timing.joining.assign import TracedProgram
from hlodiff._timing.joining.infer import ScheduleFollower
from hlodiff._timing.joining.trips import is_regular, launches, traced_as_one
from hlodiff._timing.joining.wrapped import unwrap
from hlodiff._timing.names import kind_of
from hlodiff._timing.runs import Sample, likely_runs, split_runs, summed, window
from hlodiff._timing.split import WallTimes

_Key = tuple[Kernel | None, Label]
_TRIPS_TOLERANCE = 1.4  # launches this many times off a loop's trip count mean another build


@dataclass(frozen=True, slots=True)
class ProgramTimes:
    """One program's times in nanoseconds, with one value for each whole run on each device."""

    kernels: Mapping[int, Sequence[float]]  # by `Kernel.index`; only those with events
    totals: Sequence[float]  # also counts the module's events that found no kernel
    runs: int  # more than there are values, if these are the means of a summary report
    attributed: float | None
    inferred: frozenset[int] = frozenset()
    doubtful: bool = False  # the trace may be of another build
    on_cpu: bool = False
    includes_autotuning: bool = False
    unplaced: frozenset[int] = frozenset()  # kernels without events, whose time may be among the unattributed
    totals_incomplete: bool = False  # some of its events may be among those that name no module
    launches: Mapping[int, float] = field(default_factory=dict)  # in one run, where the HLO does not say
    events: Mapping[int, float] = field(default_factory=dict)  # of each kernel in one run
    inside: Mapping[int, int] = field(default_factory=dict)  # kernels that were traced as part of this call
    wall: WallTimes | None = None  # None for a summary

    @property
    def unseen(self) -> set[int]:
        """The kernels that may have run although they have no event."""
        return {*self.unplaced, *self.inside}


@dataclass(frozen=True, slots=True)
class AttributedTime:
    """All the time of one label that went to one kernel."""

    label: Label
    program: Program
    kernel: Kernel
    total: Total
    launch_ns: float | None  # the mean time of one launch of the kernel, with all its events
    inferred: bool
    label_names_kernel: bool  # else the label names what encloses the kernel, if anything


class ProgramEvents:
    """The events of one program."""

    def __init__(self, traced: TracedProgram) -> None:
        self.traced = traced
        self.devices: dict[str, list[Event]] = {}
        self.windows: dict[str, list[tuple[int, int]]] = {}  # when each whole run began and ended
        self.summary: dict[Label, Total] = {}
        self.incomplete = self.runs = 0
        self.totals: dict[_Key, Total] = {}
        self._events: Counter[_Key] = Counter()  # in the whole runs
        self._exact: dict[Label, Kernel] = {}
        self._unwrapped: dict[Label, Kernel] = {}
        # The labels that name only what encloses the kernel, each with that name left out.
        self._enclosing: dict[Label, Label] = {}
        self._schedule: ScheduleFollower | None = None

    def measure(self, profile: Profile) -> ProgramTimes | None:
        """None if nothing shows that the program ran."""
        labels = dict.fromkeys(
            [*self.summary, *(event[2] for events in self.devices.values() for event in events)]
        )
        self._classify_labels(labels)
        runs: Sequence[Mapping[_Key, float]]
        if self.summary:
            runs = [self._mean_run()]
        else:
            runs = [run for device in self.devices for run in self._timed_runs(device)]
        if not any(kernel for kernel, _ in self.totals) and not any(label.origin.module for label in labels):
            return None
        found = sum(total.ps for (kernel, _), total in self.totals.items() if kernel)
        whole = sum(total.ps for total in self.totals.values())
        inferred = [kernel.index for kernel, label in self.totals if kernel and self._inferred(label)]
        return ProgramTimes(
            kernels=_by_kernel(runs),
            totals=[sum(run.values()) / PS_PER_NS for run in runs],
            runs=self.runs,
            attributed=found / whole if whole else None,
            inferred=frozenset(inferred),
            doubtful=self.traced.doubtful or self.contradicted_trips() is not None,
            on_cpu=profile.on_cpu,
            includes_autotuning=profile.includes_autotuning,
            events=self._events_by_kernel(),
            inside=traced_as_one(self.traced.program, self.ran),
        )

    @property
    def ran(self) -> set[Kernel]:
        return {kernel for kernel, _ in self.totals if kernel}

    def _events_by_kernel(self) -> dict[int, float]:
        events: dict[int, float] = {}
        for (kernel, _), count in self._events.items():
            if kernel:
                events[kernel.index] = events.get(kernel.index, 0) + count / self.runs
        return events

    def launches(self, unseen: Set[int]) -> dict[int, float]:
        """A summary has a shared kernel's events only as a sum, so it tells nothing here."""
        exactly: dict[Kernel, float] = {}
        at_most: dict[Kernel, float] = {}
        for (kernel, label), count in self._events.items():
            if kernel:
                known = exactly if _one_event(kernel, label) else at_most
                known[kernel] = min(known.get(kernel, math.inf), count / self.runs)
        return launches(self.traced.program, exactly, at_most, unseen) if self.windows else {}

    def _classify_labels(self, labels: Collection[Label]) -> None:
        unnamed = []
        for label in labels:
            kernel = self.traced.kernels.get(label.op)
            if kernel and _names_enclosing_op(kernel, label):
                self._enclosing[label] = label._replace(op="")
                unnamed.append(label.kernel)
            elif kernel:
                self._exact[label] = kernel
            elif not label.exact:
                unnamed.append(label.kernel)
        if any(label.exact and label not in self._exact and label not in self._enclosing for label in labels):
            launched = [event[2] for event in next(iter(self.devices.values()), ())]
            known = [label for label in launched if label not in self._enclosing]
            self._unwrapped = unwrap(self.traced.asynchronous, known, self._exact)
            self._exact.update(self._unwrapped)
        if unnamed:
            self._schedule = ScheduleFollower(self.traced.program, self.traced.plan, self._exact, unnamed)

    def _inferred(self, label: Label) -> bool:
        return self.traced.guessed or label not in self._exact or label in self._unwrapped

    def _timed_runs(self, device: str) -> list[dict[_Key, int]]:
        """The whole runs on one device."""
        samples, counts = self._samples(self.devices[device])
        keys = list(counts)
        if any(kernel for kernel, _ in keys):
            outer = {number for number, (kernel, _) in enumerate(keys) if kernel and _runs_once(kernel)}
        else:
            outer = set(range(len(keys)))
        once = {number for number in outer if _one_event(*keys[number])}
        varying = {number for number, (kernel, _) in enumerate(keys) if kernel and not is_regular(kernel)}
        whole, incomplete = split_runs(samples, once, outer, varying)
        # If all kernels are in loops and no run is marked, only trip counts tell the number of runs.
        is_split = outer or any(sample[2] is not None for sample in samples)
        repeats = 1 if is_split else _runs_by_trips(counts)
        self.incomplete += incomplete
        self.runs += len(whole) * repeats
        if whole and repeats == 1:
            self.windows[device] = list(map(window, whole))
        for number, count in Counter([sample[0] for run in whole for sample in run]).items():
            self._events[keys[number]] += count
        return [{keys[number]: ps // repeats for number, ps in summed(run).items()} for run in whole]

    def _samples(self, events: list[Event]) -> tuple[list[Sample[int]], Counter[_Key]]:
        """Adds the events to the totals. Returns them with a number for each key, and the keys' counts.

        Numbers stand for the keys, in their order, since a key is hashed several times for each event.
        """
        labels = [event[2] for event in events]
        kernels: Iterable[Kernel | None] = map(self._exact.get, labels)
        if self._schedule:
            kernels = self._schedule.follow([self._enclosing.get(label, label) for label in labels])
        numbers: dict[_Key, int] = {}
        seen: dict[_Key, tuple[int, list[int]]] = {}
        samples = []
        for kernel, (start, ps, label, run) in zip(kernels, events):
            if kernel or label.origin.module:
                entry = seen.get((kernel, label))
                if entry is None:
                    number = numbers.setdefault(_same_work(kernel, label), len(numbers))
                    entry = seen[kernel, label] = (number, [])
                entry[1].append(ps)
                samples.append((entry[0], ps, run, start))
        counts: Counter[_Key] = Counter()
        for key, (_, durations) in seen.items():
            add_total(self.totals, key, len(durations), sum(durations))
            counts[_same_work(*key)] += len(durations)
        return samples, counts

    def _mean_run(self) -> dict[_Key, float]:
        """A summary has no order, so a shared kernel's time is split by how often each instruction runs."""
        owners = self._schedule.owners if self._schedule else {}
        for label, total in self.summary.items():
            sharing = [self._exact[label]] if label in self._exact else owners.get(label.kernel, [])
            trips = sum(kernel.trips for kernel in sharing)
            for kernel in sharing:
                share = kernel.trips / trips if trips else 1 / len(sharing)
                self.totals[kernel, label] = Total(round(total.events * share), round(total.ps * share))
            if not sharing:
                self.totals[None, label] = total
        self._events = self._counts()
        self.runs = _runs_by_trips(self._events)
        return {key: total.ps / self.runs for key, total in self.totals.items()}

    def _counts(self) -> Counter[_Key]:
        counts: Counter[_Key] = Counter()
        for key, total in self.totals.items():
            counts[_same_work(*key)] += total.events
        return counts

    def placed(self, measured: ProgramTimes) -> Iterator[AttributedTime]:
        ps: Counter[Kernel | None] = Counter()
        for (kernel, _), total in self.totals.items():
            ps[kernel] += total.ps
        launches: Counter[Kernel | None] = Counter()
        for (kernel, label), count in self._counts().items():
            if _one_event(kernel, label):
                launches[kernel] = max(launches[kernel], count)
        for (kernel, label), total in self.totals.items():
            if kernel is None:
                continue
            launch_ns = None
            if launches[kernel]:
                launch_ns = ps[kernel] / PS_PER_NS / launches[kernel]
            elif kernel.index in measured.kernels and is_regular(kernel):
                launch_ns = fmean(measured.kernels[kernel.index]) / kernel.trips
            inferred = self._inferred(label)
            yield AttributedTime(
                label, self.traced.program, kernel, total, launch_ns, inferred, label in self._exact
            )

    def unattributed(self) -> list[Label]:
        """The labels that name no instruction, and have events for which none could be inferred."""
        labels = (label for kernel, label in self.totals if kernel is None)
        return [label for label in labels if label in self._enclosing or not label.exact]

    def may_own(self, labels: Sequence[Label]) -> frozenset[int]:
        """The kernels without any event that could have launched some of these."""
        kinds = {kind_of(label.kernel) for label in labels}
        any_kind = any(label.kernel == WHOLE_GRAPH for label in labels)
        ran = self.ran
        silent = [k for k in self.traced.program.kernels if k.role == "work" and k not in ran]
        return frozenset(
            kernel.index for kernel in silent if any_kind or self.traced.plan.launches_as(kernel) in kinds
        )

    def contradicted_trips(self) -> tuple[Kernel, int] | None:
        """A kernel and its launches in each run, if the trace contradicts the trip counts of all loops."""
        if self.summary or self.incomplete or not self.runs:
            return None
        named = {kernel for kernel, label in self.totals if label in self._exact}
        looped = [
            (kernel, count)
            for (kernel, label), count in self._counts().items()
            if kernel and kernel in named and kernel.role == "work" and _one_event(kernel, label)
            if is_regular(kernel) and kernel.trips > 1
        ]
        for kernel, count in looped:
            # An uneven count only means that events were lost.
            if count % self.runs or _about_equal(count / self.runs, kernel.trips):
                return None
        return (looped[0][0], looped[0][1] // self.runs) if looped else None

    def missing_fusions(self, unseen: Set[int]) -> list[str]:
        """Fusions that every run must launch, but that have no event."""
        ran = self.ran
        kernels = [k for k in self.traced.program.kernels if k not in ran and k.index not in unseen]
        return [k.name for k in kernels if _runs_once(k) and is_fusion(k.instruction)]


def _names_enclosing_op(kernel: Kernel, label: Label) -> bool:
    """Older releases run a graph as a `call`, and label all its kernels with that."""
    if kernel.role == "work" or not label.kernel:
        return False
    opcode = kernel.instruction.opcode
    return opcode == "call" or (opcode in ("while", "conditional") and kind_of(label.kernel) == "emitted")


def _same_work(kernel: Kernel | None, label: Label) -> _Key:
    """A key without what may change from run to run: the program id, and whether a graph hides the op."""
    return kernel, Label(NOWHERE, "" if kernel and label.kernel else label.op, label.kernel)


def _by_kernel(runs: Sequence[Mapping[_Key, float]]) -> dict[int, list[float]]:
    kernels: dict[int, list[float]] = {}
    for number, run in enumerate(runs):
        for (kernel, _), ps in run.items():
            if kernel:
                if kernel.index not in kernels:
                    kernels[kernel.index] = [0.0] * len(runs)
                kernels[kernel.index][number] += ps / PS_PER_NS
    return kernels


def _about_equal(launches: float, trips: float) -> bool:
    return 1 / _TRIPS_TOLERANCE < launches / trips < _TRIPS_TOLERANCE


def _runs_once(kernel: Kernel) -> bool:
    return kernel.trips == 1 and is_regular(kernel)


def _one_event(kernel: Kernel | None, label: Label) -> bool:
    """Whether each launch is one event with this label. A library call may launch one kernel many times."""
    if kernel is None or kernel.root.opcode == "sort":  # it has several stages, on CPU too
        return False
    return not label.kernel or (is_fusion(kernel.instruction) and kind_of(label.kernel) == "emitted")


def _runs_by_trips(counts: Mapping[_Key, int]) -> int:
    regular = [(k, count) for (k, _), count in counts.items() if k and is_regular(k)]
    return likely_runs(max(round(count / kernel.trips), 1) for kernel, count in regular)
