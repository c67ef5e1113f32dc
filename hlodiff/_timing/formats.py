"""Tells the format of a trace from its name and its first bytes, without importing any reader."""

from __future__ import annotations

import re
from typing import NamedTuple

from hlodiff._inputs.files import File, encoding_of

HEAD_BYTES = 8192


class Format(NamedTuple):
    reader: str  # the module in `readers`
    ending: str  # patterns: how its files are named, and how they begin
    start: bytes
    name_suffices: bool = False  # other programs write .csv and .sqlite files too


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
    start=rb'(\xef\xbb\xbf)?\s*(\{.*"traceEvents"|\[\s*\{.*"ph")',
    name_suffices=True,
)
NSYS_CSV = Format(
    reader="nsys_csv",
    ending=r"\.[ct]sv",
    # A header with a time column and a name column.
    start=rb'(?!.*HloModule).*?(Total (Proj )?Time|Duration) ?(\([^)\n]{1,6}\))?"?[,;\t]'
    rb"[^\n]{0,400}(Name|Range|Operation)",
)
FORMATS = (XPLANE, NSYS_SQLITE, TRACE_JSON, NSYS_CSV)  # the most telling first

_NOT_READ = {
    (".nsys-rep", ".qdrep"): "Export it first: `nsys export --type sqlite`.",
    (".pftrace", ".perfetto-trace"): "Use the .xplane.pb or the JSON that jax.profiler wrote.",
}


def uncompressed_name(file: File) -> str:
    return re.sub(r"\.(gz|xz|bz2)$", "", file.name)


def format_by_name(file: File) -> Format | None:
    name = uncompressed_name(file)
    return next((each for each in FORMATS if re.search(f"{each.ending}$", name)), None)


def format_of(file: File) -> Format | None:
    """By content, or else by a name that only traces have: their reader then says what is wrong."""
    head = file.head(HEAD_BYTES)
    if (encoding := encoding_of(head)) != "utf-8-sig":  # PowerShell redirects output as UTF-16
        head = head.decode(encoding, "replace").encode()
    for each in FORMATS:
        if re.match(each.start, head, re.DOTALL):
            return each
    named = format_by_name(file)
    return named if named and named.name_suffices and b"HloModule " not in head[:200] else None


def conversion_advice(file: File) -> str | None:
    """What to do with a trace in a format that is known but not read."""
    return next((advice for endings, advice in _NOT_READ.items() if file.name.endswith(endings)), None)
