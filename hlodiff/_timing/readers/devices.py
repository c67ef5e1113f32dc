"""Collects the events of a GPU, a TPU or a CPU, so that no time counts twice. Shared by the readers."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from itertools import chain
from operator import itemgetter

from hlodiff._timing.events import GRAPH, NOWHERE, UNNAMED, WHOLE_GRAPH, Event, Label, ProgramId, Span, Total

_ROUNDING_PS = 1000  # the JSON export rounds times
_NODE_NUMBER = 0xFFFFFFFF  # the rest of a node's id names its graph
_PROCESS_IDS = 1 << 24  # above that, Nsight numbers the machine


def in_order(events: Iterable[Event]) -> list[Event]:
    return sorted(events, key=itemgetter(0))


def self_times(line: list[Event]) -> list[Event]:
    """The events of one thread or TPU core, where a `while` or `call` keeps only its own time."""
    line = sorted(line, key=itemgetter(1), reverse=True)
    line.sort(key=itemgetter(0))
    inner: dict[int, int] = {}
    open_events: list[tuple[int, int]] = []  # end and position
    for position, (start, ps, _, _) in enumerate(line):
        while open_events and (start >= open_events[-1][0] or start + ps > open_events[-1][0] + _ROUNDING_PS):
            open_events.pop()
        if open_events:
            parent = open_events[-1][1]
            inner[parent] = inner.get(parent, 0) + ps
        open_events.append((start + ps, position))
    for position, covered in inner.items():
        start, ps, label, run = line[position]
        line[position] = (start, max(ps - covered, 0), label, run)
    return line


class GpuEvents:
    """Collects the events of one GPU."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._launches: dict[object, list[tuple[int, Event]]] = {}

    def add_node(self, event: Event, launch: object, node: int) -> None:
        """An event inside a CUDA graph."""
        start, ps, label, run = event
        if not label.op:
            event = (start, ps, label._replace(op=GRAPH), run)
        self._launches.setdefault(launch, []).append((node & _NODE_NUMBER, event))

    def finished(self) -> list[Event]:
        """Branches of a graph race each other, so its nodes are put in the order in which XLA made them."""
        if not self._launches:
            return in_order(self.events)
        placed = [(event[0], event) for event in self.events]
        for nodes in self._launches.values():
            if len({node for node, _ in nodes}) < len(nodes):  # a loop inside the graph: trust the clock
                placed += [(event[0], event) for _, event in nodes]
                continue
            starts = sorted(event[0] for _, event in nodes)
            placed += zip(starts, (event for _, event in sorted(nodes, key=itemgetter(0))))
        placed.sort(key=itemgetter(0))
        return [event for _, event in placed]


class TpuEvents:
    """Collects the events of one TPU. An op belongs to the module run that contains its start."""

    def __init__(self, runs: Iterable[tuple[int, int, str]]) -> None:
        self.runs = sorted((start, start + ps, ProgramId.of(name)) for start, ps, name in runs)
        self._starts = [run[0] for run in self.runs]
        self._by_id = {origin.program_id: origin for _, _, origin in self.runs}
        self._labels: dict[tuple[ProgramId, str], Label] = {}
        self._events: list[Event] = []

    def add(self, start: int, device_start: int, ps: int, op: str, program: str) -> None:
        number = bisect_right(self._starts, start + _ROUNDING_PS) - 1
        inside = number >= 0 and start <= self.runs[number][1]
        origin = self.runs[number][2] if inside else NOWHERE
        if program and program != origin.program_id:
            origin = self._by_id.get(program) or ProgramId(origin.module, program)
            inside = False
        if (origin, op) not in self._labels:
            self._labels[origin, op] = Label(origin, op, "")
        self._events.append((device_start, ps, self._labels[origin, op], number if inside else None))

    def label(self, op: str, program: str) -> Label:
        """For an op without a place in time."""
        return Label(self._by_id.get(program) or ProgramId("", program), op, "")

    def finished(self) -> list[Event]:
        return self_times(self._events)


def tpu_op(name: str) -> str:
    """The instruction's name, where the event is called by the instruction's whole text."""
    return name.partition(" = ")[0].removeprefix("%")


def gpu_label(label: Label, event_name: str) -> Label:
    if event_name.startswith("CudaGraphExec:"):
        return Label(label.origin, label.op or GRAPH, WHOLE_GRAPH)
    return label._replace(kernel=event_name or UNNAMED)


def gpu_name(process: int, number: object, all_gpus: Iterable[tuple[int, object]]) -> str:
    alone = all(other == process for other, _ in all_gpus)
    return f"/device:GPU:{number}" if alone else f"/device:GPU:{number} in process {process % _PROCESS_IDS}"


class DeviceEvents:
    """Collects the accelerators of one trace."""

    def __init__(self) -> None:
        self.timeline: dict[str, list[Event]] = {}
        self.summary: dict[Label, Total] = {}  # what the profiler added up in place of keeping each event
        self.spans: dict[str, list[Span]] = {}

    def add_gpu(self, name: str, gpu: GpuEvents) -> None:
        self._add(name, gpu.finished())

    def add_tpu(self, name: str, tpu: TpuEvents) -> None:
        self._add(name, tpu.finished())
        for start, end, origin in tpu.runs:
            self.spans.setdefault(origin.module, []).append(Span(end - start, "tpu"))

    def _add(self, name: str, events: list[Event]) -> None:
        if events:  # a trace that was merged from several hosts repeats the names of devices
            self.timeline[f"{name} ({len(self.timeline)})" if name in self.timeline else name] = events

    @property
    def ran_a_module(self) -> bool:
        """If so, the host's threads only launch work, and do not count."""
        labels = (event[2] for events in self.timeline.values() for event in events)
        return bool(self.spans) or any(label.op for label in chain(self.summary, labels))
