"""What every reader makes of a trace: labelled intervals of device time, none of them counted twice."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

if TYPE_CHECKING:
    from hlodiff._ir.kernels import Backend

GRAPH = "command_buffer"  # what XLA calls a CUDA graph; it hides the instructions inside
WHOLE_GRAPH = "[CUDA graph]"  # stands for a kernel name where a graph was traced as one event
UNNAMED = "[unnamed]"  # a GPU event must have a kernel name
PS_PER_NS = 1000
LABEL_STATS = ("hlo_module", "program_id", "hlo_op")
_Key = TypeVar("_Key")


class ProgramId(NamedTuple):
    """One compiled program, as far as the trace tells. Either part may be empty."""

    module: str
    program_id: str

    def __str__(self) -> str:
        return f"{self.module}({self.program_id})" if self.program_id else self.module

    @classmethod
    def of(cls, text: str) -> ProgramId:
        found = re.fullmatch(r"(.*)\((-?\d{1,20})\)", text, re.DOTALL)
        return cls(found[1], program_id(found[2])) if found else cls(text, "")


class Label(NamedTuple):
    """All that a trace says about what an event ran."""

    origin: ProgramId
    op: str  # the instruction, or empty
    kernel: str  # the GPU kernel or transfer; empty on CPU and TPU, where one event is one instruction

    @classmethod
    def of(cls, stats: Mapping[str, object], kernel: str) -> Label:
        module, number, op = (stats.get(name) for name in LABEL_STATS)
        origin = ProgramId.of(str(module or ""))
        origin = ProgramId(origin.module, program_id(number) or origin.program_id)
        return cls(origin, str(op or "").removeprefix("%"), kernel)

    @property
    def exact(self) -> bool:
        """Whether the trace itself names the instruction."""
        return bool(self.op) and not self.op.startswith(GRAPH)


class Total(NamedTuple):
    events: int
    ps: int

    @classmethod
    def of(cls, totals: Collection[Total]) -> Total:
        return cls(sum(total.events for total in totals), sum(total.ps for total in totals))


class Span(NamedTuple):
    """One run of a whole module."""

    ps: int
    backend: Backend
    seen_to_end: bool = True  # else it may have gone on after the host's call returned


NOWHERE = ProgramId("", "")
AUTOTUNING = ProgramId("[autotuning]", "")
# Start and self time in picoseconds, the label, and the module run if the trace tells. A plain tuple, since
# there are millions.
Event = tuple[int, int, Label, object]


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """One recording. It has a timeline, or, if it is a summary report, only totals.

    A device's name tells the back end: it holds `/device:CPU:` or `/device:TPU:`, or else it is a GPU.
    """

    source: str
    timeline: Mapping[str, Sequence[Event]] = field(default_factory=dict)  # by device, in launch order
    summary: Mapping[Label, Total] = field(default_factory=dict)
    protos: Mapping[ProgramId, bytes] = field(default_factory=dict)  # serialised HloModuleProto
    notes: tuple[str, ...] = ()
    spans: Mapping[str, Sequence[Span]] = field(default_factory=dict)  # by function or module
    # On a CPU, the ops that went on in other threads, with their whole length. Only wall times use them.
    handed_off: Mapping[str, Sequence[Event]] = field(default_factory=dict)
    includes_autotuning: bool = False  # in the times of its kernels, from which it cannot be told
    chip: str = ""  # what the trace calls its device
    has_dump: bool = False  # whether its archive or folder holds one too

    @classmethod
    def of_hosts(cls, hosts: Sequence[Profile]) -> Profile:
        if len(hosts) == 1:
            return hosts[0]
        timeline: dict[str, Sequence[Event]] = {}
        handed_off: dict[str, Sequence[Event]] = {}
        summary: dict[Label, Total] = {}
        protos: dict[ProgramId, bytes] = {}
        spans: dict[str, list[Span]] = {}
        for number, host in enumerate(hosts):
            name = re.split(r"[/\\]", host.source)[-1]
            for device, events in host.timeline.items():
                named = f"{device} of {name}"
                named = f"{named} ({number})" if named in timeline else named
                timeline[named], handed_off[named] = events, host.handed_off.get(device, ())
            for function, runs in host.spans.items():
                spans.setdefault(function, []).extend(runs)
            protos.update(host.protos)
            for label, total in host.summary.items():
                add_total(summary, label, *total)
        notes = tuple(note for host in hosts for note in host.notes)
        return cls(hosts[0].source, timeline, summary, protos, notes, spans, handed_off, chip=hosts[0].chip)

    @cached_property
    def totals(self) -> Mapping[Label, Total]:
        """Over all devices and runs."""
        durations: defaultdict[Label, list[int]] = defaultdict(list)
        for events in self.timeline.values():
            for _, ps, label, _ in events:
                durations[label].append(ps)
        timed = {label: Total(len(each), sum(each)) for label, each in durations.items()}
        for label, total in self.summary.items():
            add_total(timed, label, *total)
        return timed

    @property
    def total_ps(self) -> int:
        return sum(total.ps for total in self.totals.values())

    @property
    def backend(self) -> Backend:
        for backend in ("cpu", "tpu"):
            if any(f"/device:{backend.upper()}:" in device for device in self.timeline):
                return backend
        if self.timeline or self.summary:
            return "gpu"
        return next((spans[0].backend for spans in self.spans.values()), "unknown")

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


def add_total(totals: dict[_Key, Total], key: _Key, events: int, ps: int) -> None:
    so_far = totals.get(key, Total(0, 0))
    totals[key] = Total(so_far.events + events, so_far.ps + ps)
