"""Turns the events of one program into a time for each kernel and run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from hlodiff._ir.kernels import Kernel, Program, is_fusion
from hlodiff._timing.events import NOWHERE, PS_PER_NS, WHOLE_GRAPH, Event, Label, Profile, Total, add_total
from hlodiff._timing.joining.assign import Target
from hlodiff._timing.joining.infer import Schedule
from hlodiff._timing.names import kind_of, launched_as
from hlodiff._timing.runs import Sample, likely_runs, split_runs

_Key = tuple[Kernel | None, Label]
_OTHER_TRIPS = 1.4  # times more or fewer launches than a loop has trips


@dataclass(frozen=True, slots=True)
class Measured:
    """One program's times in nanoseconds, with one value for each whole run on each device."""

    kernels: Mapping[int, Sequence[float]]  # by `Kernel.index`; only those with events
    totals: Sequence[float]  # also counts the module's events that found no kernel
    runs: int  # more than there are values, if these are the means of a summary report
    attributed: float | None
    inferred: frozenset[int] = frozenset()
    doubtful: bool = False  # the trace may be of another build
    on_cpu: bool = False
    unplaced: frozenset[int] = frozenset()  # kernels without events, whose time may be among the unattributed
    totals_fall_short: bool = False  # because those events do not even name their module


@dataclass(frozen=True, slots=True)
class Placed:
    """All the time of one label that went to one kernel."""

    label: Label
    program: Program
    kernel: Kernel
    total: Total
    launch_ns: float | None  # the mean time of one launch of the kernel, with all its events
    inferred: bool


class Part:
    """The events of one program."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.devices: list[list[Event]] = []
        self.summary: dict[Label, Total] = {}
        self.incomplete = self.runs = 0
        self.totals: dict[_Key, Total] = {}
        self._exact: dict[Label, Kernel] = {}
        # The labels that name only what encloses the kernel, each with that name left out.
        self._vague: dict[Label, Label] = {}
        self._schedule: Schedule | None = None

    def measure(self, profile: Profile) -> Measured | None:
        """None if nothing shows that the program ran."""
        labels = dict.fromkeys([*self.summary, *(event[2] for events in self.devices for event in events)])
        self._sort_labels(labels)
        runs: Sequence[Mapping[_Key, float]]
        if self.summary:
            runs = [self._mean_run()]
        else:
            runs = [run for events in self.devices for run in self._timed_runs(events)]
        if not any(kernel for kernel, _ in self.totals) and not any(label.origin.module for label in labels):
            return None
        found = sum(total.ps for (kernel, _), total in self.totals.items() if kernel)
        whole = sum(total.ps for total in self.totals.values())
        inferred = [kernel.index for kernel, label in self.totals if kernel and self._inferred(label)]
        return Measured(
            kernels=_by_kernel(runs),
            totals=[sum(run.values()) / PS_PER_NS for run in runs],
            runs=self.runs,
            attributed=found / whole if whole else None,
            inferred=frozenset(inferred),
            doubtful=self.target.doubtful or self.other_trips() is not None,
            on_cpu=profile.on_cpu,
        )

    def _sort_labels(self, labels: Iterable[Label]) -> None:
        unnamed = []
        for label in labels:
            kernel = self.target.kernels.get(label.op)
            if kernel and _encloses(kernel, label):
                self._vague[label] = label._replace(op="")
                unnamed.append(label.kernel)
            elif kernel:
                self._exact[label] = kernel
            elif not label.exact:
                unnamed.append(label.kernel)
        if unnamed:
            self._schedule = Schedule(self.target.program, self._exact, unnamed)

    def _inferred(self, label: Label) -> bool:
        return self.target.guessed or label not in self._exact

    def _timed_runs(self, events: list[Event]) -> list[dict[_Key, int]]:
        """The whole runs on one device."""
        samples, counts = self._samples(events)
        keys = list(counts)
        if any(kernel for kernel, _ in keys):
            outer = {number for number, (kernel, _) in enumerate(keys) if kernel and _runs_once(kernel)}
        else:
            outer = set(range(len(keys)))
        once = {number for number in outer if _one_event(*keys[number])}
        whole, incomplete = split_runs(samples, once, outer)
        # If all kernels are in loops and no run is marked, only trip counts tell the number of runs.
        is_split = outer or any(run is not None for _, _, run in samples)
        repeats = 1 if is_split else _runs_by_trips(counts)
        self.incomplete += incomplete
        self.runs += len(whole) * repeats
        return [{keys[number]: ps // repeats for number, ps in run.items()} for run in whole]

    def _samples(self, events: list[Event]) -> tuple[list[Sample[int]], Counter[_Key]]:
        """Adds the events to the totals. Returns them with a number for each key, and the keys' counts.

        Numbers stand for the keys, in their order, since a key is hashed several times for each event.
        """
        labels = [event[2] for event in events]
        kernels: Iterable[Kernel | None] = map(self._exact.get, labels)
        if self._schedule:
            kernels = self._schedule.follow([self._vague.get(label, label) for label in labels])
        numbers: dict[_Key, int] = {}
        seen: dict[_Key, tuple[int, list[int]]] = {}
        samples = []
        for kernel, (_, ps, label, run) in zip(kernels, events):
            if kernel or label.origin.module:
                entry = seen.get((kernel, label))
                if entry is None:
                    number = numbers.setdefault(_same_work(kernel, label), len(numbers))
                    entry = seen[kernel, label] = (number, [])
                entry[1].append(ps)
                samples.append((entry[0], ps, run))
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
        self.runs = _runs_by_trips(self._counts())
        return {key: total.ps / self.runs for key, total in self.totals.items()}

    def _counts(self) -> Counter[_Key]:
        counts: Counter[_Key] = Counter()
        for key, total in self.totals.items():
            counts[_same_work(*key)] += total.events
        return counts

    def placed(self, measured: Measured) -> Iterator[Placed]:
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
            elif kernel.index in measured.kernels and _regular(kernel):
                launch_ns = fmean(measured.kernels[kernel.index]) / kernel.trips
            yield Placed(label, self.target.program, kernel, total, launch_ns, self._inferred(label))

    def unattributed(self) -> list[Label]:
        """The labels that name no instruction, and have events for which none could be inferred."""
        labels = (label for kernel, label in self.totals if kernel is None)
        return [label for label in labels if label in self._vague or not label.exact]

    def may_own(self, labels: Sequence[Label]) -> frozenset[int]:
        """The kernels without any event that could have launched some of these."""
        kinds = {kind_of(label.kernel) for label in labels}
        any_kind = any(label.kernel == WHOLE_GRAPH for label in labels)
        ran = {kernel for kernel, _ in self.totals}
        silent = [k for k in self.target.program.kernels if k.role == "work" and k not in ran]
        return frozenset(kernel.index for kernel in silent if any_kind or launched_as(kernel) in kinds)

    def other_trips(self) -> tuple[Kernel, int] | None:
        """A kernel and its launches in each run, if the trace contradicts the trip counts of all loops."""
        if self.summary or self.incomplete or not self.runs:
            return None
        named = {kernel for kernel, label in self.totals if label in self._exact}
        looped = [
            (kernel, count)
            for (kernel, label), count in self._counts().items()
            if kernel and kernel in named and kernel.role == "work" and _one_event(kernel, label)
            if _regular(kernel) and kernel.trips > 1
        ]
        for kernel, count in looped:
            # An uneven count only means that events were lost.
            if count % self.runs or 1 / _OTHER_TRIPS < count / self.runs / kernel.trips < _OTHER_TRIPS:
                return None
        return (looped[0][0], looped[0][1] // self.runs) if looped else None

    def idle(self) -> list[str]:
        """Fusions that every run must launch, but that have no event."""
        ran = {kernel for kernel, _ in self.totals}
        kernels = self.target.program.kernels
        return [k.name for k in kernels if k not in ran and _runs_once(k) and is_fusion(k.instruction)]


def _encloses(kernel: Kernel, label: Label) -> bool:
    """Older releases run a graph as a `call`, and label all its kernels with that."""
    if kernel.role == "work" or not label.kernel:
        return False
    opcode = kernel.instruction.opcode
    return opcode == "call" or (opcode in ("while", "conditional") and kind_of(label.kernel) == "emitted")


def _same_work(kernel: Kernel | None, label: Label) -> _Key:
    """Leaves out what may change from run to run: the program id, and whether a graph hides the op."""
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


def _runs_once(kernel: Kernel) -> bool:
    return kernel.trips == 1 and _regular(kernel)


def _regular(kernel: Kernel) -> bool:
    return kernel.trips > 0 and kernel.trips_known and not kernel.in_branch


def _one_event(kernel: Kernel | None, label: Label) -> bool:
    """Whether each launch is one event with this label. A library call may launch one kernel many times."""
    if kernel is None or kernel.root.opcode == "sort":  # it has several stages, on CPU too
        return False
    return not label.kernel or (is_fusion(kernel.instruction) and kind_of(label.kernel) == "emitted")


def _runs_by_trips(counts: Mapping[_Key, int]) -> int:
    regular = [(k, count) for (k, _), count in counts.items() if k and _regular(k)]
    return likely_runs(max(round(count / kernel.trips), 1) for kernel, count in regular)
