"""A document as terminal text. Strings reach rich as `Text`, so none is ever read as markup."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from rich.cells import cell_len
from rich.text import Text as Line

from hlodiff._report.budget import Budget, fitted
from hlodiff._report.document import Block, Card, Code, Column, Document, Row, Section, Source, Text, Tone
from hlodiff._wording import clipped, one_line

if TYPE_CHECKING:
    from rich.console import Console, JustifyMethod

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
    screen = _Screen(width, colour, show_all)
    lines: list[Line] = []
    for section in document if show_all else fitted(document, screen, Budget(rest)):
        if section.blocks:
            if lines and not section.attached:
                lines.append(Line())
            lines += screen.section(section)
    # The cut matters only if the closing sentence outgrows the room that was kept for it.
    return "\n".join(map(screen.printed, lines if show_all else lines[:SCREEN_LINES]))


class _LazyConsole:
    """Stands for rich's `Console` until it is really used, since that is half of rich's import time.

    Tables and colour use it. `Text.wrap` asks for one, but only justified text makes it look at it.
    """

    def __init__(self, width: int) -> None:
        self._width = width

    def __getattr__(self, name: str) -> Any:
        return getattr(self._console, name)

    @cached_property
    def _console(self) -> Console:
        from rich.console import Console

        return Console(
            file=io.StringIO(),
            width=self._width,
            height=SCREEN_LINES,
            color_system="standard",
            force_terminal=True,
            force_jupyter=False,
            no_color=False,
        )


class _Screen:
    """The terminal as a `Medium`, measured in lines."""

    folds = False

    def __init__(self, width: int, colour: bool, show_all: bool) -> None:
        self.width, self.colour, self.show_all = width, colour, show_all
        closing_lines = _CLOSING_CHARACTERS // width + 1
        self.room = SCREEN_LINES - closing_lines - 1  # and a blank line before them
        self.console = cast("Console", _LazyConsole(width))

    def frame(self, section: Section) -> int:
        gap, header = 0 if section.attached else 1, 1 if section.columns else 0
        return gap + len(self._title(section)) + header

    def size(self, block: Block) -> int:
        if isinstance(block, Row):
            return 1 + len(self._note(block))
        gap = 1 if isinstance(block, Card) and block.body else 0
        return max(len(self._block(block, 0)), 1) + gap

    def section(self, section: Section) -> Iterator[Line]:
        yield from self._title(section)
        indent = _INDENT if section.title else 0
        if section.columns:
            yield from self._table(section, indent)
            return
        previous = None
        for block in section.blocks:
            if isinstance(previous, Card) and previous.body:
                yield Line()
            yield from self._block(block, 0)
            previous = block

    def printed(self, line: Line) -> str:
        line.rstrip()
        if not self.colour:
            return line.plain
        with self.console.capture() as capture:
            self.console.print(line, end="", soft_wrap=True)
        return capture.get()

    def _title(self, section: Section) -> list[Line]:
        return self._wrapped(f"{section.title}:", "strong") if section.title else []

    def _block(self, block: Block, indent: int) -> list[Line]:
        if isinstance(block, Text):
            bullet = "- " if block.bullet else ""
            indent = max(indent, _INDENT) if bullet else indent
            return self._wrapped(
                bullet + block.text, block.tone, indent + _INDENT * block.indent, len(bullet)
            )
        if isinstance(block, Code):
            return [Line(" " * _INDENT + one_line(line)) for line in block.text.split("\n")]
        if isinstance(block, Source):
            return self._source(block)
        if isinstance(block, Card):
            return [*self._heading(block), *(line for b in block.body for line in self._block(b, _INDENT))]
        return []

    def _wrapped(self, text: str, tone: Tone, indent: int = 0, hang: int = 0) -> list[Line]:
        """Lines after the first are indented by `hang` more."""
        line = Line(clipped(one_line(text), _LONGEST_TEXT), _STYLES[tone])
        if line.cell_len + indent <= self.width:
            return [Line(" " * indent) + line]
        lines = line.wrap(self.console, max(self.width - indent - hang, _LEAST_WRAP))
        return [Line(" " * (indent + hang if n else indent)) + line for n, line in enumerate(lines)]

    def _clipped(self, text: str, length: int) -> str:
        return text if self.show_all else clipped(text, length)

    def _source(self, source: Source) -> list[Line]:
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
        lines[0].stylize("bold", _INDENT, _INDENT + len(source.location))
        return lines + [line for text in below for line in self._wrapped(text, "plain", 2 * _INDENT)]

    def _heading(self, card: Card) -> list[Line]:
        left, right = one_line("  ".join(filter(None, (card.label, card.title, card.subject)))), card.aside
        if cell_len(left) + len(right) + _INDENT > self.width:
            below = self._wrapped(right, card.tone, _INDENT) if right else []
            return [*self._wrapped(left, card.tone, hang=_INDENT), *below]
        gap = max(min(self.width, _ASIDE_EDGE) - cell_len(left) - len(right), _INDENT)
        return self._wrapped(f"{left}{' ' * gap}{right}".rstrip(), card.tone)

    def _table(self, section: Section, indent: int) -> Iterator[Line]:
        """One line for each row. In a narrow window the optional columns go, and then the widest text."""
        from rich.table import Table

        rows = section.rows
        cells = {
            n: [self._cell_text(row.cells[n], section.columns[n]) for row in rows]
            for n in section.filled_columns
        }
        table = Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False, header_style="dim")
        shown = self._columns(section, cells, self.width - indent)
        for column in (section.columns[n] for n in shown):
            justify: JustifyMethod = "right" if column.kind == "number" else "left"
            table.add_column(_cell(column.title), justify=justify, no_wrap=column.kind in _KEPT_WHOLE)
        for at, row in enumerate(rows):
            table.add_row(*(_cell(cells[n][at]) for n in shown), style=_STYLES[row.tone])
        options = self.console.options.update(width=self.width - indent, height=None)
        for row, segments in zip([Row(()), *rows], self.console.render_lines(table, options, pad=False)):
            yield Line.assemble(" " * indent, *((part.text, part.style or "") for part in segments))
            yield from self._note(row)

    def _cell_text(self, text: str, column: Column) -> str:
        """A place loses its folders first, and never its line number."""
        text, most = one_line(text), self.width // _PLACE_SHARE
        if column.kind != "place" or len(text) <= most:
            return clipped(text, self.width)
        tail = text[1 - most :]
        return "…" + tail[max(tail.find("/"), 0) :]

    def _note(self, row: Row) -> list[Line]:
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


def _cell(text: str) -> Line:
    return Line(text, no_wrap=True, overflow="ellipsis")
