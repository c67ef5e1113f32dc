"""Reads `*.trace.json(.gz)` and `perfetto_trace.json(.gz)`, the exports for trace viewers."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterator
from typing import Any

import orjson

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File
from hlodiff._timing.events import LABEL_STATS, Event, Label, Profile, program_id
from hlodiff._timing.readers.devices import Stream, TpuCore, tpu_op, with_host

_CAP_VARIABLE = "TF_PROFILER_TRACE_VIEWER_MAX_EVENTS"
_CAPS = ("1000000", "5000000")
_Record = dict[str, Any]
_Lines = list[tuple[str, list[_Record]]]


def read(file: File) -> Profile:
    try:
        document = orjson.loads(file.read().removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        where = f"{file.label}:{error.lineno}:{error.colno}"
        raise HloDiffError(
            f"{where}: the JSON is cut off or damaged. Use the .xplane.pb beside it."
        ) from None
    try:
        return _read(file.label, document["traceEvents"] if isinstance(document, dict) else document)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        problem = "expected a `traceEvents` list of events with numbers for `ts` and `dur`"
        raise HloDiffError(f"{file.label}: {problem}. Use a trace that jax.profiler wrote.") from None


def _read(source: str, records: list[_Record]) -> Profile:
    processes = _processes(records)
    devices: dict[str, list[Event]] = {}
    hosts: _Lines = []
    for name, lines in processes:
        device = name if name not in devices else f"{len(devices)}{name}"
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
        elif phase == "M" and record.get("name") in ("process_name", "thread_name"):
            names[process if record["name"] == "process_name" else (process, thread)] = str(
                record["args"]["name"]
            )
    return [
        (
            names.get(process, ""),
            [(names.get((process, thread), ""), line) for thread, line in threads.items()],
        )
        for process, threads in found.items()
    ]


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
        label = labels.of(arguments, str(record.get("name") or "[unnamed]"))
        if not label.exact and (node := int(arguments.get("cuda_graph_node_id", 0))):
            stream.add_node((*_span(record), label, None), arguments.get("correlation_id"), node)
        else:
            stream.events.append((*_span(record), label, None))
    return stream.finished()


def _tpu_events(lines: _Lines) -> list[Event]:
    core = TpuCore((*_span(r), str(r["name"])) for name, line in lines if name == "XLA Modules" for r in line)
    for record in (record for name, line in lines if name == "XLA Ops" for record in line):
        arguments, (start, ps) = record.get("args") or {}, _span(record)
        device_start, ps = (
            int(arguments.get("device_offset_ps", start)),
            int(arguments.get("device_duration_ps", ps)),
        )
        core.add(
            start, device_start, max(ps, 0), tpu_op(record["name"]), program_id(arguments.get("program_id"))
        )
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
