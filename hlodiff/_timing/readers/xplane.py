"""Reads `*.xplane.pb`, the profiler's own format."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, compress, count, repeat
from typing import Any

from google.protobuf.message import DecodeError

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File
from hlodiff._timing.events import LABEL_STATS, Event, Label, Profile, ProgramId, Total, add_total, program_id
from hlodiff._timing.readers.columns import EventColumns, batches
from hlodiff._timing.readers.devices import DeviceEvents, GpuEvents, TpuEvents, gpu_label, tpu_op
from hlodiff._timing.readers.host import HostEvents, phase_of
from hlodiff._timing.readers.schema import message, text
from hlodiff._wording import clipped

# The profiler can repeat a long warning for each device.
_MOST_REMARKS = 3
_LONGEST_REMARK = 200  # characters
_AMD_CHIPS: dict[object, str] = {(9, 4): "MI300", (9, 5): "MI355"}  # by gfx version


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
    devices, host = DeviceEvents(), HostEvents()
    protos: dict[ProgramId, bytes] = {}
    for plane in planes:
        if plane.name.startswith("/device:GPU:"):
            devices.add_gpu(plane.name, _gpu_events(plane, devices.summary))
        elif plane.name.startswith("/device:TPU:"):
            devices.add_tpu(plane.name, _tpu_events(plane, devices.summary))
        elif plane.name == "/host:metadata":
            protos.update(_protos(plane))
    if not devices.ran_a_module:
        for plane in planes:
            if plane.name.startswith("/host:CPU"):
                _add_threads(host, plane)
    remarks = dict.fromkeys(
        clipped(text(remark), _LONGEST_REMARK) for remark in (*space.errors, *space.warnings)
    )
    notes = [f"{file.label} may be cut off or incomplete. The profiler says: {remark}" for remark in remarks]
    chip = next(filter(None, (plane.chip for plane in planes if plane.name.startswith("/device:"))), "")
    return replace(
        host.profile(file.label, devices), protos=protos, notes=tuple(notes[:_MOST_REMARKS]), chip=chip
    )


class _Plane:
    def __init__(self, raw: bytes) -> None:
        self._plane = message("Plane").FromString(raw)
        self.name = text(self._plane.name)
        self.types = {entry.key: entry.value for entry in self._plane.event_types}
        self._stat_names = {entry.key: text(entry.value.name) for entry in self._plane.stat_types}
        self._labels: dict[tuple[int, bytes], Label] = {}

    def lines(self, name: str) -> Iterator[Iterator[EventColumns]]:
        """The lines whose whole name fits this pattern."""
        for line in map(message("Line").FromString, self._plane.lines):
            if re.fullmatch(name, text(line.name), re.DOTALL):
                yield batches(line)

    @property
    def chip(self) -> str:
        stats = self.decoded(self._plane.stats)
        name = stats.get("gpu_device_name") or stats.get("device_type_string")
        if not name and stats.get("device_vendor") == "AMD":  # which gives only its architecture
            name = _AMD_CHIPS.get((stats.get("compute_cap_major"), stats.get("compute_cap_minor")))
        return str(name or "")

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

    def labels(self, columns: EventColumns, wanted: set[int], on_gpu: bool) -> list[Label]:
        """Only the first event with each type and label is decoded."""
        keys = list(zip(columns.types, columns.stats(wanted)))
        for key, raw in dict(zip(keys, columns.raw)).items():
            if key not in self._labels:
                kind = self.types.get(key[0]) or message("EventType")()
                stats = self.decoded((*kind.stats, *message("Events").FromString(raw).stats))
                label = Label.of(stats, "")
                self._labels[key] = gpu_label(label, text(kind.name)) if on_gpu else label
        return list(map(self._labels.__getitem__, keys))


def _number(raw: bytes) -> int:
    stat = message("Stat").FromString(raw)
    return max(int(stat.unsigned or stat.signed or stat.real or stat.text or 0), 0)


def _gpu_events(plane: _Plane, summary: dict[Label, Total]) -> GpuEvents:
    label_ids = plane.ids(*LABEL_STATS)
    node_ids, launch_ids = plane.ids("cuda_graph_node_id"), plane.ids("correlation_id")
    gpu, node_number = GpuEvents(), cache(_number)
    for columns in chain.from_iterable(plane.lines("Stream #.*")):
        labels = plane.labels(columns, label_ids, on_gpu=True)
        if columns.occurrences:
            _add_up(summary, labels, columns.occurrences, columns.durations)
            continue
        events = zip(columns.starts, columns.durations, labels, repeat(None))
        nodes = columns.stats(node_ids)
        if not any(nodes):
            gpu.events += events
            continue
        for event, node, launch in zip(events, map(node_number, nodes), columns.stats(launch_ids)):
            if node and not event[2].exact:
                gpu.add_node(event, launch, node)
            else:
                gpu.events.append(event)
    return gpu


def _add_up(summary: dict[Label, Total], labels: Iterable[Label], counts: list[int], ps: list[int]) -> None:
    for label, events, total in zip(labels, counts, ps):
        add_total(summary, label, events or 1, total)


def _tpu_events(plane: _Plane, summary: dict[Label, Total]) -> TpuEvents:
    names = {key: text(kind.name) for key, kind in plane.types.items()}
    tpu = TpuEvents(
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
        if columns.occurrences:
            labels = (tpu.label(*ops.get(key, ("", ""))) for key in columns.types)
            _add_up(summary, labels, columns.occurrences, columns.durations)
            continue
        offsets, durations = columns.stats(offset_ids), columns.stats(duration_ids)
        events = zip(columns.types, columns.starts, columns.durations, offsets, durations)
        for key, start, ps, offset, duration in events:
            device_start = _number(offset) if offset else start
            device_ps = _number(duration) if duration else ps
            tpu.add(start, device_start, device_ps, *ops.get(key, ("", "")))
    return tpu


def _add_threads(host: HostEvents, plane: _Plane) -> None:
    phases = {key: phase for key, kind in plane.types.items() if (phase := phase_of(text(kind.name)))}
    has_ops = bool(plane.ids("hlo_op"))
    label_ids = plane.ids(*LABEL_STATS)
    other_ids = plane.ids("run_id"), plane.ids("device_ordinal"), plane.ids("correlation_id")
    for line in plane.lines(".*"):
        thread: defaultdict[bytes, list[Event]] = defaultdict(list)
        for columns in line:
            for at in compress(count(), map(phases.__contains__, columns.types)):
                host.add_phase(phases[columns.types[at]], columns.starts[at], columns.durations[at])
            if not has_ops:
                continue
            labels = plane.labels(columns, label_ids, on_gpu=False)
            runs, devices, launches = map(columns.stats, other_ids)
            events = zip(columns.starts, columns.durations, labels, runs, devices, launches)
            for start, ps, label, run, device, launch in events:
                if label.op and not launch:  # the host's side of a GPU launch carries the same labels
                    thread[device].append((start, ps, label, run or None))
        host.add_thread({str(_number(device)): own for device, own in thread.items()})


def _protos(plane: _Plane) -> Iterator[tuple[ProgramId, bytes]]:
    for kind in plane.types.values():
        proto = plane.decoded(kind.stats).get("Hlo Proto")
        if isinstance(proto, bytes) and (module := message("Hlo").FromString(proto).module):
            yield ProgramId.of(text(kind.name)), module
