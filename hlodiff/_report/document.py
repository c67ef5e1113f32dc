"""What a report says, apart from how it is written out. A document is a list of sections of blocks.

Every string here is plain text, and each writer keeps it so, whatever a dump holds.
Blocks compare by identity and are never changed. They are not frozen only because every report imports
this file, and frozen dataclasses take several times as long to define.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

Tone = Literal["plain", "strong", "quiet", "warning", "hint", "good", "advice"]
ALL = sys.maxsize
_IN_BACKTICKS = r"`([^`\n]+)`"


@dataclass(eq=False, repr=False)
class Block:
    """A piece of a section. These fields matter only where a first screen has no room for all of them."""

    _: KW_ONLY
    rank: int = 0  # lower ranks are kept first; the order on the screen stays that of the section
    noun: str = ""  # what it counts as when left out, if not its section's noun
    count: int = 1  # how many of those it stands for
    ns: float = 0  # the time that it stands for, if the count of what is left out should add that up


@dataclass(eq=False, repr=False)
class Text(Block):
    """A paragraph."""

    text: str
    tone: Tone = "plain"
    indent: int = 0
    bullet: bool = False
    backticks: bool = False  # what stands between backticks is code; for our own words, not a dump's


@dataclass(eq=False, repr=False)
class Code(Block):
    """Lines that are never wrapped or shortened, such as a command to copy."""

    text: str


@dataclass(eq=False, repr=False)
class Source(Block):
    """A place in the user's code, with its text if that is known."""

    location: str
    text: str = ""
    note: str = ""


@dataclass(eq=False, repr=False)
class Row(Block):
    """A row of the table that its section's columns head."""

    cells: Sequence[str]
    note: str = ""  # a sentence too long for a column
    tone: Tone = "plain"


@dataclass(eq=False, repr=False)
class Card(Block):
    """A finding: one line that can stand alone, and the details under it."""

    label: str  # "1. warning"
    title: str  # the rule
    subject: str = ""  # the kernels
    aside: str = ""  # the cost
    tone: Tone = "strong"
    body: Sequence[Text | Code | Source] = ()


class Column(NamedTuple):
    title: str
    kind: Literal["text", "name", "place", "number"] = "text"  # a place is `file:line`
    optional: int = 0  # in a narrow window the column with the highest number goes first; 0 never does


@dataclass(eq=False, repr=False)
class Section:
    blocks: Sequence[Block]
    title: str = ""
    columns: Sequence[Column] = ()  # if there are any, the blocks are rows; an empty column is not written
    noun: str = "line"  # what the closing line counts when blocks are left out; empty for no count
    least: int = 1  # so many blocks have room kept for them on a first screen
    most: int = ALL  # and it shows no more than these
    attached: bool = False  # follows the section before it without a gap
    folded: bool = False  # a detail: closed at first, where the medium can fold
    condensed: Section | None = None  # takes its place unless everything is shown, as with like rows merged

    @property
    def rows(self) -> list[Row]:
        return [block for block in self.blocks if isinstance(block, Row)]

    @property
    def filled_columns(self) -> list[int]:
        rows = self.rows
        return [n for n in range(len(self.columns)) if any(row.cells[n] for row in rows)]


Document = Sequence[Section]


def numbers(*titles: str) -> list[Column]:
    return [Column(title, "number") for title in titles]


def code_spans(text: str) -> list[tuple[str, bool]]:
    """The pieces of a text, and whether each stood between backticks."""
    return [(piece, bool(n % 2)) for n, piece in enumerate(re.split(_IN_BACKTICKS, text)) if piece]
