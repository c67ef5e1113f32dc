"""Applies each report's limits, and counts what is left out.

A report builds its whole document and states limits: `Section.least`, `Section.most` and `Block.rank`.
`fitted` cuts that down to a medium: a first screen, a Markdown comment or a notebook cell. Lists that are
no document, such as those of a page, go through the same `Budget` directly.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from hlodiff._report.document import Block, Card, Document, Section, Text
from hlodiff._wording import clipped, counted, duration, joined

_FOLDED_BLOCKS = 10  # a folded section costs the reader nothing, so it may show more than a screen would
_LARGEST_SHARE = 0.4  # of the room, for any one block, so that the first finding cannot fill a screen
_TEXT_LENGTHS = (700, 300, 150, 60)  # characters; a text that does not fit is clipped to each in turn
_MOST_BULLETS = 3  # side effects under a finding; they come most important first
_Item = TypeVar("_Item")
_Block = TypeVar("_Block", bound=Block)


class Budget:
    """What one output has left out, and the sentence that admits it."""

    def __init__(self, rest: str = "") -> None:
        """`rest` says where the reader finds the rest, such as `--all`."""
        self._rest = rest
        self._counts: Counter[str] = Counter()
        self._ns: dict[str, float] = {}
        self.shortened = False  # something is shown, but not in full

    def take(
        self,
        items: Sequence[_Item],
        most: int,
        noun: str | Callable[[_Item], str],
        rank: Callable[[_Item], Any] | None = None,
    ) -> list[_Item]:
        """The first `most` items, or those of lowest rank, in their own order. The others are counted."""
        order = sorted(range(len(items)), key=lambda n: rank(items[n]) if rank else n)
        for n in order[most:]:
            self.leave_out(noun if isinstance(noun, str) else noun(items[n]))
        return [items[n] for n in sorted(order[:most])]

    def leave_out(self, noun: str, count: int = 1, ns: float = 0) -> None:
        """`ns` is the time that they stand for, if the reader should know it."""
        self._counts[noun] += count
        self._ns[noun] = self._ns.get(noun, 0) + ns

    @property
    def sentence(self) -> str:
        """Such as `2 hints and details not shown (--all)`. Empty if all is shown."""
        parts = [
            counted(count, noun) + (f" with {duration(self._ns[noun])}" if self._ns[noun] else "")
            for noun, count in self._counts.items()
            if count
        ]
        if self.shortened:
            parts.append("details")
        where = f" ({self._rest})" if self._rest else ""
        return f"{joined(parts)} not shown{where}" if parts else ""


class Medium(Protocol):
    """What a document is written to. Sizes are in any one unit, such as lines or characters."""

    room: int
    folds: bool  # whether a section can be closed until the reader opens it

    def frame(self, section: Section) -> int:
        """The size of a section without its blocks."""

    def size(self, block: Block) -> int: ...


def fitted(document: Document, medium: Medium, budget: Budget) -> list[Section]:
    """The part of a document that fits, closed by a section with the budget's sentence.

    Room is first reserved for each section's `least` blocks. What remains is spent from the top.
    """
    sections = [section.condensed or section for section in document]
    room = _Room(medium)
    for section in sections:
        room.reserve(section)
    result = []
    for section in sections:
        forms = room.fill(section)
        for block in section.blocks:
            if block in forms:
                budget.shortened |= forms[block] is not block
            elif noun := block.noun or section.noun:
                budget.leave_out(noun, block.count, block.ns)
        result.append(replace(section, blocks=[forms[block] for block in section.blocks if block in forms]))
    closing = [Text(budget.sentence, "quiet", backticks=True)] if budget.sentence else []
    return [*result, Section(closing)]


class _Room:
    """The part of a medium that is still free."""

    def __init__(self, medium: Medium) -> None:
        self._medium = medium
        self._free = medium.room
        self._reserved: dict[Block, int] = {}

    def reserve(self, section: Section) -> None:
        """Sets room aside for the shortest form of the section's `least` blocks."""
        for n, block in enumerate(self._wanted(section)[: section.least]):
            size = self._medium.size(_shortest(block)) + (0 if n else self._medium.frame(section))
            if size > self._free:
                return
            self._reserved[block] = size
            self._free -= size

    def fill(self, section: Section) -> dict[Block, Block]:
        """The blocks that are shown, each with the longest form of it that fits."""
        medium = self._medium
        shown: dict[Block, Block] = {}
        headings_only = False  # a lesser finding never says more than one above it
        for block in self._wanted(section):
            frame = 0 if shown else medium.frame(section)
            self._free += self._reserved.get(block, 0)
            limit = min(self._free - frame, medium.room * _LARGEST_SHARE)
            forms = [_without_body(block)] if headings_only else _forms(block, is_first=not shown)
            form = next((form for form in forms if medium.size(form) <= limit), None)
            if form is None and block not in self._reserved:
                break
            form = shown[block] = form or _shortest(block)
            self._free -= frame + medium.size(form)
            headings_only |= isinstance(form, Card) and form is not block and not form.body
        return shown

    def _wanted(self, section: Section) -> list[Block]:
        is_folded = section.folded and self._medium.folds
        most = max(section.most, _FOLDED_BLOCKS) if is_folded else section.most
        return sorted(section.blocks, key=lambda block: block.rank)[:most]


def _forms(block: Block, is_first: bool) -> Iterator[Block]:
    """Longest first. A card other than a section's first drops its body sooner than clip it hard."""
    for length in _TEXT_LENGTHS if is_first or isinstance(block, Text) else _TEXT_LENGTHS[:1]:
        yield _clipped(block, length)
    yield _without_body(block)


def _shortest(block: Block) -> Block:
    return _clipped(_without_body(block), _TEXT_LENGTHS[-1])


def _without_body(block: Block) -> Block:
    return replace(block, body=()) if isinstance(block, Card) and block.body else block


def _clipped(block: _Block, length: int) -> _Block:
    """With its texts clipped and only its first bullets. The block itself if that changes nothing."""
    if isinstance(block, Text) and len(block.text) > length:
        return replace(block, text=clipped(block.text, length))
    if isinstance(block, Card):
        bullets = [part for part in block.body if isinstance(part, Text) and part.bullet]
        dropped = set(bullets[_MOST_BULLETS:])
        body = [_clipped(part, length) for part in block.body if part not in dropped]
        if body != list(block.body):
            return replace(block, body=body)
    return block
