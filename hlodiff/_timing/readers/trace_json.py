"""Reads `*.trace.json(.gz)` and `perfetto_trace.json(.gz)`, the exports for trace viewers."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File
from hlodiff._timing.events import UNNAMED, Event, Label, Profile
from hlodiff._timing.readers.devices import DeviceEvents, GpuEvents, TpuEvents, gpu_label, tpu_op
from hlodiff._timing.readers.host import HostEvents, phase_of

_CAP_VARIABLE = "TF_PROFILER_TRACE_VIEWER_MAX_EVENTS"
_PS_PER_US = 1e6
_CAPS = ("1000000", "5000000")  # the default limits of the exporter, which differ by release


@dataclass(frozen=True, slots=True, eq=False)
class _EventType:
    """What many events share."""

    name: str
    label: Label
    ordinal: str  # of the CPU device
    is_launch: bool  # of a GPU kernel, on the host's side or the device's


# Start, picoseconds, type; the module run; the launch and node in a CUDA graph; and start and length by a
# TPU's own clock. A plain tuple, since there are millions.
_Record = tuple[int, int, _EventType, str | None, tuple[object, int] | None, tuple[int, int] | None]
_Lines = list[tuple[str, list[_Record]]]


def read(file: File) -> Profile:
    collector = _Collector()
    try:
        document = json.loads(file.json_text(), object_hook=collector.take)
        events = document["traceEvents"] if isinstance(document, dict) else document
        if not isinstance(events, list) or not all(e is None or isinstance(e, dict) for e in events):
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
        self._kinds: dict[tuple[Any, ...], _EventType] = {}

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
        start = round(float(event["ts"]) * _PS_PER_US)
        ps = max(round(float(event.get("dur", 0)) * _PS_PER_US), 0)
        get = stats.get
        name, ordinal, launch = event.get("name"), get("device_ordinal", 0), get("correlation_id")
        key = (name, ordinal, launch is None, get("hlo_module"), get("program_id"), get("hlo_op"))
        if (kind := self._kinds.get(key)) is None:
            kind = _EventType(str(name or UNNAMED), Label.of(stats, ""), str(ordinal), launch is not None)
            self._kinds[key] = kind
        run = graph_node = device_span = None
        if "run_id" in stats:
            run = str(stats["run_id"])
        if "cuda_graph_node_id" in stats and (node := int(stats["cuda_graph_node_id"])):
            graph_node = launch, node
        if "device_duration_ps" in stats or "device_offset_ps" in stats:
            device_span = int(get("device_offset_ps", start)), int(get("device_duration_ps", ps))
        return start, ps, kind, run, graph_node, device_span


def _read(source: str, collector: _Collector) -> Profile:
    devices, host, count = DeviceEvents(), HostEvents(), 0
    threads: list[list[_Record]] = []
    for process, records in collector.processes.items():
        name = collector.names.get(process, "")
        lines = [(collector.names.get((process, thread), ""), line) for thread, line in records.items()]
        count += sum(map(len, records.values()))
        if "/device:GPU:" in name:
            devices.add_gpu(name, _gpu_events(lines))
        elif "/device:TPU:" in name:
            devices.add_tpu(name, _tpu_events(lines))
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


def _gpu_events(lines: _Lines) -> GpuEvents:
    # XProf adds derived lines, which show the same time again.
    gpu = GpuEvents()
    labels: dict[_EventType, Label] = {}
    for start, ps, kind, _, graph_node, _ in _on_lines(lines, "Stream #.*"):
        label = labels.get(kind) or labels.setdefault(kind, gpu_label(kind.label, kind.name))
        if graph_node and not label.exact:
            gpu.add_node((start, ps, label, None), *graph_node)
        else:
            gpu.events.append((start, ps, label, None))
    return gpu


def _tpu_events(lines: _Lines) -> TpuEvents:
    tpu = TpuEvents((start, ps, kind.name) for start, ps, kind, *_ in _on_lines(lines, "XLA Modules"))
    for start, ps, kind, _, _, device_span in _on_lines(lines, "XLA Ops"):
        device_start, device_ps = device_span or (start, ps)
        tpu.add(start, device_start, max(device_ps, 0), tpu_op(kind.name), kind.label.origin.program_id)
    return tpu


def _on_lines(lines: _Lines, pattern: str) -> Iterator[_Record]:
    return chain.from_iterable(line for name, line in lines if re.fullmatch(pattern, name, re.DOTALL))


def _add_thread(host: HostEvents, records: list[_Record]) -> None:
    ops: dict[str, list[Event]] = {}
    for start, ps, kind, run, _, _ in records:
        if kind.label.op and not kind.is_launch:  # the host's side of a GPU launch carries the same labels
            ops.setdefault(kind.ordinal, []).append((start, ps, kind.label, run))
        elif phase := phase_of(kind.name):
            host.add_phase(phase, start, ps)
    host.add_thread(ops)
