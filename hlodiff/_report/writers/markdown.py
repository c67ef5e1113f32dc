"""A document as Markdown, short enough for a pull-request comment."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from hlodiff._report.budget import Budget, fitted
from hlodiff._report.document import (
    Block,
    Card,
    Code,
    Column,
    Document,
    Row,
    Section,
    Source,
    Text,
    code_spans,
)
from hlodiff._wording import clipped, one_line

_COMMENT_CHARACTERS = 60_000  # GitHub refuses a comment of more than 65,536
_LONGEST_TEXT, _LONGEST_NAME = 1000, 200  # characters: a name in a dump can be of any length
_SECTION_MARKUP, _COLUMN_MARKUP, _CELL_MARKUP = 50, 30, 5  # characters around the text, rounded up
# What GitHub would read as emphasis, a link, a table, a heading, math or the start of a list.
_MARKUP = re.compile(r"[\\`*\[\]|#~$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]|(?<=^\d)[.)](?= )")
# The word joiner after `@` keeps a name in a dump from notifying somebody.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", "@": "@&NoBreak;"})
_ENDS_CODE = re.compile(r"[`|]")  # a name with one of these is written as escaped text instead


def markdown_text(document: Document, show_all: bool = False) -> str:
    """The document's first block is its heading."""
    sections = document if show_all else fitted(document, _Comment(), Budget("`--all`"))
    first, *rest = [part for section in sections if section.blocks for part in _section(section)]
    heading = first.removeprefix("**").removesuffix("**").removeprefix("Verdict: ")
    return "\n\n".join([f"### hlodiff: {heading}", *rest])


class _Comment:
    """A pull-request comment as a `Medium`, measured in characters."""

    room = _COMMENT_CHARACTERS
    folds = True

    def frame(self, section: Section) -> int:
        return len(section.title) + _SECTION_MARKUP + _COLUMN_MARKUP * len(section.columns)

    def size(self, block: Block) -> int:
        if isinstance(block, Row):
            return sum(len(_text(cell)) + _CELL_MARKUP for cell in (*block.cells, block.note))
        return len(_block(block)) + len("\n\n")


def _section(section: Section) -> Iterator[str]:
    if section.folded:
        yield f"<details><summary>{one_line(section.title).translate(_ENTITIES)}</summary>"
    elif section.title:
        yield f"**{_text(section.title)}:**"
    yield from [_table(section)] if section.columns else _blocks(section.blocks)
    if section.folded:
        yield "</details>"


def _blocks(blocks: Sequence[Block]) -> Iterator[str]:
    for is_list, run in groupby(blocks, _is_item):
        texts = list(map(_block, run))
        yield from ["\n".join(texts)] if is_list else texts


def _is_item(block: Block) -> bool:
    return isinstance(block, Source) or (isinstance(block, Text) and block.bullet)


def _block(block: Block) -> str:
    if isinstance(block, Text):
        spans = code_spans(block.text) if block.backticks else [(block.text, False)]
        text = "".join(_code(piece) if is_code else _text(piece) for piece, is_code in spans).strip()
        if block.bullet:
            return f"- {text}"
        return f"**{text}**" if block.tone in ("strong", "warning") else text
    if isinstance(block, Code):
        fence = max(["``", *re.findall("`+", block.text)], key=len) + "`"  # longer than any inside it
        return "\n".join([fence, *map(one_line, block.text.split("\n")), fence])
    if isinstance(block, Source):
        return f"- {_dotted(_code(block.location), _code(block.text.strip()), _inline(block.note))}"
    assert isinstance(block, Card)
    title = f"**{one_line(block.label)}: {_code(block.title)}**"
    return "\n\n".join([_dotted(title, _code(block.subject), _inline(block.aside)), *_blocks(block.body)])


def _table(section: Section) -> str:
    columns = [(section.columns[n], [row.cells[n] for row in section.rows]) for n in section.filled_columns]
    if any(notes := [row.note for row in section.rows]):
        columns.append((Column(""), notes))
    written = [
        [
            _inline(head.title),
            "--:" if head.kind == "number" else "---",
            *map(_code if head.kind in ("name", "place") else _inline, cells),
        ]
        for head, cells in columns
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*written))


def _inline(text: str) -> str:
    """Text that does not start a line, and so cannot open a list."""
    return _text(f" {text}").strip()


def _dotted(*parts: str) -> str:
    return " · ".join(filter(None, parts))


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", clipped(one_line(text), _LONGEST_TEXT)).translate(_ENTITIES)


def _code(name: str) -> str:
    if not name.strip() or _ENDS_CODE.search(name):
        return _text(name)
    return f"`{clipped(one_line(name), _LONGEST_NAME)}`"
