"""Reads `*.trace.json(.gz)` and `perfetto_trace.json(.gz)`, the exports for trace viewers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File, encoding_of
from hlodiff._timing.events import LABEL_STATS, UNNAMED, Event, Label, Profile, program_id
from hlodiff._timing.readers.devices import Stream, TpuCore, tpu_op, unused_name, with_host

_CAP_VARIABLE = "TF_PROFILER_TRACE_VIEWER_MAX_EVENTS"
_CAPS = ("1000000", "5000000")
_Record = dict[str, Any]
_Lines = list[tuple[str, list[_Record]]]


def read(file: File) -> Profile:
    document = _document(file)
    try:
        return _read(file.label, document["traceEvents"] if isinstance(document, dict) else document)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        problem = "expected a `traceEvents` list of events with numbers for `ts` and `dur`"
        raise HloDiffError(f"{file.label}: {problem}. Use a trace that jax.profiler wrote.") from None


def _document(file: File) -> Any:
    raw = file.read()
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(raw)
    try:  # it may only be saved in another encoding, or have a stray byte in a name
        return orjson.loads(raw.decode(encoding_of(raw), "replace"))
    except orjson.JSONDecodeError as error:
        advice = "Use the .xplane.pb beside it."
        where = f"{file.label}:{error.lineno}:{error.colno}"
        raise HloDiffError(f"{where}: the JSON is cut off or damaged. {advice}") from None


def _read(source: str, records: list[_Record]) -> Profile:
    processes = _processes(records)
    devices: dict[str, list[Event]] = {}
    hosts: _Lines = []
    for name, lines in processes:
        device = unused_name(name, devices)
        if "/device:GPU:" in name:
            devices[device] = _gpu_events(lines)
        elif "/device:TPU:" in name:
            devices[device] = _tpu_events(lines)
        elif "/device:" not in name:
            hosts += lines
    count = sum(len(line) for _, lines in processes for _, line in lines)
    notes = []
    if str(count) in (*_CAPS, os.environ.get(_CAP_VARIABLE)):
        notes.append(
            f"{source} is probably cut off: it has exactly {count:,} events, the exporter's limit. "
            "Use the .xplane.pb beside it, which is complete."
        )
    return Profile(source, with_host(devices, _threads(hosts)), notes=tuple(notes))


def _processes(records: list[_Record]) -> list[tuple[str, _Lines]]:
    names: dict[object, str] = {}
    found: dict[object, dict[object, list[_Record]]] = {}
    for record in records:
        phase, process, thread = record.get("ph"), record.get("pid"), record.get("tid")
        if phase == "X":
            found.setdefault(process, {}).setdefault(thread, []).append(record)
        elif phase == "M" and record.get("name") == "process_name":
            names[process] = str(record["args"]["name"])
        elif phase == "M" and record.get("name") == "thread_name":
            names[process, thread] = str(record["args"]["name"])
    processes = []
    for process, threads in found.items():
        lines = [(names.get((process, thread), ""), line) for thread, line in threads.items()]
        processes.append((names.get(process, ""), lines))
    return processes


def _ps(microseconds: Any) -> int:
    return round(float(microseconds) * 1e6)


def _span(record: _Record) -> tuple[int, int]:
    return _ps(record["ts"]), max(_ps(record.get("dur", 0)), 0)


class _Labels(dict[tuple[Any, ...], Label]):
    def of(self, arguments: _Record, kernel: str) -> Label:
        key = (kernel, *map(arguments.get, LABEL_STATS))
        return self.get(key) or self.setdefault(key, Label.of(arguments, kernel))


def _gpu_events(lines: _Lines) -> list[Event]:
    # XProf adds derived lines, which show the same time again.
    stream, labels = Stream(), _Labels()
    for record in (record for name, line in lines if name.startswith("Stream #") for record in line):
        arguments = record.get("args") or {}
        label = labels.of(arguments, str(record.get("name") or UNNAMED))
        if not label.exact and (node := int(arguments.get("cuda_graph_node_id", 0))):
            stream.add_node((*_span(record), label, None), arguments.get("correlation_id"), node)
        else:
            stream.events.append((*_span(record), label, None))
    return stream.finished()


def _tpu_events(lines: _Lines) -> list[Event]:
    runs = (record for name, line in lines if name == "XLA Modules" for record in line)
    core = TpuCore((*_span(record), str(record["name"])) for record in runs)
    for record in (record for name, line in lines if name == "XLA Ops" for record in line):
        arguments = record.get("args") or {}
        start, ps = _span(record)
        device_start = int(arguments.get("device_offset_ps", start))
        device_ps = max(int(arguments.get("device_duration_ps", ps)), 0)
        program = program_id(arguments.get("program_id"))
        core.add(start, device_start, device_ps, tpu_op(record["name"]), program)
    return core.finished()


def _threads(lines: _Lines) -> Iterator[dict[str, list[Event]]]:
    labels = _Labels()
    for _, line in lines:
        thread: dict[str, list[Event]] = {}
        for record in line:
            arguments = record.get("args") or {}
            # The host's side of a GPU launch carries the same labels.
            if arguments.get("hlo_op") and "correlation_id" not in arguments:
                event = (*_span(record), labels.of(arguments, ""), str(arguments.get("run_id", "")) or None)
                thread.setdefault(str(arguments.get("device_ordinal", 0)), []).append(event)
        yield thread
