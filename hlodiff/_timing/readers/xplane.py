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
from hlodiff._timing.events import LABEL_STATS, Event, Label, Origin, Profile, program_id
from hlodiff._timing.readers.columns import Columns, batches
from hlodiff._timing.readers.devices import Stream, TpuCore, tpu_op, with_host
from hlodiff._timing.readers.schema import message, text
from hlodiff._wording import clipped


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
        device = plane.name if plane.name not in devices else f"{len(devices)}{plane.name}"
        if plane.name.startswith("/device:GPU:"):
            devices[device] = _gpu_events(plane)
        elif plane.name.startswith("/device:TPU:"):
            devices[device] = _tpu_events(plane)
        elif plane.name == "/host:metadata":
            protos.update(_protos(plane))
    threads = (thread for plane in planes if plane.name.startswith("/host:CPU") for thread in _threads(plane))
    remarks = dict.fromkeys(clipped(text(remark), 200) for remark in (*space.errors, *space.warnings))
    notes = [f"{file.label} may be cut off or incomplete. The profiler says: {remark}" for remark in remarks]
    return Profile(file.label, with_host(devices, threads), protos=protos, notes=tuple(notes[:3]))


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
            for field, value in stat.ListFields():
                if field.name == "ref":
                    values[self._stat_names.get(stat.type, "")] = self._stat_names.get(value, "")
                elif field.name != "type":
                    values[self._stat_names.get(stat.type, "")] = (
                        text(value) if field.name == "text" else value
                    )
        return values

    def labels(self, columns: Columns, wanted: set[int], on_gpu: bool) -> list[Label]:
        """Only the first event with each type and label is decoded."""
        keys = list(zip(columns.types, columns.stats(wanted)))
        for key, raw in dict(zip(keys, columns.raw)).items():
            if key not in self._labels:
                kind = self.types.get(key[0]) or message("EventType")()
                stats = self.decoded((*kind.stats, *message("Events").FromString(raw).stats))
                self._labels[key] = Label.of(stats, (text(kind.name) or "[unnamed]") if on_gpu else "")
        return list(map(self._labels.__getitem__, keys))


def _number(raw: bytes) -> int:
    stat = message("Stat").FromString(raw)
    return max(int(stat.unsigned or stat.signed or stat.real or stat.text or 0), 0)


def _gpu_events(plane: _Plane) -> list[Event]:
    wanted, node_ids, launch_ids = (
        plane.ids(*LABEL_STATS),
        plane.ids("cuda_graph_node_id"),
        plane.ids("correlation_id"),
    )
    stream, node_number = Stream(), cache(_number)
    for columns in chain.from_iterable(plane.lines("Stream #.*")):
        events = zip(columns.starts, columns.durations, plane.labels(columns, wanted, True), repeat(None))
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
    ops = {
        key: (
            text(kind.display_name) or tpu_op(names[key]),
            program_id(plane.decoded(kind.stats).get("program_id")),
        )
        for key, kind in plane.types.items()
    }
    exact = plane.ids("device_offset_ps"), plane.ids("device_duration_ps")  # by the device's own clock
    for columns in chain.from_iterable(plane.lines("XLA Ops")):
        timed = zip(columns.types, columns.starts, columns.durations, *map(columns.stats, exact))
        for key, start, ps, offset, duration in timed:
            device_start = _number(offset) if offset else start
            core.add(start, device_start, _number(duration) if duration else ps, *ops.get(key, ("", "")))
    return core.finished()


def _threads(plane: _Plane) -> Iterator[dict[str, list[Event]]]:
    wanted, ordinal = plane.ids(*LABEL_STATS), cache(_number)
    others = plane.ids("run_id"), plane.ids("device_ordinal"), plane.ids("correlation_id")
    for line in plane.lines(".*") if plane.ids("hlo_op") else ():
        thread: defaultdict[bytes, list[Event]] = defaultdict(list)
        for columns in line:
            labels = plane.labels(columns, wanted, False)
            for start, ps, label, run, device, launch in zip(
                columns.starts, columns.durations, labels, *map(columns.stats, others)
            ):
                if label.op and not launch:  # the host's side of a GPU launch carries the same labels
                    thread[device].append((start, ps, label, run or None))
        yield {str(ordinal(device)): events for device, events in thread.items()}


def _protos(plane: _Plane) -> Iterator[tuple[Origin, bytes]]:
    for kind in plane.types.values():
        proto = plane.decoded(kind.stats).get("Hlo Proto")
        if isinstance(proto, bytes) and (module := message("Hlo").FromString(proto).module):
            yield Origin.of(text(kind.name)), module
