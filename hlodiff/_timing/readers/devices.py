"""Collects the events of a GPU, a TPU or a CPU, so that no time counts twice. Shared by the readers."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from operator import itemgetter

from hlodiff._timing.events import GRAPH, NOWHERE, Event, Label, Origin

_ROUNDING_PS = 1000  # the JSON export rounds times
_NODE_NUMBER = 0xFFFFFFFF  # the rest of a node's id names its graph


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


class Stream:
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
        events = list(self.events)
        for nodes in self._launches.values():
            if len({node for node, _ in nodes}) < len(nodes):  # a loop inside the graph: trust the clock
                events += [event for _, event in nodes]
                continue
            starts = sorted(event[0] for _, event in nodes)
            nodes.sort(key=itemgetter(0))
            for start, (_, event) in zip(starts, nodes):
                events.append((start, *event[1:]))
        return in_order(events)


class TpuCore:
    """Collects the events of one TPU. An op belongs to the module run that contains its start."""

    def __init__(self, runs: Iterable[tuple[int, int, str]]) -> None:
        self._runs = sorted((start, start + ps, Origin.of(name)) for start, ps, name in runs)
        self._starts = [run[0] for run in self._runs]
        self._by_id = {origin.program_id: origin for _, _, origin in self._runs}
        self._labels: dict[tuple[Origin, str], Label] = {}
        self._events: list[Event] = []

    def add(self, start: int, device_start: int, ps: int, op: str, program: str) -> None:
        number = bisect_right(self._starts, start + _ROUNDING_PS) - 1
        inside = number >= 0 and start <= self._runs[number][1]
        origin = self._runs[number][2] if inside else NOWHERE
        if program and program != origin.program_id:
            origin = self._by_id.get(program) or Origin(origin.module, program)
            inside = False
        if (origin, op) not in self._labels:
            self._labels[origin, op] = Label(origin, op, "")
        self._events.append((device_start, ps, self._labels[origin, op], number if inside else None))

    def finished(self) -> list[Event]:
        return self_times(self._events)


def unused_name(name: str, devices: dict[str, list[Event]]) -> str:
    """A trace that was merged from several hosts repeats the names of devices."""
    return f"{len(devices)}{name}" if name in devices else name


def tpu_op(name: str) -> str:
    """The instruction's name, where the event is called by the instruction's whole text."""
    return name.partition(" = ")[0].removeprefix("%")


def with_host(
    devices: dict[str, list[Event]], threads: Iterable[dict[str, list[Event]]]
) -> dict[str, list[Event]]:
    """Adds the ops that XLA:CPU ran, given by thread and device, unless an accelerator did the work."""
    if not any(label.op for events in devices.values() for _, _, label, _ in events):
        for thread in threads:
            for ordinal, events in thread.items():
                devices.setdefault(f"/device:CPU:{ordinal}", []).extend(self_times(events))
        devices = {device: in_order(events) for device, events in devices.items()}
    return {device: events for device, events in devices.items() if events}
