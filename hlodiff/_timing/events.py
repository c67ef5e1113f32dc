"""What every reader makes of a trace: labelled stretches of device time, none of them counted twice."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from hlodiff._ir.kernels import Backend

GRAPH = "command_buffer"  # what XLA calls a CUDA graph; it hides the instructions inside
WHOLE_GRAPH = "[CUDA graph]"  # stands for a kernel name where a graph was traced as one event
LABEL_STATS = ("hlo_module", "program_id", "hlo_op")
_ROUNDING_PS = 1000


class Origin(NamedTuple):
    """One compiled program, as far as the trace tells. Either part may be empty."""

    module: str
    program_id: str

    def __str__(self) -> str:
        return f"{self.module}({self.program_id})" if self.program_id else self.module

    @classmethod
    def of(cls, text: str) -> Origin:
        found = re.fullmatch(r"(.*)\((-?\d{1,20})\)", text, re.DOTALL)
        return cls(found[1], program_id(found[2])) if found else cls(text, "")


class Label(NamedTuple):
    origin: Origin
    op: str  # the instruction, or empty
    kernel: str  # the GPU kernel or transfer; empty on CPU and TPU, where one event is one instruction

    @classmethod
    def of(cls, stats: Mapping[str, object], kernel: str) -> Label:
        module, number, op = (stats.get(name) for name in LABEL_STATS)
        origin = Origin.of(str(module or ""))
        origin = Origin(origin.module, program_id(number) or origin.program_id)
        return cls(origin, str(op or "").removeprefix("%"), kernel)

    @property
    def exact(self) -> bool:
        """Whether the trace itself names the instruction."""
        return bool(self.op) and not self.op.startswith(GRAPH)


class Total(NamedTuple):
    events: int
    ps: int


NOWHERE = Origin("", "")
# Start and self time in picoseconds, the label, and the module run if the trace tells. A plain tuple, since
# there are millions.
Event = tuple[int, int, Label, object]


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """One recording. It has a timeline, or, if it is a summary report, only totals."""

    source: str
    timeline: Mapping[str, Sequence[Event]] = field(default_factory=dict)  # by device, in launch order
    summary: Mapping[Label, Total] = field(default_factory=dict)
    protos: Mapping[Origin, bytes] = field(default_factory=dict)  # serialised HloModuleProto
    notes: tuple[str, ...] = ()

    @cached_property
    def totals(self) -> Mapping[Label, Total]:
        """Over all devices and runs."""
        durations: defaultdict[Label, list[int]] = defaultdict(list)
        for events in self.timeline.values():
            for _, ps, label, _ in events:
                durations[label].append(ps)
        return {**self.summary, **{label: Total(len(d), sum(d)) for label, d in durations.items()}}

    @property
    def total_ps(self) -> int:
        return sum(total.ps for total in self.totals.values())

    @property
    def backend(self) -> Backend:
        for backend in ("cpu", "tpu"):
            if any(f"/device:{backend.upper()}:" in device for device in self.timeline):
                return backend
        return "gpu" if self.timeline or self.summary else "unknown"

    @property
    def on_cpu(self) -> bool:
        return self.backend == "cpu"

    @cached_property
    def _names_only(self) -> bool:
        return not any(label.exact or label.origin.module for label in self.totals)

    def may_be_xla(self, label: Label) -> bool:
        """Where other events are labelled, one without any label is a transfer or someone else's kernel."""
        return bool(label.op or label.origin.module) or self._names_only

    def __repr__(self) -> str:
        return f"<Profile {self.source}>"


def program_id(value: object) -> str:
    """Unsigned, since writers disagree on the sign of a 64-bit id."""
    text = "" if value is None else str(value)
    return str(int(text) % 2**64) if re.fullmatch(r"-[0-9]{1,20}", text) else text


def add_total(totals: dict[Label, Total], label: Label, events: int, ps: int) -> None:
    old = totals.get(label, Total(0, 0))
    totals[label] = Total(old.events + events, old.ps + ps)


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
        event = event if label.op else (start, ps, label._replace(op=GRAPH), run)
        self._launches.setdefault(launch, []).append((node & 0xFFFFFFFF, event))

    def finished(self) -> list[Event]:
        """Branches of a graph race each other, so its nodes are put in the order in which XLA made them."""
        events = list(self.events)
        for nodes in self._launches.values():
            if len({node for node, _ in nodes}) < len(nodes):  # a loop inside the graph: trust the clock
                events += [event for _, event in nodes]
                continue
            starts = sorted(event[0] for _, event in nodes)
            nodes.sort(key=itemgetter(0))
            events += [(start, ps, label, run) for start, (_, (_, ps, label, run)) in zip(starts, nodes)]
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
            origin, inside = self._by_id.get(program) or Origin(origin.module, program), False
        label = self._labels.get((origin, op)) or self._labels.setdefault((origin, op), Label(origin, op, ""))
        self._events.append((device_start, ps, label, number if inside else None))

    def finished(self) -> list[Event]:
        return self_times(self._events)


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
