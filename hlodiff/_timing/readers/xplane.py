"""Reads `*.xplane.pb`, the profiler's own format."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, repeat
from typing import Any

from google.protobuf.message import DecodeError

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File
from hlodiff._timing.events import LABEL_STATS, UNNAMED, Event, Label, Origin, Profile, program_id
from hlodiff._timing.readers.columns import Columns, batches
from hlodiff._timing.readers.devices import Stream, TpuCore, tpu_op, unused_name, with_host
from hlodiff._timing.readers.schema import message, text
from hlodiff._wording import clipped

_MOST_REMARKS = 3


def read(file: File) -> Profile:
    try:
        return _read(file)
    except (DecodeError, ValueError, OverflowError):
        advice = "It is cut off, damaged or of another kind. Copy or record it again."
        raise HloDiffError(f"{file.label}: cannot be read as an xplane trace. {advice}") from None


def _read(file: File) -> Profile:
    space = message("Space").FromString(file.read())
    planes = [_Plane(raw) for raw in space.planes]
    if not any(plane.name for plane in planes):
        raise DecodeError
    devices: dict[str, list[Event]] = {}
    protos: dict[Origin, bytes] = {}
    for plane in planes:
        device = unused_name(plane.name, devices)
        if plane.name.startswith("/device:GPU:"):
            devices[device] = _gpu_events(plane)
        elif plane.name.startswith("/device:TPU:"):
            devices[device] = _tpu_events(plane)
        elif plane.name == "/host:metadata":
            protos.update(_protos(plane))
    threads = (thread for plane in planes if plane.name.startswith("/host:CPU") for thread in _threads(plane))
    remarks = dict.fromkeys(clipped(text(remark), 200) for remark in (*space.errors, *space.warnings))
    notes = [f"{file.label} may be cut off or incomplete. The profiler says: {remark}" for remark in remarks]
    return Profile(file.label, with_host(devices, threads), protos=protos, notes=tuple(notes[:_MOST_REMARKS]))


class _Plane:
    def __init__(self, raw: bytes) -> None:
        self._plane = message("Plane").FromString(raw)
        self.name = text(self._plane.name)
        self.types = {entry.key: entry.value for entry in self._plane.event_types}
        self._stat_names = {entry.key: text(entry.value.name) for entry in self._plane.stat_types}
        self._labels: dict[tuple[int, bytes], Label] = {}

    def lines(self, name: str) -> Iterator[Iterator[Columns]]:
        """The lines whose whole name fits this pattern."""
        for line in map(message("Line").FromString, self._plane.lines):
            if re.fullmatch(name, text(line.name), re.DOTALL):
                yield batches(line)

    def ids(self, *names: str) -> set[int]:
        return {key for key, name in self._stat_names.items() if name in names}

    def decoded(self, stats: Iterable[bytes]) -> dict[str, Any]:
        values = {}
        for stat in map(message("Stat").FromString, stats):
            name = self._stat_names.get(stat.type, "")
            for field, value in stat.ListFields():
                if field.name == "ref":  # the value is the name of another stat
                    values[name] = self._stat_names.get(value, "")
                elif field.name == "text":
                    values[name] = text(value)
                elif field.name != "type":
                    values[name] = value
        return values

    def labels(self, columns: Columns, wanted: set[int], on_gpu: bool) -> list[Label]:
        """Only the first event with each type and label is decoded."""
        keys = list(zip(columns.types, columns.stats(wanted)))
        for key, raw in dict(zip(keys, columns.raw)).items():
            if key not in self._labels:
                kind = self.types.get(key[0]) or message("EventType")()
                stats = self.decoded((*kind.stats, *message("Events").FromString(raw).stats))
                kernel = text(kind.name) or UNNAMED
                self._labels[key] = Label.of(stats, kernel if on_gpu else "")
        return list(map(self._labels.__getitem__, keys))


def _number(raw: bytes) -> int:
    stat = message("Stat").FromString(raw)
    return max(int(stat.unsigned or stat.signed or stat.real or stat.text or 0), 0)


def _gpu_events(plane: _Plane) -> list[Event]:
    label_ids = plane.ids(*LABEL_STATS)
    node_ids, launch_ids = plane.ids("cuda_graph_node_id"), plane.ids("correlation_id")
    stream, node_number = Stream(), cache(_number)
    for columns in chain.from_iterable(plane.lines("Stream #.*")):
        labels = plane.labels(columns, label_ids, on_gpu=True)
        events = zip(columns.starts, columns.durations, labels, repeat(None))
        nodes = columns.stats(node_ids)
        if not any(nodes):
            stream.events += events
            continue
        for event, node, launch in zip(events, map(node_number, nodes), columns.stats(launch_ids)):
            if node and not event[2].exact:
                stream.add_node(event, launch, node)
            else:
                stream.events.append(event)
    return stream.finished()


def _tpu_events(plane: _Plane) -> list[Event]:
    names = {key: text(kind.name) for key, kind in plane.types.items()}
    core = TpuCore(
        (start, ps, names.get(key, ""))
        for columns in chain.from_iterable(plane.lines("XLA Modules"))
        for start, ps, key in zip(columns.starts, columns.durations, columns.types)
    )
    ops = {}
    for key, kind in plane.types.items():
        op = text(kind.display_name) or tpu_op(names[key])
        ops[key] = op, program_id(plane.decoded(kind.stats).get("program_id"))
    # By the device's own clock. The event's duration can be 13% off.
    offset_ids, duration_ids = plane.ids("device_offset_ps"), plane.ids("device_duration_ps")
    for columns in chain.from_iterable(plane.lines("XLA Ops")):
        offsets, durations = columns.stats(offset_ids), columns.stats(duration_ids)
        events = zip(columns.types, columns.starts, columns.durations, offsets, durations)
        for key, start, ps, offset, duration in events:
            device_start = _number(offset) if offset else start
            device_ps = _number(duration) if duration else ps
            core.add(start, device_start, device_ps, *ops.get(key, ("", "")))
    return core.finished()


def _threads(plane: _Plane) -> Iterator[dict[str, list[Event]]]:
    if not plane.ids("hlo_op"):
        return
    label_ids = plane.ids(*LABEL_STATS)
    other_ids = plane.ids("run_id"), plane.ids("device_ordinal"), plane.ids("correlation_id")
    for line in plane.lines(".*"):
        thread: defaultdict[bytes, list[Event]] = defaultdict(list)
        for columns in line:
            labels = plane.labels(columns, label_ids, on_gpu=False)
            runs, devices, launches = map(columns.stats, other_ids)
            events = zip(columns.starts, columns.durations, labels, runs, devices, launches)
            for start, ps, label, run, device, launch in events:
                if label.op and not launch:  # the host's side of a GPU launch carries the same labels
                    thread[device].append((start, ps, label, run or None))
        yield {str(_number(device)): own for device, own in thread.items()}


def _protos(plane: _Plane) -> Iterator[tuple[Origin, bytes]]:
    for kind in plane.types.values():
        proto = plane.decoded(kind.stats).get("Hlo Proto")
        if isinstance(proto, bytes) and (module := message("Hlo").FromString(proto).module):
            yield Origin.of(text(kind.name)), module
