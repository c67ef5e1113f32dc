"""A document as terminal text.

Importing rich's `Text` and `Console` would add a tenth to a small diff. So lines are plain strings that rich
only measures, and its styles and tables are imported when they are used.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from hlodiff._report.budget import Budget, fitted
from hlodiff._report.document import Block, Card, Code, Column, Document, Row, Section, Source, Text, Tone
from hlodiff._wording import clipped, one_line

SCREEN_LINES = 50  # a full-height terminal window
PIPED_WIDTH = 110  # columns, where there is no terminal to ask
_STYLES: dict[Tone, str] = {
    "plain": "",
    "strong": "bold",
    "quiet": "dim",
    "warning": "bold red",
    "hint": "yellow",
    "good": "green",
    "advice": "cyan",
}
_INDENT = 3
_GAP = 2  # between columns
_ASIDE_EDGE = 100  # where a card's cost ends, so that it stays near its rule in a wide window
_LEAST_COLUMN = 14  # text in a narrower column says too little, so an optional column goes instead
_LONGEST_TEXT = 4000  # characters, even with --all: a name in a dump can be of any length
_LONGEST_NOTE = 300  # characters, so about three lines
_KEPT_WHOLE = ("number", "place")  # kinds of column that would mislead if cut
_LEAST_WRAP = 10  # characters on a line, however deep its indent
_PLACE_SHARE = 3  # a place gets at most a third of the width
_LEAST_CODE = 50  # characters beside a place; with less room, the code goes below it
_CLOSING_CHARACTERS = 200  # room that is kept for the count of what is not shown


def terminal_text(
    document: Document,
    show_all: bool = False,
    width: int = PIPED_WIDTH,
    colour: bool = False,
    rest: str = "--all",
) -> str:
    """At most `SCREEN_LINES` lines, unless `show_all`. `rest` is the option that shows what is left out."""
    screen = _Screen(width, show_all)
    lines: list[_ScreenLine] = []
    for section in document if show_all else fitted(document, screen, Budget(rest)):
        if section.blocks:
            if lines and not section.attached:
                lines.append(_ScreenLine())
            lines += screen.section(section)
    # The cut matters only if the closing sentence outgrows the room that was kept for it.
    return "\n".join(line.written(colour) for line in (lines if show_all else lines[:SCREEN_LINES]))


class _ScreenLine(NamedTuple):
    text: str = ""
    tone: Tone = "plain"
    bold_characters: int = 0  # at its start

    def written(self, colour: bool) -> str:
        text = self.text.rstrip()
        if not colour:
            return text
        from rich.style import Style

        start, rest = text[: self.bold_characters], text[self.bold_characters :]
        return Style(bold=True).render(start) + Style.parse(_STYLES[self.tone]).render(rest)


class _Screen:
    """The terminal as a `Medium`, measured in lines."""

    folds = False

    def __init__(self, width: int, show_all: bool) -> None:
        self.width, self.show_all = width, show_all
        closing_lines = _CLOSING_CHARACTERS // width + 1
        self.room = SCREEN_LINES - closing_lines - 1  # and a blank line before them

    def frame(self, section: Section) -> int:
        gap, header = 0 if section.attached else 1, 1 if section.columns else 0
        return gap + len(self._title(section)) + header

    def size(self, block: Block) -> int:
        if isinstance(block, Row):
            return 1 + len(self._note(block))
        gap = 1 if isinstance(block, Card) and block.body else 0
        return max(len(self._block(block, 0)), 1) + gap

    def section(self, section: Section) -> Iterator[_ScreenLine]:
        yield from self._title(section)
        indent = _INDENT if section.title else 0
        if section.columns:
            yield from self._table(section, indent)
            return
        previous = None
        for block in section.blocks:
            if isinstance(previous, Card) and previous.body:
                yield _ScreenLine()
            yield from self._block(block, 0)
            previous = block

    def _title(self, section: Section) -> list[_ScreenLine]:
        return self._wrapped(f"{section.title}:", "strong") if section.title else []

    def _block(self, block: Block, indent: int) -> list[_ScreenLine]:
        if isinstance(block, Text):
            bullet = "- " if block.bullet else ""
            indent = max(indent, _INDENT) if bullet else indent
            return self._wrapped(
                bullet + block.text, block.tone, indent + _INDENT * block.indent, len(bullet)
            )
        if isinstance(block, Code):
            return [_ScreenLine(" " * _INDENT + one_line(line)) for line in block.text.split("\n")]
        if isinstance(block, Source):
            return self._source(block)
        if isinstance(block, Card):
            return [*self._heading(block), *(line for b in block.body for line in self._block(b, _INDENT))]
        return []

    def _wrapped(self, text: str, tone: Tone, indent: int = 0, hang: int = 0) -> list[_ScreenLine]:
        """Lines after the first are indented by `hang` more."""
        text = clipped(one_line(text), _LONGEST_TEXT)
        fits = cell_len(text) + indent <= self.width
        lines = [text] if fits else _wrap(text, max(self.width - indent - hang, _LEAST_WRAP))
        return [
            _ScreenLine(" " * (indent + hang if n else indent) + line, tone) for n, line in enumerate(lines)
        ]

    def _clipped(self, text: str, length: int) -> str:
        return text if self.show_all else clipped(text, length)

    def _source(self, source: Source) -> list[_ScreenLine]:
        """The place, its code and the note share a line as far as they fit."""
        code = one_line(source.text.strip().replace("\t", " "))
        note = self._clipped(source.note, _LONGEST_NOTE)
        room, below = self.width - cell_len(source.location) - 2 * _INDENT, []
        if room < min(len(code), _LEAST_CODE):
            code, below = "", [self._clipped(code, self.width - 2 * _INDENT)]
        elif code:
            code = self._clipped(code, room)
        if note and (below or (code and cell_len(code) + _INDENT + cell_len(note) > room)):
            note, below = "", [*below, note]
        lines = self._wrapped(
            "   ".join(filter(None, (source.location, code, note))), "plain", _INDENT, _INDENT
        )
        lines[0] = lines[0]._replace(bold_characters=_INDENT + len(source.location))
        return lines + [line for text in below for line in self._wrapped(text, "plain", 2 * _INDENT)]

    def _heading(self, card: Card) -> list[_ScreenLine]:
        left, right = one_line("  ".join(filter(None, (card.label, card.title, card.subject)))), card.aside
        if cell_len(left) + len(right) + _INDENT > self.width:
            below = self._wrapped(right, card.tone, _INDENT) if right else []
            return [*self._wrapped(left, card.tone, hang=_INDENT), *below]
        gap = max(min(self.width, _ASIDE_EDGE) - cell_len(left) - len(right), _INDENT)
        return self._wrapped(f"{left}{' ' * gap}{right}".rstrip(), card.tone)

    def _table(self, section: Section, indent: int) -> Iterator[_ScreenLine]:
        """One line for each row. In a narrow window the optional columns go, and then the widest text."""
        rows = section.rows
        cells = {
            n: [self._cell_text(row.cells[n], section.columns[n]) for row in rows]
            for n in section.filled_columns
        }
        shown = self._columns(section, cells, self.width - indent)
        lines = _table_lines([(section.columns[n], cells[n]) for n in shown], self.width - indent)
        for row, line in zip([Row((), tone="quiet"), *rows], lines):  # the header comes first
            yield _ScreenLine(" " * indent + line, row.tone)
            yield from self._note(row)

    def _cell_text(self, text: str, column: Column) -> str:
        """A place loses its folders first, and never its line number."""
        text, most = one_line(text), self.width // _PLACE_SHARE
        if column.kind != "place" or len(text) <= most:
            return clipped(text, self.width)
        tail = text[1 - most :]
        return "…" + tail[max(tail.find("/"), 0) :]

    def _note(self, row: Row) -> list[_ScreenLine]:
        note = self._clipped(row.note, _LONGEST_NOTE)
        return self._wrapped(note, "quiet", 2 * _INDENT) if note else []

    def _columns(self, section: Section, cells: dict[int, list[str]], width: int) -> Sequence[int]:
        def least_width(n: int) -> int:
            widest = max(map(len, (section.columns[n].title, *cells[n])))
            return _GAP + (widest if section.columns[n].kind in _KEPT_WHOLE else min(widest, _LEAST_COLUMN))

        shown = list(cells)
        for n in sorted(cells, key=lambda n: -section.columns[n].optional):
            if section.columns[n].optional and sum(map(least_width, shown)) - _GAP > width:
                shown.remove(n)
        return shown


def _wrap(text: str, width: int) -> list[str]:
    """Like `textwrap.wrap`, but by the columns that characters take: those of Chinese take two."""
    lines: list[str] = []
    for word in re.findall(r"\s*\S+\s*", text):
        if lines and cell_len(lines[-1] + word.rstrip()) <= width:
            lines[-1] += word
        elif cell_len(word.rstrip()) <= width:
            lines.append(word)
        else:
            letters = word.rstrip()
            lines += chop_cells(letters, width)
            lines[-1] += word[len(letters) :]  # the blank after it must not start a line
    return lines or [""]


def _table_lines(columns: Sequence[tuple[Column, Sequence[str]]], width: int) -> list[str]:
    """The header, and a line for each row. Cells reach rich as `Text`, so none is read as markup."""
    from rich import text
    from rich.console import Console
    from rich.table import Table

    def cell(content: str) -> text.Text:
        return text.Text(content, no_wrap=True, overflow="ellipsis")

    table = Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False)
    for column, _ in columns:
        is_number, is_whole = column.kind == "number", column.kind in _KEPT_WHOLE
        table.add_column(cell(column.title), justify="right" if is_number else "left", no_wrap=is_whole)
    for row in zip(*(cells for _, cells in columns)):
        table.add_row(*map(cell, row))
    console = Console(file=io.StringIO(), width=width, height=SCREEN_LINES, force_jupyter=False)
    return ["".join(part.text for part in line) for line in console.render_lines(table, pad=False)]
