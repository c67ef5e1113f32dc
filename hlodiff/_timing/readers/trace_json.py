"""Reads `*.trace.json(.gz)` and `perfetto_trace.json(.gz)`, the exports for trace viewers."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from typing import Any, NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File
from hlodiff._timing.events import LABEL_STATS, UNNAMED, Event, Label, Profile
from hlodiff._timing.readers.devices import Devices, Stream, TpuCore, gpu_label, tpu_op
from hlodiff._timing.readers.host import Host, step_of

_CAP_VARIABLE = "TF_PROFILER_TRACE_VIEWER_MAX_EVENTS"
_CAPS = ("1000000", "5000000")


class _Kind(NamedTuple):
    """What many events share."""

    name: str
    label: Label
    ordinal: str  # of the CPU device
    is_launch: bool  # of a GPU kernel, on the host's side or the device's


class _Record(NamedTuple):
    start: int
    ps: int
    kind: _Kind
    run: str | None
    graph_node: tuple[object, int] | None  # the launch, and the node
    device_span: tuple[int, int] | None  # by a TPU's own clock


_Lines = list[tuple[str, list[_Record]]]


def read(file: File) -> Profile:
    collector = _Collector()
    try:
        document = json.loads(file.text(), object_hook=collector.take)
        events = document["traceEvents"] if isinstance(document, dict) else document
        if not isinstance(events, list) or not all(
            event is None or isinstance(event, dict) for event in events
        ):
            raise TypeError
        return _read(file.label, collector)
    except json.JSONDecodeError as error:
        where = f"{file.label}:{error.lineno}:{error.colno}"
        raise HloDiffError(
            f"{where}: the JSON is cut off or damaged. Use the .xplane.pb beside it."
        ) from None
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
        problem = "expected a `traceEvents` list of events with numbers for `ts` and `dur`"
        raise HloDiffError(f"{file.label}: {problem}. Use a trace that jax.profiler wrote.") from None


class _Collector:
    """Takes each event as it is parsed. Kept as dictionaries, they would need seven times the file's size."""

    def __init__(self) -> None:
        self.names: dict[object, str] = {}
        self.processes: dict[object, dict[object, list[_Record]]] = {}
        self._kinds: dict[tuple[Any, ...], _Kind] = {}

    def take(self, item: dict[str, Any]) -> dict[str, Any] | None:
        """Called with every object of the document, the inner ones first."""
        if "ph" not in item:
            return item
        phase, process, thread = item["ph"], item.get("pid"), item.get("tid")
        if phase == "X":
            self.processes.setdefault(process, {}).setdefault(thread, []).append(self._record(item))
        elif phase == "M" and item.get("name") == "process_name":
            self.names[process] = str(item["args"]["name"])
        elif phase == "M" and item.get("name") == "thread_name":
            self.names[process, thread] = str(item["args"]["name"])
        return None

    def _record(self, event: dict[str, Any]) -> _Record:
        stats = event.get("args") or {}
        start, ps = _ps(event["ts"]), max(_ps(event.get("dur", 0)), 0)
        name, ordinal, launch = event.get("name"), stats.get("device_ordinal", 0), stats.get("correlation_id")
        key = (name, ordinal, launch is None, *map(stats.get, LABEL_STATS))
        if (kind := self._kinds.get(key)) is None:
            kind = _Kind(str(name or UNNAMED), Label.of(stats, ""), str(ordinal), launch is not None)
            self._kinds[key] = kind
        node = int(stats.get("cuda_graph_node_id", 0))
        device_span = None
        if "device_duration_ps" in stats or "device_offset_ps" in stats:
            device_span = int(stats.get("device_offset_ps", start)), int(stats.get("device_duration_ps", ps))
        run = str(stats["run_id"]) if "run_id" in stats else None
        return _Record(start, ps, kind, run, (launch, node) if node else None, device_span)


def _ps(microseconds: Any) -> int:
    return round(float(microseconds) * 1e6)


def _read(source: str, collector: _Collector) -> Profile:
    devices, host, count = Devices(), Host(), 0
    threads: list[list[_Record]] = []
    for process, records in collector.processes.items():
        name = collector.names.get(process, "")
        lines = [(collector.names.get((process, thread), ""), line) for thread, line in records.items()]
        count += sum(map(len, records.values()))
        if "/device:GPU:" in name:
            devices.add_gpu(name, _stream(lines))
        elif "/device:TPU:" in name:
            devices.add_tpu(name, _core(lines))
        elif "/device:" not in name:
            threads += records.values()
    if not devices.ran_a_module:
        for thread in threads:
            _add_thread(host, thread)
    notes = []
    if str(count) in (*_CAPS, os.environ.get(_CAP_VARIABLE)):
        notes.append(
            f"{source} is probably cut off: it has exactly {count:,} events, the exporter's limit. "
            "Use the .xplane.pb beside it, which is complete."
        )
    return replace(host.profile(source, devices), notes=tuple(notes))


def _stream(lines: _Lines) -> Stream:
    # XProf adds derived lines, which show the same time again.
    stream = Stream()
    labels: dict[_Kind, Label] = {}
    for record in (record for name, line in lines if name.startswith("Stream #") for record in line):
        kind = record.kind
        label = labels.get(kind) or labels.setdefault(kind, gpu_label(kind.label, kind.name))
        if record.graph_node and not label.exact:
            stream.add_node((record.start, record.ps, label, None), *record.graph_node)
        else:
            stream.events.append((record.start, record.ps, label, None))
    return stream


def _core(lines: _Lines) -> TpuCore:
    runs = (record for name, line in lines if name == "XLA Modules" for record in line)
    core = TpuCore((record.start, record.ps, record.kind.name) for record in runs)
    for record in (record for name, line in lines if name == "XLA Ops" for record in line):
        device_start, ps = record.device_span or (record.start, record.ps)
        program = record.kind.label.origin.program_id
        core.add(record.start, device_start, max(ps, 0), tpu_op(record.kind.name), program)
    return core


def _add_thread(host: Host, records: list[_Record]) -> None:
    ops: dict[str, list[Event]] = {}
    for start, ps, kind, run, _, _ in records:
        if kind.label.op and not kind.is_launch:  # the host's side of a GPU launch carries the same labels
            ops.setdefault(kind.ordinal, []).append((start, ps, kind.label, run))
        elif step := step_of(kind.name):
            host.add_step(step, start, ps)
    host.add_thread(ops)
