"""Metadata: which line and scope of the user's program an instruction comes from."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_FIELD = re.compile(rf"(?<!\w)(\w+)\s*=\s*({_STRING}|[^\s,]*)", re.DOTALL)
_OP_NAME = re.compile(rf"op_name\s*=\s*({_STRING})")
_ROW = re.compile(rf"(\d+)\s+({_STRING}|\{{[^{{}}]*\}})")
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|.)", re.DOTALL)
_LETTER_ESCAPES = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v"))
_LIBRARY = re.compile(
    r"(?:^|[/\\])(?:(?:site|dist)-packages|lib[/\\]python[\d.]*|jax[/\\]_src|torch_xla|torch[/\\](?:nn|optim|autograd|utils|_\w+))[/\\]|^<frozen"
)
_TRANSFORM = re.compile(r"\b(?:transpose|jvp|vmap|checkpoint|remat)\(")
_PLUMBING = re.compile(
    r"p?jit\(.*|while|body|cond|branch_\d+_fun|closed_call|checkpoint|rematted_computation|"
)


def unquote(text: str) -> str:
    """The content of a C string literal. Other text comes back as it is."""
    if text[:1] not in ("'", '"'):
        return text
    if "\\" not in text:
        return text[1:-1]
    raw = _ESCAPE.sub(_unescape, text[1:-1].encode("utf-8", "backslashreplace"))
    return raw.decode("utf-8", "backslashreplace")


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    if code[:1] in b"01234567":
        return bytes([int(code, 8) & 255])
    if len(code) > 1:
        return bytes([int(code[1:], 16)])
    return bytes([_LETTER_ESCAPES.get(code[0], code[0])])


def fields(metadata: str) -> dict[str, str]:
    return {key: unquote(value) for key, value in _FIELD.findall(metadata)}


def op_name(metadata: str) -> str:
    found = _OP_NAME.search(metadata)
    return unquote(found[1]) if found else ""


def scope(metadata: str) -> str:
    """The user's name scopes: `layer1/mlp` for `jit(step)/transpose(jvp(layer1))/mlp/dot_general`."""
    if not metadata:
        return ""
    first_name = op_name(metadata).partition("[")[0].partition(";")[0]
    return _scope(first_name.rpartition("/")[0])


@lru_cache(maxsize=1 << 12)
def _scope(path: str) -> str:
    parts = (part if "(" in part else part.rstrip(")") for part in _TRANSFORM.sub("", path).split("/"))
    return "/".join(part for part in parts if not _PLUMBING.fullmatch(part) and "->" not in part)


def is_library(path: str) -> bool:
    return _LIBRARY.search(path) is not None


@dataclass(frozen=True, eq=False)
class Sources:
    """A module's stack-frame tables, kept as text until a line is asked for."""

    tables: tuple[str, ...] = ()

    @cached_property
    def _rows(self) -> Mapping[str, dict[str, str]]:
        return {table.split(None, 1)[0]: dict(_ROW.findall(table)) for table in self.tables}

    @cached_property
    def _known(self) -> dict[str, str | None]:
        return {}

    def user_line(self, metadata: str) -> str | None:
        """`file:line` of the innermost frame that is not inside a library."""
        found = fields(metadata)
        file = found.get("source_file")
        if file and not is_library(file):
            return f"{file}:{found.get('source_line', '0')}"
        frame = found.get("stack_frame_id")
        if frame is None:
            return None
        if frame not in self._known:
            self._known[frame] = self._walk_out(frame)
        return self._known[frame]

    def _walk_out(self, frame: str) -> str | None:
        frames, seen = self._rows.get("StackFrames", {}), set()
        while frame in frames and frame not in seen:
            seen.add(frame)
            row = fields(frames[frame].strip("{}"))
            place = self._rows.get("FileLocations", {}).get(row.get("file_location_id", ""), "")
            location = fields(place.strip("{}"))
            file = unquote(self._rows.get("FileNames", {}).get(location.get("file_name_id", ""), ""))
            if file and not is_library(file):
                return f"{file}:{location.get('line', '0')}"
            parent = row.get("parent_frame_id", "")
            # XLA prints the parent's id plus one.
            frame = str(int(parent) - 1) if re.fullmatch("[0-9]{1,9}", parent) else ""
        return None
