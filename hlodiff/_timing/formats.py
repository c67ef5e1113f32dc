"""Tells the format of a trace from its name and its first bytes, without importing any reader."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from hlodiff._inputs.files import File, files_in

HEAD_BYTES = 8192  # holds a CSV header, also after the progress lines of `nsys stats`
NSYS_JAX_TRACE = "nvtx_gpu_proj_trace/trace.parquet"
_DEEPEST_FOLDER = 6  # jax.profiler writes to plugins/profile/RUN/, which users wrap in a few folders more
_HLO_HEADER_BYTES = 200  # `HloModule` comes first, or after a short comment
_COMPRESSED = r"\.(gz|xz|bz2)$"


class Format(NamedTuple):
    reader: str  # the module in `readers`
    ending: str  # patterns: how its files are named, and how they begin
    start: bytes
    name_suffices: bool = False  # other programs write .csv and .sqlite files too
    is_text: bool = False


XPLANE = Format(
    reader="xplane",
    ending=r"xplane(\.pb)?",
    # The first plane's tag and length, perhaps its id, and then its name.
    start=rb"\n[\x80-\xff]{0,5}[\x00-\x7f](\x08[\x80-\xff]{0,9}[\x00-\x7f])?\x12.(/host:|/device:|Task Env)",
    name_suffices=True,
)
NSYS_SQLITE = Format(reader="nsys_sqlite", ending=r"\.sqlite3?", start=rb"SQLite format 3\x00")
TRACE_JSON = Format(
    reader="trace_json",
    ending=r"trace\.json",
    start=rb'\s*(\{.*"traceEvents"|\[\s*\{.*"ph")',
    is_text=True,
    name_suffices=True,
)
NSYS_CSV = Format(
    reader="nsys_csv",
    ending=r"\.[ct]sv",
    # A header with a time column and a name column.
    start=rb'(?!.*HloModule).*?(Total (Proj )?Time|Duration) ?(\([^)\n]{1,6}\))?"?[,;\t]'
    rb"[^\n]{0,400}(Name|Range|Operation)",
    is_text=True,
)
NSYS_JAX = Format(
    reader="nsys_jax",
    # In a combined archive these are folders, with a file for each process.
    ending=r"(nvtx_gpu_proj_trace/trace|thread-metadata)\.parquet(/[^/]+)?",
    start=rb"(?!)",  # any Parquet file begins alike, so only the name tells
    name_suffices=True,
)
FORMATS = (XPLANE, NSYS_JAX, NSYS_SQLITE, TRACE_JSON, NSYS_CSV)  # the most informative first

_NOT_READ = {
    (".nsys-rep", ".qdrep"): "Export it first: `nsys export --type sqlite`.",
    (".pftrace", ".perfetto-trace"): "Use the .xplane.pb or the JSON that jax.profiler wrote.",
}


def uncompressed_name(file: File) -> str:
    return re.sub(_COMPRESSED, "", file.name)


def format_by_name(file: File) -> Format | None:
    path = re.sub(_COMPRESSED, "", file.label.replace("\\", "/"))
    return next((each for each in FORMATS if re.search(f"{each.ending}$", path)), None)


def format_of(file: File) -> Format | None:
    """By content, or else by a name that only traces have: their reader then says what is wrong."""
    head = file.head(HEAD_BYTES)
    text = file.text_head(HEAD_BYTES).encode(errors="replace")
    for each in FORMATS:
        if re.match(each.start, text if each.is_text else head, re.DOTALL):
            return each
    named = format_by_name(file)
    return named if named and named.name_suffices and b"HloModule " not in text[:_HLO_HEADER_BYTES] else None


def conversion_advice(file: File) -> str | None:
    """What to do with a trace in a format that is known but not read."""
    return next((advice for endings, advice in _NOT_READ.items() if file.name.endswith(endings)), None)


def files_by_depth(folder: str) -> Iterator[list[File]]:
    """The files in a folder, then those one level down, and so on."""
    folders, seen = [folder], {os.path.realpath(folder)}
    for _ in range(_DEEPEST_FOLDER):
        readable = [each for each in folders if each == folder or os.access(each, os.R_OK | os.X_OK)]
        listings = [files_in(each) for each in readable]
        yield [file for files, _ in listings for file in files]
        inner = {os.path.realpath(each): str(each) for _, below in listings for each in below}
        folders = [given for real, given in inner.items() if real not in seen]
        seen.update(inner)
