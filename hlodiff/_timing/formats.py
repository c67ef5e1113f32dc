"""Tells the format of a trace from its name and its first bytes, without importing any reader."""

from __future__ import annotations

import re
from typing import NamedTuple

from hlodiff._inputs.files import File

HEAD_BYTES = 8192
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
FORMATS = (XPLANE, NSYS_JAX, NSYS_SQLITE, TRACE_JSON, NSYS_CSV)  # the most telling first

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
    return named if named and named.name_suffices and b"HloModule " not in text[:200] else None


def conversion_advice(file: File) -> str | None:
    """What to do with a trace in a format that is known but not read."""
    return next((advice for endings, advice in _NOT_READ.items() if file.name.endswith(endings)), None)
