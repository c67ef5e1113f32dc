"""Tells traces from HLO, and reads them. Every diff asks the first, so the readers load late."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File, is_archive, unpack
from hlodiff._timing.formats import (
    HEAD_BYTES,
    NSYS_JAX_TRACE,
    conversion_advice,
    files_by_depth,
    format_by_name,
    format_of,
)

if TYPE_CHECKING:
    from hlodiff._timing.events import Profile

__all__ = ["Profile", "is_trace", "read_profile"]

_SNIFFED_FOR_HLO = 200  # files at each depth; a dump's folder can hold thousands


def is_trace(path: str | os.PathLike[str]) -> bool:
    """Whether this is a trace, or a folder of traces rather than of HLO. A pipe is left unread."""
    name = os.fspath(path)
    try:
        if os.path.isdir(name):
            return _holds_traces(name)
        if not os.path.isfile(name):
            return False
        file = File(name)
        return _packs_traces(file) if is_archive(file) else bool(conversion_advice(file) or format_of(file))
    except HloDiffError:  # whoever reads it will say what is wrong
        return False


def read_profile(path: str | os.PathLike[str]) -> Profile:
    """A trace file, or the newest run in a folder or archive."""
    from hlodiff._timing.loading import load_profile

    return load_profile(os.fspath(path))


def _holds_traces(folder: str) -> bool:
    """Whichever lies nearer to the top decides. At the very top, HLO wins."""
    if os.path.exists(os.path.join(folder, NSYS_JAX_TRACE)):
        return True
    for depth, level in enumerate(files_by_depth(folder)):
        has_hlo = any(map(_is_hlo, level[:_SNIFFED_FOR_HLO]))
        if has_hlo and depth == 0:
            return False
        if any(format_by_name(file) and format_of(file) for file in level):
            return True
        if has_hlo:
            return False
    return False


def _is_hlo(file: File) -> bool:
    if re.match(r"(\d+\.)?module_\d+\.", file.name):
        return True
    if format_by_name(file):
        return False
    return re.search(rb"(^|\s)HloModule |## BEGIN_GRAPH", file.head(HEAD_BYTES)) is not None


def _packs_traces(archive: File) -> bool:
    """Told by the names alone, so that nothing is held in memory."""
    members: list[File] = []

    def note(name: str) -> bool:
        members.append(File(name))
        return False

    unpack(archive, note)
    if any(NSYS_JAX_TRACE in member.label for member in members):
        return True
    if any(re.search(r"module_\d+\.|\.(hlo|txt)\b", member.name) for member in members):
        return False
    return any(kind and kind.name_suffices for kind in map(format_by_name, members))
