"""The events of an xplane line as columns, so that protobuf and not Python loops over them.

Parsing messages that were joined end to end merges them, and a field declared as repeated collects the values
of all. A separator between events, with a value of its own in each field, shows where each one begins.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from itertools import compress, pairwise
from typing import Any

from hlodiff._timing.events import PS_PER_NS
from hlodiff._timing.readers.schema import message

_BATCH = 4096  # events; the columns then stay in the CPU's cache
_MARK = 0x7FEDCBA987654321  # no id or time is this large
_MARK_STAT = message("Stat")(type=_MARK).SerializeToString()
_SEPARATOR = message("Events")(
    type=[_MARK], offset_ps=[_MARK], duration_ps=[_MARK], stats=[_MARK_STAT], occurrences=[_MARK]
).SerializeToString()


class EventColumns:
    """Each list has one value for each event. Times are in picoseconds."""

    def __init__(self, raw: list[bytes], line_start: int) -> None:
        self.raw = raw
        joined = _SEPARATOR.join([b"", *raw, b""])
        merged = message("Events").FromString(joined)
        self.types = self._column(merged.type[:])
        self.starts = [line_start + offset for offset in self._column(merged.offset_ps[:])]
        self.durations = self._column(merged.duration_ps[:])
        # Empty, unless the profiler has added up like events, and kept their number in place of their starts.
        self.occurrences: list[int] = []
        if len(merged.occurrences) > len(raw) + 1:
            self.occurrences = self._column(merged.occurrences[:])
        if min(self.durations + self.occurrences) < 0:
            raise ValueError("a duration or count is negative")
        self._stats: list[bytes] = merged.stats[:]
        self._stat_types: list[int] = message("EventStats").FromString(joined).stats.type[:]
        if len(self._stat_types) != len(self._stats):  # an id of 0 is not written
            self._stat_types = [message("Stat").FromString(stat).type for stat in self._stats]
        self._present = set(self._stat_types)

    def _column(self, values: list[int]) -> list[int]:
        if len(values) == 2 * len(self.raw) + 1:
            return values[1::2]
        # A value of 0 is not written, which leaves two marks in a row.
        after_marks = [value for last, value in pairwise(values) if last == _MARK]
        return self._checked([0 if value == _MARK else value for value in after_marks])

    def stats(self, wanted: Set[int]) -> Sequence[bytes]:
        """The bytes of each event's wanted stats, run together. Equal bytes mean equal values."""
        if self._present.isdisjoint(wanted):
            return [b""] * len(self.raw)
        kept = compress(self._stats, map({*wanted, _MARK}.__contains__, self._stat_types))
        return self._checked(b"".join(kept).split(_MARK_STAT)[1:-1])

    def _checked(self, column: list[Any]) -> list[Any]:
        if len(column) != len(self.raw):
            raise ValueError("an event runs into the next")
        return column


def batches(line: Any) -> Iterator[EventColumns]:
    events = line.events
    for first in range(0, len(events), _BATCH):
        yield EventColumns(events[first : first + _BATCH], line.timestamp_ns * PS_PER_NS)
