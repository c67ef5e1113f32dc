"""Finds the HLO modules in a text that may hold other things, and says what a text is if it has none."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from hlodiff._errors import HloDiffError, TextError
from hlodiff._inputs.pasted import cleaned, line_prefix
from hlodiff._ir.model import Module
from hlodiff._syntax.reader import CLOSING_LINE, INSTRUCTION_LINE, read_module

_OPENING = re.compile(r"^[ \t]*(?:ENTRY\b[^\n]*|%?[A-Za-z_][\w.\-]*(?: \([^\n]*)? )\{[ \t]*$", re.M)
_ANY_INSTRUCTION = re.compile(
    r"^[ \t]*(?:ROOT[ \t]+)?%?[A-Za-z_][\w.\-]*[ \t]*=[ \t]*(?:\(|[\w\-]+[\[(])", re.M
)
_HEADER = re.compile(r"HloModule[ \t]+%?[\w.\-]*:?[ \t]*(?:[,\n]|//|$|ENTRY |%?[\w.\-]+ [({])")
# The start of a string in Python, C++ or CSV that holds a whole module.
_QUOTE_OPENS = re.compile(r'(?:"""|R"\w{0,16}\(|^\s*")$')
_LOOK_BACK = 300  # characters before `HloModule` that show whether it is in a string or comment
_SNIFFED = 1 << 18  # characters that tell what a text is
_MOST_PREFIXES = 3  # one before the other, as when a CI job stamps the lines of a log
_UTF16_HEADER = "\0".join("HloModule")
_JAX_HLO = 'Use lowered.compile().as_text() for optimized HLO, or lowered.as_text(dialect="hlo").'
_DUMP = "Run with XLA_FLAGS=--xla_dump_to=DIR and pass DIR, or its *after_optimizations.txt file."
_PACKED = r"\A(?:\(\\xb5/\\xfd|7z\\xbc\\xaf|\x1f\\x8b)"  # undecodable bytes have become escapes
_OTHER_FORMATS = [
    (re.compile(pattern, re.M), problem)
    for pattern, problem in (
        (_PACKED, "this is packed with zstd or 7z, or twice over. Unpack it, or pass <(zstd -dc FILE)."),
        (r"\x00", f"this is binary data. For an HLO protobuf, name the file *.hlo.pb. Otherwise: {_DUMP}"),
        (r"^IR \{", "this is PyTorch/XLA lazy IR. Set XLA_SAVE_TENSORS_FMT=hlo and run again."),
        (
            r"\bstablehlo\.|\bmhlo\.|\bfunc\.func |^module @",
            f"this looks like part of a StableHLO module. Save all of it. {_JAX_HLO}",
        ),
        (r"\{ lambda ", "this looks like a jaxpr. Use jax.jit(f).lower(*args).compile().as_text()."),
        (r"^(?:hlo_module|computations) \{", "this is a text protobuf. Dump with --xla_dump_hlo_as_text."),
        (r"^BufferAssignment:|^Memory Space:", "this is a side file of a dump. Pass the whole dump folder."),
        (r"^Metric: ", "this is a PyTorch/XLA metrics report. Use `hlodiff metrics`."),
        (r'"traceEvents"', "this is a profiler trace. Use `hlodiff top`, or pass it after --profile."),
        (r"^version https://git-lfs", "this is a Git LFS pointer. Run `git lfs pull`."),
    )
]


class ModuleText(NamedTuple):
    text: str
    line: int  # in the file, where it starts
    prose_lines: int = 0  # lines of other text that were blanked out of it


def module_texts(text: str, source: str) -> list[ModuleText]:
    """Each module's text, perhaps with log lines after it. Line numbers stay those of the file."""
    text = cleaned(text)
    _refuse_encoded(text, source)
    starts = _module_starts(text)
    for _ in range(_MOST_PREFIXES):
        prefix = line_prefix(text, starts[0]) if starts else None
        if prefix is None:
            break
        text = prefix.sub("", text)
        starts = _module_starts(text)
    if not starts:
        return [_without_header(text, source)]
    first = _OPENING.search(text, 0, starts[0])
    if first and INSTRUCTION_LINE.search(text, first.end(), starts[0]):
        starts.insert(0, first.start())
    texts, line, previous = [], 1, 0
    for start, stop in zip(starts, [*starts[1:], len(text)]):
        line += text.count("\n", previous, start)
        texts.append(ModuleText(text[start:stop], line))
        previous = start
    return texts


def is_one_plain_module(text: str) -> bool:
    """Whether `module_texts` would give this text back as it is."""
    alone = text.find("HloModule", 1) < 0 and "\0" not in text
    return alone and bool(_HEADER.match(text)) and cleaned(text) == text


def _refuse_encoded(text: str, source: str) -> None:
    """Refuses a module that is there, but would not be found as it is written."""
    if "\0" in text and (at := text.find(_UTF16_HEADER)) >= 0:
        problem = "the encoding changes to UTF-16, as after PowerShell's >>. Save each module by itself."
        raise TextError(problem, _line_at(text, at), 1, source)
    if not INSTRUCTION_LINE.search(text) and (escaped := re.search(r"\\n(?:\",\s*\")?ENTRY ", text)):
        problem = "this is HLO inside a quoted string, with \\n for its line ends. Save what print() shows."
        raise TextError(problem, _line_at(text, escaped.start()), 1, source)


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _module_starts(text: str) -> list[int]:
    starts: list[int] = []
    # A header's `origin_recovery_table` holds whole modules inside strings, so its quotes are counted.
    previous, quotes, has_table = 0, 0, False
    at = text.find("HloModule")
    while at >= 0:
        if starts:
            has_table = has_table or text.find("origin_recovery_table", previous, at) >= 0
            quotes += text.count('"', previous, at) - text.count('\\"', previous, at)
        in_table = has_table and quotes % 2
        if not in_table and _HEADER.match(text, at) and not _only_mentioned(text, at):
            starts.append(at)
            quotes, has_table = 0, False
        previous, at = at, text.find("HloModule", at + 1)
    return starts


def _only_mentioned(text: str, at: int) -> bool:
    """Whether the word at this place is part of a comment, a string or a longer word."""
    before = text[max(0, at - _LOOK_BACK) : at].rpartition("\n")[2]
    in_string = before.count('"') % 2 == 1 and not _QUOTE_OPENS.search(before)
    return in_string or "//" in before or before[-1:].isalnum()


def _without_header(text: str, source: str) -> ModuleText:
    if not text.strip():
        raise HloDiffError(f"{source}:1: the input is empty. {_DUMP}")
    start = text[:_SNIFFED]
    instruction = INSTRUCTION_LINE.search(text)
    for pattern, problem in _OTHER_FORMATS:
        found = pattern.search(start)
        if found and (instruction is None or found[0] == "\x00"):
            raise TextError(f'expected "HloModule"; {problem}', _line_at(start, found.start()), 1, source)
    if instruction:
        return _from_first_computation(text, instruction.start())
    if re.search(r"=\s{0,9}\(?[a-z]\w{0,15}\[", start):
        return ModuleText(text, 1)
    raise TextError(f'expected "HloModule"; this is not HLO text. {_DUMP}', 1, 1, source)


def _from_first_computation(text: str, instruction: int) -> ModuleText:
    if opening := _OPENING.search(text, 0, instruction):
        at = 0 if "/*" in text[: opening.start()] else opening.start()
        return ModuleText(text[at:], _line_at(text, at))
    # A notebook or `tail` keeps only the end of a long text, which then starts inside a computation.
    opening = _OPENING.search(text, instruction)
    if (
        opening
        and CLOSING_LINE.search(text, instruction, opening.start())
        and "{\n" not in text[:instruction]
    ):
        return ModuleText("...\n" + text[opening.start() :], _line_at(text, opening.start()) - 1)
    return ModuleText(text, 1) if opening or "{\n" in text[:instruction] else _without_prose(text)


def _without_prose(text: str) -> ModuleText:
    """Instructions outside any computation, as people quote them. A paragraph without one is prose."""
    first = _ANY_INSTRUCTION.search(text)
    start = first.start() if first else 0
    paragraphs = re.split(r"(\n[ \t]*\n)", text[start:])
    prose = [
        n for n, part in enumerate(paragraphs) if part.strip(" \t\n}.") and not _ANY_INSTRUCTION.search(part)
    ]
    count = sum(len(paragraphs[n].strip().split("\n")) for n in prose)
    for n in prose:
        paragraphs[n] = "\n" * paragraphs[n].count("\n")
    return ModuleText("".join(paragraphs), _line_at(text, start), count)


def looks_like_hlo(start: str) -> bool:
    return bool(_module_starts(start) or (_OPENING.search(start) and INSTRUCTION_LINE.search(start)))


class LazyModule:
    """Parses a module's text when it is first called, and then lets go of the text."""

    def __init__(self, text: ModuleText, source: str, line_in_file: Callable[[int], int]) -> None:
        self._content: ModuleText | Module = text
        self._source, self._line_in_file = source, line_in_file

    def __call__(self) -> Module:
        if isinstance(self._content, ModuleText):
            text, line, _ = self._content
            self._content = read_module(text, self._source, line, line_in_file=self._line_in_file)
        return self._content
