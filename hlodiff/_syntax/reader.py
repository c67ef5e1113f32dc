"""Reads the text of one module, as far as it goes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from types import MappingProxyType
from typing import NamedTuple

from hlodiff._errors import GrammarError, TextError
from hlodiff._ir.model import NO_ENTRY, Computation, Module
from hlodiff._ir.sources import Sources
from hlodiff._limits import paused_gc
from hlodiff._syntax import cutter, grammar
from hlodiff._syntax.linker import Linker
from hlodiff._syntax.spelling import normalize
from hlodiff._syntax.statements import Body, Preamble
from hlodiff._wording import counted, listed

# A line that says "more was here": `...`, `[...]`, `... (120 lines omitted) ...`, `<snip>`.
_GAP = re.compile(
    r"^[ \t]*(?:[\[(<]?(?:\.\.\.|\u2026)[^\n={}]{0,80}|[\[<](?:snip|truncated)[^\n={}]{0,80})$", re.M
)
INSTRUCTION_LINE = re.compile(r"^[ \t]*(?:ROOT[ \t]+)?%?[A-Za-z_][\w.\-]*[ \t]*=[ \t]*\(*[a-z]\w*\[", re.M)
CLOSING_LINE = re.compile(r'^[ \t]*\}(?:, execution_thread="\w*")?[ \t]*(?://.*)?$', re.M)
_OPENING_LINE = re.compile(r"^[ \t]*(?:ENTRY\b|%[A-Za-z_])", re.M)
_LAYOUT = "entry_computation_layout"
_MOST_ENDS = 3  # closing braces that are tried as the end of a module


class _Repair(NamedTuple):
    text: str
    cut_at: int | None = None  # the line at which the module breaks off
    unfinished: bool = False  # whether a closing brace was added
    ignored_lines: int = 0


def read_module(
    text: str,
    source: str = "<text>",
    first_line: int = 1,
    fast: bool = True,
    line_in_file: Callable[[int], int] = int,
) -> Module:
    """`fast=False` leaves everything to the grammar, with the same result.

    `line_in_file` corrects line numbers for lines that were dropped before the text came here.
    """
    try:
        with paused_gc(acyclic=True):
            return _read(text, first_line, fast, line_in_file)
    except TextError as error:
        raise TextError(error.problem, line_in_file(error.line), error.column, source) from None
    except RecursionError:
        problem = "the text nests deeper than Python can follow. Lower HLODIFF_MAX_DEPTH to find the place."
        raise TextError(problem, first_line, 1, source) from None


def _read(text: str, first_line: int, fast: bool, line_in_file: Callable[[int], int]) -> Module:
    try:
        return _module(_Repair(text), first_line, fast, ())
    except GrammarError as error:
        fault = error
    gaps: tuple[str, ...] = ()
    if gap := _GAP.search(text):
        line = first_line + text.count("\n", 0, gap.start())
        gaps = (f"lines were left out at line {line_in_file(line)}",)
        text = _GAP.sub("", text)
        try:
            return _module(_Repair(text), first_line, fast, gaps)
        except GrammarError as error:
            fault = error
    for repair in _repairs(text, fault.line - first_line, first_line):
        try:
            cut_at = repair.cut_at and line_in_file(repair.cut_at)
            return _module(repair._replace(cut_at=cut_at), first_line, fast, gaps)
        except TextError:
            continue
    raise fault


def _repairs(text: str, bad_line: int, first_line: int) -> Iterator[_Repair]:
    """Shorter texts to try when nothing but log lines or a broken end follows the fault."""
    lines = text.split("\n")
    tail = "\n".join(lines[bad_line + 1 :])
    if INSTRUCTION_LINE.search(tail):
        return
    backwards = range(min(bad_line, len(lines) - 1), -1, -1)
    last = next((n for n in backwards if INSTRUCTION_LINE.match(lines[n])), None)
    if last is None:
        return
    closings = [n for n in range(last + 1, len(lines)) if CLOSING_LINE.match(lines[n])]
    ends = [n + 1 for n in closings if n < bad_line or n == bad_line == len(lines) - 1]
    for end in reversed(ends[:_MOST_ENDS]):
        kept, rest = "\n".join(lines[:end]), [line for line in lines[end:] if line.strip()]
        if rest and _OPENING_LINE.match(rest[0]):
            yield _Repair(kept, cut_at=end + first_line)
        else:
            yield _Repair(kept, ignored_lines=len(rest))
    if not closings:
        # A last line without a line end may have lost attributes, even if what is left parses.
        ends = [last + 1, last] if last + 1 < len(lines) else [last]
        for end in ends:
            yield _Repair("\n".join([*lines[:end], "}"]), cut_at=end + first_line, unfinished=True)


def _module(repair: _Repair, first_line: int, fast: bool, gaps: tuple[str, ...]) -> Module:
    parsed = cutter.cut(repair.text, first_line) if fast else None
    if parsed is None:
        parsed = grammar.parse("\n" * (first_line - 1) + repair.text, "module")
    preamble, bodies = parsed
    damage = list(gaps)
    if repair.cut_at is not None:
        damage.append(f"the text breaks off at line {repair.cut_at}")
    linker = Linker(trimmed=bool(damage))
    for body in _finished(bodies, damage) if repair.unfinished else bodies:
        linker.add(body)
    linker.finish()
    entry = linker.entry or linker.last
    assert entry is not None
    damage += _what_is_lacking(linker)
    header = dict(normalize(preamble.attributes))
    if header.get(_LAYOUT) == _own_layout(entry):
        del header[_LAYOUT]
    if linker.entry is None and (repair.cut_at or _entry_is_lost(preamble, header, entry)):
        damage.append(NO_ENTRY)
    return Module(
        name=preamble.name or entry.name,
        computations=MappingProxyType(linker.computations),
        entry=entry,
        attributes=preamble.attributes,
        normalized=MappingProxyType(header),
        sources=Sources(preamble.tables),
        damage=tuple(damage),
        skipped_lines=repair.ignored_lines,
    )


def _what_is_lacking(linker: Linker) -> Iterator[str]:
    if missing := linker.missing_callees:
        yield f"it lacks {counted(len(missing), 'called computation')} ({listed(missing)})"
    if linker.gapped:
        yield f"it lacks parameters of {listed(linker.gapped)}"


def _finished(bodies: Iterable[Body], damage: list[str]) -> list[Body]:
    """Without an unfinished helper at the end: nothing calls it, and its root is unknown."""
    *whole, last = bodies
    if whole and not (last.is_entry and last.statements):
        damage.append(f"the unfinished computation {last.name} is left out")
        return whole
    return [*whole, last]


def _own_layout(entry: Computation) -> str:
    parameters = ",".join(p.shape.text for p in entry.parameters)
    return f"{{({parameters})->{entry.root.shape.text}}}".replace(" ", "")


def _entry_is_lost(preamble: Preamble, header: dict[str, str], last: Computation) -> bool:
    """Hand-written text may leave out ENTRY. A dump that does so was cut between two computations."""
    if _LAYOUT in header:
        layouts = re.compile(r"\{[^{}]*\}")
        return layouts.sub("", header[_LAYOUT][1:-1]) != layouts.sub("", _own_layout(last)[1:-1])
    # Old dumps have no layout in the header, but the compiler numbers its computations.
    numbered = re.search(r"\.\d+$|^fused_computation", last.name) and re.search(r"\.\d+$", last.root.name)
    return bool(preamble.tables or (preamble.name is not None and numbered))
