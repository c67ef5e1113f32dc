"""Finds the HLO modules in a text that may hold other things, and says what a text is if it has none."""

from __future__ import annotations

import re
from typing import NamedTuple

from hlodiff._errors import HloDiffError, TextError
from hlodiff._ir.model import Module
from hlodiff._syntax.reader import INSTRUCTION_LINE, read_module

_FENCE = re.compile(r"^[ \t>]*(?:```|~~~)[^\n]*$", re.M)
_OPENING = re.compile(r"^[ \t]*(?:ENTRY\b[^\n]*|%?[A-Za-z_][\w.\-]*(?: \([^\n]*)? )\{[ \t]*$", re.M)
_HEADER = re.compile(r"HloModule[ \t]+%?[\w.\-]*:?[ \t]*(?:[,\n]|//|$|ENTRY |%?[\w.\-]+ [({])")
# What a logger or a Markdown quote puts before every line.
_LINE_PREFIXES = (
    re.compile(r"^(?:[IWEF]\d{4} |\d{4}-\d\d-\d\d[ T])[^\]\n]{0,200}:\d+\] ?", re.M),
    re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ?", re.M),
    re.compile(r"^(?:\[[\w :.,\-]{1,60}\]:?|\(\w+ pid=\d+[^)\n]{0,60}\)|>) ?", re.M),
)
_JAX_HLO = 'Use lowered.compile().as_text() for optimized HLO, or lowered.as_text(dialect="hlo").'
_DUMP = "Run with XLA_FLAGS=--xla_dump_to=DIR and pass DIR, or its *after_optimizations.txt file."
_OTHER_FORMATS = [
    (re.compile(pattern, re.M), problem)
    for pattern, problem in (
        (r"\x00", f"this is binary data. For an HLO protobuf, name the file *.hlo.pb. Otherwise: {_DUMP}"),
        (r"^IR \{", "this is PyTorch/XLA lazy IR. Set XLA_SAVE_TENSORS_FMT=hlo and run again."),
        (r"\bstablehlo\.|\bmhlo\.|\bfunc\.func |^module @", f"this looks like StableHLO. {_JAX_HLO}"),
        (r"\{ lambda ", "this looks like a jaxpr. Use jax.jit(f).lower(*args).compile().as_text()."),
        (r"^(?:hlo_module|computations) \{", "this is a text protobuf. Dump with --xla_dump_hlo_as_text."),
        (r"^BufferAssignment:|^Memory Space:", "this is a side file of a dump. Pass the whole dump folder."),
        (r"^Metric: ", "this is a PyTorch/XLA metrics report. Use `hlodiff metrics`."),
        (r'"traceEvents"', "this is a profiler trace. Use `hlodiff top`, or pass it after --profile."),
        (r"^version https://git-lfs", "this is a Git LFS pointer. Run `git lfs pull`."),
    )
]


class Piece(NamedTuple):
    text: str
    line: int


def module_texts(text: str, source: str) -> list[Piece]:
    """Each module's text, perhaps with log lines after it. Line numbers stay those of the file."""
    text = text.removeprefix("\ufeff")
    if "\r" in text:
        text = re.sub(r"\r\n?", "\n", text)
    if "`" in text or "~" in text:
        text = _FENCE.sub("", text)
    if "\x1b" in text:
        text = re.sub(r"\x1b\[[\d;]{0,30}m(?=[^\"\n]{0,40}$)|^\x1b\[[\d;]{0,30}m", "", text, flags=re.M)
    if "\xa0" in text:  # indentation pasted from a web page
        text = re.sub(r"(?m)^[\xa0 ]+", "  ", text)
    starts = _module_starts(text)
    if starts and (prefix := _line_prefix(text, starts[0])):
        text = prefix.sub("", text)
        starts = _module_starts(text)
    if not starts:
        return [_headless(text, source)]
    first = _OPENING.search(text, 0, starts[0])
    if first and INSTRUCTION_LINE.search(text, first.end(), starts[0]):
        starts.insert(0, first.start())
    pieces, line, previous = [], 1, 0
    for start, stop in zip(starts, [*starts[1:], len(text)]):
        line += text.count("\n", previous, start)
        pieces.append(Piece(text[start:stop], line))
        previous = start
    return pieces


def _module_starts(text: str) -> list[int]:
    starts: list[int] = []
    previous, quotes, has_table = 0, 0, False
    at = text.find("HloModule")
    while at >= 0:
        before = text[max(0, at - 300) : at].rpartition("\n")[2]
        # A header's `origin_recovery_table` holds whole modules inside strings.
        has_table = bool(starts) and (has_table or text.find("origin_recovery_table", previous, at) >= 0)
        if starts:
            quotes += text.count('"', previous, at) - text.count('\\"', previous, at)
        hidden = (
            "//" in before or before.count('"') % 2 or before[-1:].isalnum() or (has_table and quotes % 2)
        )
        if not hidden and _HEADER.match(text, at):
            starts.append(at)
            quotes, has_table = 0, False
        previous, at = at, text.find("HloModule", at + 1)
    return starts


def _line_prefix(text: str, header: int) -> re.Pattern[str] | None:
    line = text.rfind("\n", 0, header) + 1
    return next((p for p in _LINE_PREFIXES if line < header and p.match(text, line)), None)


def _headless(text: str, source: str) -> Piece:
    if not text.strip():
        raise HloDiffError(f"{source}:1: the input is empty. {_DUMP}")
    start = text[: 1 << 18]
    instruction = INSTRUCTION_LINE.search(text)
    for pattern, problem in _OTHER_FORMATS:
        found = pattern.search(start)
        if found and (instruction is None or found[0] == "\x00"):
            raise TextError(
                f'expected "HloModule"; {problem}', start.count("\n", 0, found.start()) + 1, 1, source
            )
    opening = _OPENING.search(text, 0, instruction.start()) if instruction else None
    if opening and "/*" not in text[: opening.start()]:
        return Piece(text[opening.start() :], text.count("\n", 0, opening.start()) + 1)
    if instruction or re.search(r"=\s{0,9}\(?[a-z]\w{0,15}\[", start):
        return Piece(text, 1)
    raise TextError(f'expected "HloModule"; this is not HLO text. {_DUMP}', 1, 1, source)


def looks_like_hlo(start: str) -> bool:
    return bool(_module_starts(start) or (_OPENING.search(start) and INSTRUCTION_LINE.search(start)))


class PieceReader:
    """Parses a piece when it is first called, and then lets go of the text."""

    def __init__(self, piece: Piece, source: str) -> None:
        self._content: Piece | Module = piece
        self._source = source

    def __call__(self) -> Module:
        if isinstance(self._content, Piece):
            self._content = read_module(self._content.text, self._source, self._content.line)
        return self._content
