"""Live memory over the schedule, before over after, and the buffers that make the difference."""

from __future__ import annotations

import math
from typing import NamedTuple

from markupsafe import Markup

from hlodiff._compare.memory import MemoryUse
from hlodiff._compare.result import ModuleDiff
from hlodiff._compare.sums import AlikeBuffers, peak_buffers, total_bytes
from hlodiff._report.charts.links import Links
from hlodiff._report.memory import BufferWords, buffer_words
from hlodiff._report.quotes import Quotes
from hlodiff._report.writers.html import render

_MOST_COLUMNS = 240  # so that each is a few pixels wide, enough to point at
_MOST_BUFFERS = 8  # rows under the chart; the other buffers share one
_LEAST_BUFFER = 0.001  # of the peak; a smaller buffer is not worth a row


class _ChartColumn(NamedTuple):
    instruction: str
    live_bytes: int


class _ChartCurve(NamedTuple):
    side: str
    memory: MemoryUse
    columns: list[_ChartColumn]
    peak_column: int


class _BufferEntry(NamedTuple):
    buffers: AlikeBuffers
    words: BufferWords
    text: str  # of its source line
    line_link: str | None
    group_link: str | None
    finding_link: tuple[str, str] | None  # its rule, and its id


def memory_chart(module: ModuleDiff, quotes: Quotes, links: Links) -> Markup:
    sides = {"Before": module.before, "After": module.after}
    curves = [
        _curve(name, side.memory)
        for name, side in sides.items()
        if side and side.memory and side.memory.curve
    ]
    buffers = peak_buffers(module)
    total = total_bytes(buffers)
    large = [
        some for some in buffers if max(some.before_bytes, some.after_bytes) >= _LEAST_BUFFER * max(total)
    ]
    shown = large[:_MOST_BUFFERS]
    rest = [some for some in buffers if not any(some is other for other in shown)]
    return Markup(
        render(
            "memory.html",
            curves=curves,
            top=max((curve.memory.live_bytes for curve in curves), default=0) or 1,
            entries=[_entry(some, module, quotes, links) for some in shown],
            rest=(sum(some.number for some in rest), *total_bytes(rest)),
            total=total,
        )
    )


def _curve(side: str, memory: MemoryUse) -> _ChartCurve:
    """Each column stands for its fullest moment, so no peak is lost."""
    stride = math.ceil(len(memory.curve) / _MOST_COLUMNS)
    starts = range(0, len(memory.curve), stride)
    fullest = [
        max(range(n, min(n + stride, len(memory.curve))), key=memory.curve.__getitem__) for n in starts
    ]
    fullest[memory.peak_at // stride] = memory.peak_at
    columns = [_ChartColumn(memory.curve_names[n], memory.curve[n]) for n in fullest]
    return _ChartCurve(side, memory, columns, memory.peak_at // stride)


def _entry(buffers: AlikeBuffers, module: ModuleDiff, quotes: Quotes, links: Links) -> _BufferEntry:
    location, first = buffers.first and buffers.first.location, buffers.rows[0]
    group = module.memory_rows[first].group
    owner = next((f for f in module.findings if first in f.buffers and id(f) in links.findings), None)
    owner = owner if buffers.before_bytes != buffers.after_bytes else None
    return _BufferEntry(
        buffers,
        buffer_words(buffers),
        quotes.line(location, module, "after" if buffers.after_bytes else "before"),
        links.lines.get(location or ""),
        None if group is None else links.groups.get(id(module.groups[group])),
        (owner.rule, links.findings[id(owner)]) if owner else None,
    )
