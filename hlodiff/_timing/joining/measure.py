"""Turns the events of one program into a time for each kernel and run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from hlodiff._ir.kernels import Kernel, Program, is_fusion
from hlodiff._timing.events import Event, Label, Profile, Total, add_total
from hlodiff._timing.joining.assign import Target
from hlodiff._timing.joining.infer import Schedule
from hlodiff._timing.names import kind_of
from hlodiff._timing.runs import likely_runs, split_runs

_Key = tuple[Kernel | None, Label]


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

    def measure(self, profile: Profile) -> Measured | None:
        labels = dict.fromkeys([*self.summary, *(event[2] for events in self.devices for event in events)])
        # Older releases run a graph as a `call`, and label all its kernels with that.
        for label in labels:
            kernel = self.target.kernels.get(label.op)
            if kernel and (kernel.role == "work" or not label.kernel or not self._inside_graph(label)):
                self._exact[label] = kernel
        vague = {
            label: label._replace(op="")
            for label in labels
            if label not in self._exact and label.op in self.target.kernels
        }
        unnamed = [
            label.kernel
            for label in labels
            if label not in self._exact and (label in vague or not label.exact)
        ]
        schedule = Schedule(self.target.program, self._exact, unnamed) if unnamed else None
        runs = self._mean_run(schedule) if self.summary else self._timed_runs(schedule, vague)
        found = sum(total.ps for (kernel, _), total in self.totals.items() if kernel)
        if not any(kernel for kernel, _ in self.totals) and not any(label.origin.module for label in labels):
            return None
        kernels: dict[int, list[float]] = {}
        for number, run in enumerate(runs):
            for (kernel, _), ps in run.items():
                if kernel:
                    if kernel.index not in kernels:
                        kernels[kernel.index] = [0.0] * len(runs)
                    kernels[kernel.index][number] += ps / 1000
        whole = sum(total.ps for total in self.totals.values())
        inferred = frozenset(key[0].index for key in self.totals if key[0] and self._inferred(key[1]))
        totals = [sum(run.values()) / 1000 for run in runs]
        share = found / whole if whole else None
        return Measured(kernels, totals, self.runs, share, inferred, self.target.doubtful, profile.on_cpu)

    def _inside_graph(self, label: Label) -> bool:
        opcode = self.target.kernels[label.op].instruction.opcode
        return opcode == "call" or (opcode in ("while", "conditional") and kind_of(label.kernel) == "emitted")

    def _inferred(self, label: Label) -> bool:
        return self.target.guessed or label not in self._exact

    def _timed_runs(
        self, schedule: Schedule | None, vague: Mapping[Label, Label]
    ) -> Sequence[Mapping[_Key, float]]:
        runs: list[dict[_Key, int]] = []
        for events in self.devices:
            labels = [event[2] for event in events]
            kernels = (
                schedule.follow([vague.get(x, x) for x in labels])
                if schedule
                else map(self._exact.get, labels)
            )
            # Numbers stand for the keys, since these are hashed several times for each event.
            numbers: dict[_Key, int] = {}
            samples = [
                (numbers.setdefault((kernel, label), len(numbers)), ps, run)
                for kernel, (_, ps, label, run) in zip(kernels, events)
                if kernel or label.origin.module
            ]
            keys, counts, sums = list(numbers), [0] * len(numbers), [0] * len(numbers)
            for number, ps, _ in samples:
                counts[number] += 1
                sums[number] += ps
            for key, count, ps in zip(keys, counts, sums):
                add_total(self.totals, key, count, ps)
            outer = {n for n, (kernel, _) in enumerate(keys) if kernel and _runs_once(kernel)}
            once = {n for n in outer if _one_event(*keys[n])}
            if not any(kernel for kernel, _ in keys):
                outer = set(range(len(keys)))
            whole, incomplete = split_runs(samples, once, outer)
            repeats = (
                1
                if outer or any(run is not None for _, _, run in samples)
                else _runs_by_trips(dict(zip(keys, counts)))
            )
            runs += [{keys[n]: ps // repeats for n, ps in run.items()} for run in whole]
            self.incomplete += incomplete
            self.runs += len(whole) * repeats
        return runs

    def _mean_run(self, schedule: Schedule | None) -> Sequence[Mapping[_Key, float]]:
        """A summary has no order, so a shared kernel's time is split by how often each instruction runs."""
        for label, total in self.summary.items():
            kernel = self._exact.get(label)
            sharing = [kernel] if kernel else schedule.owners.get(label.kernel, []) if schedule else []
            trips = sum(kernel.trips for kernel in sharing)
            for kernel in sharing:
                share = kernel.trips / trips if trips else 1 / len(sharing)
                self.totals[kernel, label] = Total(round(total.events * share), round(total.ps * share))
            if not sharing:
                self.totals[None, label] = total
        self.runs = _runs_by_trips({key: total.events for key, total in self.totals.items()})
        return [{key: total.ps / self.runs for key, total in self.totals.items()}]

    def placed(self, measured: Measured) -> Iterator[Placed]:
        ps: Counter[Kernel | None] = Counter()
        launches: Counter[Kernel | None] = Counter()
        for (kernel, label), total in self.totals.items():
            ps[kernel] += total.ps
            if _one_event(kernel, label):
                launches[kernel] = max(launches[kernel], total.events)
        for (kernel, label), total in self.totals.items():
            if kernel is None:
                continue
            each = ps[kernel] / 1000 / launches[kernel] if launches[kernel] else None
            if each is None and kernel.index in measured.kernels and _regular(kernel):
                each = fmean(measured.kernels[kernel.index]) / kernel.trips
            yield Placed(label, self.target.program, kernel, total, each, self._inferred(label))

    def idle(self) -> list[str]:
        """Fusions that every run must launch, but that have no event."""
        ran = {kernel for kernel, _ in self.totals}
        kernels = self.target.program.kernels
        return [k.name for k in kernels if k not in ran and _runs_once(k) and is_fusion(k.instruction)]


def _runs_once(kernel: Kernel) -> bool:
    return kernel.trips == 1 and _regular(kernel)


def _regular(kernel: Kernel) -> bool:
    return kernel.trips > 0 and kernel.trips_known and not kernel.in_branch


def _one_event(kernel: Kernel | None, label: Label) -> bool:
    """Whether each launch is one event with this label. A library call may launch one kernel many times."""
    if kernel is None or not label.kernel:
        return kernel is not None
    return (
        is_fusion(kernel.instruction) and kernel.root.opcode != "sort" and kind_of(label.kernel) == "emitted"
    )


def _runs_by_trips(counts: Mapping[_Key, int]) -> int:
    regular = [(k, count) for (k, _), count in counts.items() if k and _regular(k)]
    return likely_runs(max(round(count / kernel.trips), 1) for kernel, count in regular)
