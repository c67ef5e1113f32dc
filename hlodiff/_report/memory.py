"""What is in memory at a module's peak, as a table."""

from __future__ import annotations

from typing import NamedTuple

from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._compare.sums import AlikeBuffers, main_modules, peak_buffers, unused_bytes
from hlodiff._report.document import Column, Row, Section, numbers
from hlodiff._report.quotes import Quotes
from hlodiff._report.summary import title
from hlodiff._wording import clipped, percent, size

_LEAST_DIFFERING, _LEAST_LINES = 2, 3  # rows that keep their room on a first screen
_LONGEST_QUOTE = 100  # characters, so one line
_NOTABLE = 0.01  # of the peak, or of the greatest change; a first screen has no row for less


def largest_modules(diff: Diff) -> list[ModuleDiff]:
    """The main modules whose memory is known, the highest peak first."""
    known = [module for module in main_modules(diff) if module.memory_rows]
    return sorted(known, key=lambda m: -max(m.accounts.before.memory_bytes, m.accounts.after.memory_bytes))


class BufferWords(NamedTuple):
    name: str
    shape: str
    origin: str  # its source line, or else its kind


def buffer_words(buffers: AlikeBuffers) -> BufferWords:
    if buffers.first is None:
        return BufferWords("(slack)", "", "allocated, but not live")
    shape = f"{buffers.number} x {buffers.first.shape}" if buffers.number > 1 else buffers.first.shape
    return BufferWords(buffers.first.instruction, shape, buffers.first.location or buffers.first.kind)


def differing_buffers(diff: Diff, most: int) -> Section:
    """Of the module with the highest peak."""
    module = next(iter(largest_modules(diff)), None)
    if module is None:
        return Section([])
    changes = [(change, b) for b in peak_buffers(module) if (change := b.after_bytes - b.before_bytes)]
    rows = [Row([size(change, signed=True), *buffer_words(buffers)]) for change, buffers in changes]
    most = min(most, sum(abs(change) >= _NOTABLE * abs(changes[0][0]) for change, _ in changes))
    columns = [
        Column("change", "number"),
        Column("buffer", "name", optional=1),
        Column("shape", "name"),
        Column("from", "place"),
    ]
    heading = f"Buffers that differ at the peak of {title(module)}"
    return Section(
        rows, heading, columns, "more buffer" if most else "", least=_LEAST_DIFFERING, most=most, folded=True
    )


def buffers_by_line(module: ModuleDiff, quotes: Quotes, most: int) -> Section:
    """What fills the peak of the build after, by line and purpose."""
    memory = module.after.memory if module.after else None
    if memory is None or not memory.peak:
        return Section([])
    rows, quoted = [], set()
    for line in memory.lines:
        until = line.last_read_at if line.last_read_at != line.location else None
        cells = [
            size(line.bytes),
            percent(line.bytes / memory.peak),
            line.purpose,
            line.location or line.name,
        ]
        text = "" if line.location in quoted else quotes.line(line.location, module)
        quoted.add(line.location)
        rows.append((line.bytes, Row([*cells, until or "", line.shapes], clipped(text, _LONGEST_QUOTE))))
    if (unused := unused_bytes(memory)) > _NOTABLE * memory.peak:
        rows.append(
            (unused, Row([size(unused), percent(unused / memory.peak), "unused between buffers", "", "", ""]))
        )
    columns = [
        *numbers("size", "share"),
        Column("for"),
        Column("from", "place"),
        Column("kept until", "place", optional=2),
        Column("shapes", "name", optional=1),
    ]
    most = min(most, sum(amount >= _NOTABLE * memory.peak for amount, _ in rows))
    largest_first = [row for _, row in sorted(rows, key=lambda sized: -sized[0])]
    return Section(
        largest_first,
        f"What fills the peak of {title(module)}",
        columns,
        "smaller buffer group",
        least=_LEAST_LINES,
        most=most,
    )
