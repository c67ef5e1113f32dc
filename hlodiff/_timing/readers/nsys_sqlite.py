"""Reads the SQLite export of Nsight Systems.

The export also holds the environment of the traced process, secrets included. So it is opened read-only, only
the tables below can be read at all, and strings are fetched one by one, as kernels and ranges refer to them.
"""

from __future__ import annotations

import sqlite3
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File, UnpackedBytes
from hlodiff._timing.events import GRAPH, NOWHERE, PS_PER_NS, UNNAMED, WHOLE_GRAPH, Label, Profile
from hlodiff._timing.formats import uncompressed_name
from hlodiff._timing.readers.devices import GpuEvents, gpu_name
from hlodiff._timing.readers.nvtx import nested, range_label

_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
_ON_DEVICE = ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE")
_ALLOWED = {
    *(_ACTIVITY + kind for kind in (*_ON_DEVICE, "RUNTIME")),
    "CUDA_GRAPH_NODE_EVENTS",
    "NVTX_EVENTS",
    "StringIds",
    "TARGET_INFO_GPU",
    "sqlite_master",
}
_COPIES = {1: "Host-to-Device", 2: "Device-to-Host", 8: "Device-to-Device", 10: "Peer-to-Peer"}
_THREAD_BITS = 24  # the rest of a global thread id names the process
_ACTIVITY_COLUMNS = "start end deviceId globalPid correlationId graphNodeId shortName demangledName copyKind"


class _NvtxRange(NamedTuple):
    start: int
    end: int
    label: Label
    run: object = None  # the same for all that lies in one range of a module


_NO_RANGE = _NvtxRange(0, 0, Label(NOWHERE, "", ""))


def read(file: File) -> Profile:
    try:
        with closing(_connect(file)) as connection:
            return _read(file.label, _Export(connection))
    except (sqlite3.Error, TypeError, ValueError) as error:
        cause = error if isinstance(error, sqlite3.Error) else "a value is missing or of the wrong type"
        advice = "Export it again with `nsys export --type sqlite`."
        problem = f"cannot be read as an Nsight Systems export ({cause})"
        raise HloDiffError(f"{file.label}: {problem}. {advice}") from None


def _connect(file: File) -> sqlite3.Connection:
    if file.data is None and uncompressed_name(file) == file.name:
        UnpackedBytes(file.label, None).count_bytes(file.size)  # SQLite reads the file itself
        return sqlite3.connect(f"{Path(file.label).resolve().as_uri()}?mode=ro&immutable=1", uri=True)
    if sys.version_info >= (3, 11):  # in memory, so that no copy of its secrets is left on disk
        content, connection = file.read(), sqlite3.connect(":memory:")
        connection.deserialize(content)
        return connection
    raise HloDiffError(f"{file.label}: Python 3.10 cannot read a packed SQLite export. Unpack it first.")


def _authorize(action: int, table: str | None, *_: object) -> int:
    fine = action == sqlite3.SQLITE_SELECT or (action == sqlite3.SQLITE_READ and table in _ALLOWED)
    return sqlite3.SQLITE_OK if fine else sqlite3.SQLITE_DENY


class _Export:
    def __init__(self, connection: sqlite3.Connection) -> None:
        connection.text_factory = lambda raw: raw.decode("utf-8", "backslashreplace")
        connection.set_authorizer(_authorize)
        self._connection = connection
        self._strings: dict[object, str] = {None: ""}
        names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self.tables = {name for (name,) in names}

    def rows(self, table: str, columns: str) -> Iterator[Any]:
        """Tables and columns come and go with the release and with what was traced; a missing one is null."""
        if table in self.tables:
            header = self._connection.execute(f"SELECT * FROM {table} LIMIT 0").description
            present = {column[0] for column in header}
            wanted = ", ".join(f'"{name}"' if name in present else "NULL" for name in columns.split())
            yield from self._connection.execute(f"SELECT {wanted} FROM {table}")

    def string(self, key: object) -> str:
        if key not in self._strings:
            row = self._connection.execute("SELECT value FROM StringIds WHERE id = ?", (key,)).fetchone()
            self._strings[key] = str(row[0]) if row else ""
        return self._strings[key]


def _read(source: str, export: _Export) -> Profile:
    if not any(name.startswith((_ACTIVITY, "NVTX_", "StringIds")) for name in export.tables):
        raise sqlite3.DatabaseError("it has none of the tables")
    ranges = _ranges(export)
    launches, nodes = _launches(export, ranges), _graph_nodes(export, ranges)
    of_any_process = {correlation: around for (_, correlation), around in launches.items()}
    streams: defaultdict[tuple[int, int], GpuEvents] = defaultdict(GpuEvents)
    for kind in _ON_DEVICE:
        for row in export.rows(_ACTIVITY + kind, _ACTIVITY_COLUMNS):
            start, end, device, process, launch, node, short_name, full_name, copy = row
            if process is None:
                around = of_any_process.get(launch, _NO_RANGE)
            else:
                around = launches.get((_process_of(process), launch), _NO_RANGE)
            if node and (op := nodes.get((_process_of(process), node))):
                around = around._replace(label=around.label._replace(op=op))
            if kind == "GRAPH_TRACE":
                label = Label(around.label.origin, GRAPH, WHOLE_GRAPH)
            elif kind == "KERNEL":
                name = export.string(full_name if short_name is None else short_name)
                label = around.label._replace(kernel=name or UNNAMED)
            else:
                name = f"memcpy {_COPIES.get(copy, 'other')}" if kind == "MEMCPY" else "memset"
                label = around.label._replace(kernel=f"[CUDA {name}]")
            event = (int(start) * PS_PER_NS, max(int(end) - int(start), 0) * PS_PER_NS, label, around.run)
            stream = streams[_process_of(process), device]
            if node:
                stream.add_node(event, launch, node)
            else:
                stream.events.append(event)
    timeline = {gpu_name(*key, streams): stream.finished() for key, stream in streams.items()}
    chips = [name for (name,) in export.rows("TARGET_INFO_GPU", "name") if name]
    return Profile(source, timeline, chip=str(chips[0]) if len(set(chips)) == 1 else "")


def _process_of(global_id: int | None) -> int:
    return (global_id or 0) >> _THREAD_BITS


def _ranges(export: _Export) -> dict[int, list[_NvtxRange]]:
    """XLA's ranges, by thread."""
    ranges: dict[int, list[_NvtxRange]] = {}
    for start, end, thread, text, key in export.rows("NVTX_EVENTS", "start end globalTid text textId"):
        if end is not None and (label := range_label(str(text or export.string(key)))):
            ranges.setdefault(thread, []).append(_NvtxRange(start, end, label))
    return ranges


def _launches(export: _Export, ranges: dict[int, list[_NvtxRange]]) -> dict[tuple[int, int], _NvtxRange]:
    """The innermost range around each launch call, by process and correlation id."""
    return _around(export.rows(_ACTIVITY + "RUNTIME", "start globalTid correlationId"), ranges)


def _graph_nodes(export: _Export, ranges: dict[int, list[_NvtxRange]]) -> dict[tuple[int, int], str]:
    """The instruction of each node of a CUDA graph, by process and node id.

    A node is made inside its instruction's range. What is launched is a clone, perhaps of a clone.
    """
    rows = sorted(
        export.rows("CUDA_GRAPH_NODE_EVENTS", "start globalTid graphNodeId originalGraphNodeId"),
        key=itemgetter(0),
    )
    first = {(_process_of(row[1]), row[2]): row for row in reversed(rows)}
    made_in = _around((row[:3] for row in first.values()), ranges)
    ops = {node: around.label.op for node, around in made_in.items() if around.label.exact}
    for _, thread, node, original in rows:  # an original is older than its clone
        if op := ops.get((_process_of(thread), original)):
            ops[_process_of(thread), node] = op
    return ops


def _around(
    calls: Iterable[tuple[int, int, int]], ranges: dict[int, list[_NvtxRange]]
) -> dict[tuple[int, int], _NvtxRange]:
    """For calls given as start, thread and id: the innermost range around each, by process and id."""
    by_thread: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for start, thread, key in calls:
        if thread in ranges:
            by_thread[thread].append((start, key))
    return {
        (_process_of(thread), key): around
        for thread, own in by_thread.items()
        for key, around in _enclosed(own, ranges[thread], thread)
    }


def _enclosed(
    calls: list[tuple[int, int]], ranges: list[_NvtxRange], thread: int
) -> Iterator[tuple[int, _NvtxRange]]:
    """Walks one thread in time."""
    waiting = deque(sorted(ranges, key=lambda each: (each.start, -each.end)))
    around: list[_NvtxRange] = []
    for start, key in sorted(calls, key=itemgetter(0)):
        while waiting and waiting[0].start <= start:
            opened = waiting.popleft()
            while around and around[-1].end <= opened.start:
                around.pop()
            outer = (around[-1].label, around[-1].run) if around else None
            around.append(
                _NvtxRange(opened.start, opened.end, *nested(opened.label, (thread, opened.start), outer))
            )
        while around and around[-1].end < start:
            around.pop()
        if around:
            yield key, around[-1]
