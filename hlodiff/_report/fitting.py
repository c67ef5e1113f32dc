"""Cuts a document down to a first screen, and counts what that leaves out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol, TypeVar

from hlodiff._report.document import Block, Card, Document, Section, Text, joined
from hlodiff._wording import clipped, counted

_FOLDED_BLOCKS = 10  # a folded section costs the reader nothing, so it may show more than a screen would
_LARGEST_SHARE = 0.4  # of the room, for any one block
_TEXT_LENGTHS = (700, 300, 150, 60)  # characters; each is tried in turn
_BULLETS = 3
_Block = TypeVar("_Block", bound=Block)


class Medium(Protocol):
    """Sizes are in any one unit, such as lines or characters."""

    room: int
    folds: bool
    rest: str  # where the reader finds what is left out

    def frame(self, section: Section) -> int:
        """The size of a section without its blocks."""

    def size(self, block: Block) -> int: ...


def fitted(document: Document, medium: Medium) -> list[Section]:
    """Room is first kept for the shortest form of each section's `least` blocks, then spent from the top."""
    room, hidden, shortened = medium.room, Counter[str](), False
    wanted = [_wanted(section, medium) for section in document]
    reserved: dict[Block, int] = {}
    for section, blocks in zip(document, wanted):
        for n, block in enumerate(blocks[: section.least]):
            size = medium.size(_shortest(block)) + (0 if n else medium.frame(section))
            if size > room:
                break
            reserved[block] = size
            room -= size

    result = []
    for section, blocks in zip(document, wanted):
        kept: dict[Block, Block] = {}
        terse = False  # a lesser finding never says more than one above it
        for block in blocks:
            frame = 0 if kept else medium.frame(section)
            room += reserved.get(block, 0)
            limit = min(room - frame, medium.room * _LARGEST_SHARE)
            forms = [_bare(block)] if terse else _forms(block, may_clip=not kept)
            form = next((form for form in forms if medium.size(form) <= limit), None)
            if form is None and block not in reserved:
                break
            form = kept[block] = form or _shortest(block)
            room -= frame + medium.size(form)
            shortened |= form is not block
            terse |= isinstance(form, Card) and form is not block and not form.body
        for block in section.blocks:
            if block not in kept and (noun := block.noun or section.noun):
                hidden[noun] += block.count
        result.append(replace(section, blocks=[kept[block] for block in section.blocks if block in kept]))
    return [*result, _closing(hidden, shortened, medium.rest)]


def _wanted(section: Section, medium: Medium) -> list[Block]:
    most = max(section.most, _FOLDED_BLOCKS) if section.folded and medium.folds else section.most
    return sorted(section.blocks, key=lambda block: block.rank)[:most]


def _closing(hidden: Counter[str], shortened: bool, rest: str) -> Section:
    parts = [counted(count, noun) for noun, count in hidden.items() if count] + ["details"] * shortened
    return Section([Text(f"{joined(parts)} not shown ({rest})", "quiet", backticks=True)] if parts else [])


def _forms(block: Block, may_clip: bool) -> Iterator[Block]:
    """Longest first."""
    for length in _TEXT_LENGTHS if may_clip or isinstance(block, Text) else _TEXT_LENGTHS[:1]:
        yield _clipped(block, length)
    yield _bare(block)


def _shortest(block: Block) -> Block:
    return _clipped(_bare(block), _TEXT_LENGTHS[-1])


def _bare(block: Block) -> Block:
    return replace(block, body=()) if isinstance(block, Card) and block.body else block


def _clipped(block: _Block, length: int) -> _Block:
    """With its texts clipped and only its first bullets. The block itself if that changes nothing."""
    if isinstance(block, Text) and len(block.text) > length:
        return replace(block, text=clipped(block.text, length))
    if isinstance(block, Card):
        late = set([part for part in block.body if isinstance(part, Text) and part.bullet][_BULLETS:])
        body = [_clipped(part, length) for part in block.body if part not in late]
        if body != list(block.body):
            return replace(block, body=body)
    return block
