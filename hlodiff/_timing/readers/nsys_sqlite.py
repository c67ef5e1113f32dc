"""Reads the SQLite export of Nsight Systems.

The export also holds the environment of the traced process, secrets included. So it is opened read-only, only
the tables below can be read at all, and strings are fetched one by one, as kernels and ranges refer to them.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import Budget, File
from hlodiff._timing.events import GRAPH, NOWHERE, WHOLE_GRAPH, Label, Profile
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
_Launches = dict[tuple[int, int], tuple[Label, object]]


def read(file: File) -> Profile:
    if file.data is not None:
        raise HloDiffError(
            f"{file.label}: a SQLite export cannot be read from a pipe or archive. Unpack it first."
        )
    Budget(file.label, None).spend(file.size)  # SQLite reads the file itself
    try:
        uri = f"{Path(file.label).resolve().as_uri()}?mode=ro&immutable=1"
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            return _read(file.label, _Export(connection))
    except (sqlite3.Error, TypeError, ValueError) as error:
        cause = error if isinstance(error, sqlite3.Error) else "a value is missing or of the wrong type"
        advice = "Export it again with `nsys export --type sqlite`, and do not compress it."
        raise HloDiffError(
            f"{file.label}: cannot be read as an Nsight Systems export ({cause}). {advice}"
        ) from None


def _authorize(action: int, table: str | None, *_: object) -> int:
    fine = action == sqlite3.SQLITE_SELECT or (action == sqlite3.SQLITE_READ and table in _ALLOWED)
    return sqlite3.SQLITE_OK if fine else sqlite3.SQLITE_DENY


class _Export:
    def __init__(self, connection: sqlite3.Connection) -> None:
        connection.text_factory = lambda raw: raw.decode("utf-8", "backslashreplace")
        connection.set_authorizer(_authorize)
        self._connection = connection
        self._strings: dict[object, str] = {None: ""}
        self.tables = {
            name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        }

    def rows(self, table: str, columns: str) -> Iterator[Any]:
        """Tables and columns come and go with the release and with what was traced; a missing one is null."""
        if table in self.tables:
            present = {
                entry[0] for entry in self._connection.execute(f"SELECT * FROM {table} LIMIT 0").description
            }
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
    any_process = {correlation: found for (_, correlation), found in launches.items()}
    streams: dict[str, Stream] = {}
    columns = "start end deviceId globalPid correlationId graphNodeId shortName demangledName copyKind"
    graphs = 0
    for kind in _ON_DEVICE:
        for start, end, device, process, launch, node, short, full, copy in export.rows(
            _ACTIVITY + kind, columns
        ):
            found = (
                any_process.get(launch)
                if process is None
                else launches.get((process >> _THREAD_BITS, launch))
            )
            label, run = found or (Label(NOWHERE, "", ""), None)
            if kind == "GRAPH_TRACE":
                label, graphs = Label(label.origin, GRAPH, WHOLE_GRAPH), graphs + 1
            elif kind == "KERNEL":
                label = label._replace(kernel=export.string(full if short is None else short) or "[unnamed]")
            else:
                name = f"memcpy {_COPIES.get(copy, 'other')}" if kind == "MEMCPY" else "memset"
                label = label._replace(kernel=f"[CUDA {name}]")
            event = (int(start) * 1000, max(int(end) - int(start), 0) * 1000, label, run)
            stream = streams.setdefault(f"{(process or 0) >> _THREAD_BITS}/device:GPU:{device}", Stream())
            if node and not label.exact:
                stream.add_node(event, launch, node)
            else:
                stream.events.append(event)
    hidden = (
        f"{source} hides the kernels inside CUDA graphs. Record with `nsys profile --cuda-graph-trace=node`."
    )
    return Profile(
        source, {name: s.finished() for name, s in streams.items()}, notes=(hidden,) if graphs else ()
    )


def _launches(export: _Export) -> _Launches:
    """The label and module run of each launch call: those of the innermost ranges around it on its thread."""
    threads: dict[int, list[tuple[int, bool, int, Any]]] = {}
    for start, end, thread, text, key in export.rows("NVTX_EVENTS", "start end globalTid text textId"):
        if end is not None and (label := range_label(str(text or export.string(key)))):
            threads.setdefault(thread, []).append((start, False, -end, label))
    for start, thread, correlation in export.rows(_ACTIVITY + "RUNTIME", "start globalTid correlationId"):
        if thread in threads:
            threads[thread].append((start, True, 0, correlation))
    launches: _Launches = {}
    for thread, marks in threads.items():
        around: list[tuple[int, Label, object]] = []
        for start, is_call, negative_end, content in sorted(marks, key=lambda mark: mark[:3]):
            while around and around[-1][0] < start + (not is_call):
                around.pop()
            if is_call:
                if around:
                    launches[(thread or 0) >> _THREAD_BITS, content] = around[-1][1:]
            elif not content.op:
                around.append((-negative_end, content, (thread, start)))
            elif around:
                around.append((-negative_end, around[-1][1]._replace(op=content.op), around[-1][2]))
            else:
                around.append((-negative_end, content, None))
    return launches
