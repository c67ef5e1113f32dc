"""Reads the SQLite export of Nsight Systems.

The export also holds the environment of the traced process, secrets included. So it is opened read-only, only
the tables below can be read at all, and strings are fetched one by one, as kernels and ranges refer to them.
"""

from __future__ import annotations

import sqlite3
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import Budget, File
from hlodiff._timing.events import GRAPH, NOWHERE, PS_PER_NS, UNNAMED, WHOLE_GRAPH, Label, Profile
from hlodiff._timing.readers.devices import Stream
from hlodiff._timing.readers.nvtx import range_label

_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
_ON_DEVICE = ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE")
_ALLOWED = {
    *(_ACTIVITY + kind for kind in (*_ON_DEVICE, "RUNTIME")),
    "NVTX_EVENTS",
    "StringIds",
    "sqlite_master",
}
_COPIES = {1: "Host-to-Device", 2: "Device-to-Host", 8: "Device-to-Device", 10: "Peer-to-Peer"}
_THREAD_BITS = 24  # the rest of a global thread id names the process
_ACTIVITY_COLUMNS = "start end deviceId globalPid correlationId graphNodeId shortName demangledName copyKind"


class _Range(NamedTuple):
    start: int
    end: int
    label: Label
    run: object = None  # the same for all that lies in one range of a module


_NO_RANGE = _Range(0, 0, Label(NOWHERE, "", ""))


def read(file: File) -> Profile:
    if file.data is not None:
        problem = "a SQLite export cannot be read from a pipe or archive"
        raise HloDiffError(f"{file.label}: {problem}. Unpack it first.")
    Budget(file.label, None).spend(file.size)  # SQLite reads the file itself
    try:
        uri = f"{Path(file.label).resolve().as_uri()}?mode=ro&immutable=1"
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            return _read(file.label, _Export(connection))
    except (sqlite3.Error, TypeError, ValueError) as error:
        cause = error if isinstance(error, sqlite3.Error) else "a value is missing or of the wrong type"
        advice = "Export it again with `nsys export --type sqlite`, and do not compress it."
        problem = f"cannot be read as an Nsight Systems export ({cause})"
        raise HloDiffError(f"{file.label}: {problem}. {advice}") from None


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
    launches = _launches(export)
    of_any_process = {correlation: around for (_, correlation), around in launches.items()}
    streams: defaultdict[str, Stream] = defaultdict(Stream)
    hides_kernels = False
    for kind in _ON_DEVICE:
        for row in export.rows(_ACTIVITY + kind, _ACTIVITY_COLUMNS):
            start, end, device, process, launch, node, short_name, full_name, copy = row
            if process is None:
                around = of_any_process.get(launch, _NO_RANGE)
            else:
                around = launches.get((_process_of(process), launch), _NO_RANGE)
            if kind == "GRAPH_TRACE":
                label = Label(around.label.origin, GRAPH, WHOLE_GRAPH)
                hides_kernels = True
            elif kind == "KERNEL":
                name = export.string(full_name if short_name is None else short_name)
                label = around.label._replace(kernel=name or UNNAMED)
            else:
                name = f"memcpy {_COPIES.get(copy, 'other')}" if kind == "MEMCPY" else "memset"
                label = around.label._replace(kernel=f"[CUDA {name}]")
            event = (int(start) * PS_PER_NS, max(int(end) - int(start), 0) * PS_PER_NS, label, around.run)
            stream = streams[f"{_process_of(process)}/device:GPU:{device}"]
            if node and not label.exact:
                stream.add_node(event, launch, node)
            else:
                stream.events.append(event)
    advice = "Record with `nsys profile --cuda-graph-trace=node`."
    notes = (f"{source} hides the kernels inside CUDA graphs. {advice}",) if hides_kernels else ()
    return Profile(source, {name: stream.finished() for name, stream in streams.items()}, notes=notes)


def _process_of(global_id: int | None) -> int:
    return (global_id or 0) >> _THREAD_BITS


def _launches(export: _Export) -> dict[tuple[int, int], _Range]:
    """The innermost of XLA's ranges around each launch call, by process and correlation id."""
    ranges: defaultdict[int, list[_Range]] = defaultdict(list)
    for start, end, thread, text, key in export.rows("NVTX_EVENTS", "start end globalTid text textId"):
        if end is not None and (label := range_label(str(text or export.string(key)))):
            ranges[thread].append(_Range(start, end, label))
    calls: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for start, thread, correlation in export.rows(_ACTIVITY + "RUNTIME", "start globalTid correlationId"):
        if thread in ranges:
            calls[thread].append((start, correlation))
    return {
        (_process_of(thread), correlation): around
        for thread, own in calls.items()
        for correlation, around in _enclosed(own, ranges[thread], thread)
    }


def _enclosed(
    calls: list[tuple[int, int]], ranges: list[_Range], thread: int
) -> Iterator[tuple[int, _Range]]:
    """Walks one thread in time. The range of an instruction takes its module and run from the one outside."""
    waiting = deque(sorted(ranges, key=lambda each: (each.start, -each.end)))
    around: list[_Range] = []
    for start, correlation in sorted(calls, key=itemgetter(0)):
        while waiting and waiting[0].start <= start:
            opened = waiting.popleft()
            while around and around[-1].end <= opened.start:
                around.pop()
            label, run = opened.label, opened.run
            if not label.op:
                run = (thread, opened.start)
            elif around:
                label, run = around[-1].label._replace(op=label.op), around[-1].run
            around.append(_Range(opened.start, opened.end, label, run))
        while around and around[-1].end < start:
            around.pop()
        if around:
            yield correlation, around[-1]
