"""Reads what `nsys-jax` and `nsys-jax-combine` write: XLA's ranges, projected onto the GPU, in Parquet."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File
from hlodiff._timing.events import GRAPH, PS_PER_NS, WHOLE_GRAPH, Event, Label, Profile
from hlodiff._timing.readers.devices import in_order
from hlodiff._timing.readers.nvtx import nested, range_label

# Nsight's recipe has had two sets of column names. The second has an end in place of a duration.
_COLUMNS = ("Name", "RangeId", "ParentId", "PID", "TID", "Projected Start", "Projected Duration")
_OTHER_COLUMNS = ("Text", "Range ID", "Parent ID", "PID", "TID", "Start", "End")
_MAGIC = b"PAR1"
_LAUNCHER = re.compile(r"XlaLauncher:#global=(\d+)")
_Thread = tuple[int, int]


class _ProjectedRange(NamedTuple):
    label: Label | None  # None for a range that is not XLA's
    parent: int | None
    thread: _Thread
    start: int
    ps: int


def read(*files: File) -> Profile:
    """Each process has a trace, and a table of its threads that tells which device each one drives."""
    traces = [file for file in files if "thread-metadata.parquet" not in file.label.split("/")[-2:]]
    tables = {_process(file): file for file in files if file not in traces}
    if not traces:
        raise HloDiffError(
            f"{files[0].label}: this archive has no nvtx_gpu_proj_trace. Did the job use a GPU?"
        )
    return Profile.of_hosts([_profile(file, tables.get(_process(file)) or tables.get("")) for file in traces])


def _process(file: File) -> str:
    """Where the processes' files differ, the combined archive has a folder in place of the file."""
    return "" if file.name.endswith(".parquet") else file.name


def _profile(trace: File, threads: File | None) -> Profile:
    try:
        launchers = dict(_launchers(threads)) if threads else {}
        ranges = dict(_ranges(trace))
    except (KeyError, TypeError, ValueError, OverflowError):
        problem = "expected the columns of Nsight's nvtx_gpu_proj_trace recipe"
        raise HloDiffError(f"{trace.label}: {problem}. Export the .nsys-rep beside it to SQLite.") from None
    # A module on one device is launched by the caller's own thread, which has no name.
    first = min(launchers.values(), default=0)
    devices: dict[str, list[Event]] = {}
    for thread, event in _innermost(ranges):
        devices.setdefault(f"/device:GPU:{launchers.get(thread, first)}", []).append(event)
    return Profile(trace.label, {device: in_order(events) for device, events in sorted(devices.items())})


def _innermost(ranges: dict[int, _ProjectedRange]) -> Iterator[tuple[_Thread, Event]]:
    """An event for each of XLA's ranges that holds no other."""
    around: dict[int | None, tuple[Label, object] | None] = {}
    nearest: dict[int | None, int | None] = {}  # the range itself if it is XLA's, or the one that holds it
    holders = set()
    for key in sorted(ranges):  # a range is numbered after the one that holds it
        label, parent = ranges[key][:2]
        around[key] = nested(label, key, around.get(parent)) if label else around.get(parent)
        nearest[key] = key if label else nearest.get(parent)
        if label:
            holders.add(nearest.get(parent))
    for key, own in ranges.items():
        if own.label and key not in holders and (found := around[key]):
            label, run = found
            if not label.exact:
                label = Label(label.origin, label.op or GRAPH, WHOLE_GRAPH)
            yield own.thread, (own.start, own.ps, label, run)


def _ranges(file: File) -> Iterator[tuple[int, _ProjectedRange]]:
    table = _table(file)
    has_ends = _COLUMNS[-1] not in table.column_names
    rows = _rows(table, _OTHER_COLUMNS if has_ends else _COLUMNS)
    for text, key, parent, process, thread, start, last in rows:
        if _is_number(key) and _is_number(start):  # a range without work on the GPU has no projection
            ns = max(int(last) - int(start) if has_ends else int(last), 0)
            parent = int(parent) if _is_number(parent) else None
            label, start_ps = range_label(str(text)), int(start) * PS_PER_NS
            yield int(key), _ProjectedRange(label, parent, (process, thread), start_ps, ns * PS_PER_NS)


def _launchers(file: File) -> Iterator[tuple[_Thread, int]]:
    for name, process, thread in _rows(_table(file), ("Name", "PID", "TID")):
        if found := _LAUNCHER.match(str(name)):
            yield (process, thread), int(found[1])


def _is_number(value: Any) -> bool:
    return value is not None and value == value  # pandas writes a missing number as NaN


def _table(file: File) -> Any:
    from arro3.io import read_parquet

    content = file.read()
    try:
        if content.endswith(_MAGIC):
            return read_parquet(io.BytesIO(content)).read_all()
    except (KeyboardInterrupt, MemoryError, SystemExit):
        raise
    except BaseException:  # the library reports some damage as a Rust panic, which is no Exception
        pass
    raise HloDiffError(f"{file.label}: cannot be read as Parquet. It is cut off or damaged; copy it again.")


def _rows(table: Any, columns: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
    if missing := set(columns) - set(table.column_names):
        raise KeyError(missing)
    return zip(*(table[column].to_pylist() for column in columns))
