"""A higher peak, as the explainers of memory see it and word it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from hlodiff._cost.memory.buffer_groups import BufferGroup, grouped_by_line
from hlodiff._cost.memory.model import Buffer, Memory
from hlodiff._explain.cache import cached_weakly
from hlodiff._explain.explainer import Explanation, Regression, Symptom
from hlodiff._explain.phrases import at_line
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ledger.memory import MemoryRow
from hlodiff._ledger.module import Ledger, RowSet
from hlodiff._wording import counted, size

RULE = "peak-memory-grew"
_LEAST_RISE = 0.002  # of the peak; less is not worth looking into
_LEAST_SHARE = 0.25  # of the rise, for a cause to be named
_MAIN_SHARE = 0.6  # of the rise, for a cause to be the main one
_LEAST_LISTED_SHARE = 0.05  # of a cause's bytes, for a source line to be listed under it
_MOST_LISTED = 3  # source lines
_MOST_KERNELS = 8  # that a finding names


class GrownRow(NamedTuple):
    """A memory row that holds more at the peak than it did before."""

    number: int
    before: Buffer | None
    after: Buffer
    change: int  # bytes

    @property
    def growth(self) -> float:
        """Of the array itself, wherever the peaks lie. Infinite for a new one."""
        bytes_before = self.before.shape.bytes if self.before else 0
        return self.after.shape.bytes / bytes_before if bytes_before else math.inf


class MemoryCause(NamedTuple):
    message: str
    rows: Sequence[GrownRow]  # at fault
    advice: str
    effects: tuple[str, ...] = ()
    kernels: tuple[Kernel, ...] = ()  # to name before those that write the buffers
    further_rows: RowSet = RowSet()  # the buffers that it frees, and the time that it costs or saves
    line: str | None = None  # of the cause itself, where that is not the first kernel's


def added_bytes(rows: Iterable[GrownRow]) -> int:
    return sum(row.change for row in rows)


def buffers_phrase(group: BufferGroup) -> str:
    if group.purpose == "argument":
        return f"{group.shapes} in {group.name or group.buffers[0].instruction.name}"
    return f"{group.shapes} from {group.name}{at_line(group.location)}"


def peak_rose(before: Memory | None, after: Memory | None) -> bool:
    return before is not None and after is not None and after.peak > (1 + _LEAST_RISE) * before.peak


@cached_weakly
def _changes(ledger: Ledger) -> list[int]:
    return [row.change for row in ledger.memory_rows]


@cached_weakly
def _grown_rows(ledger: Ledger) -> list[GrownRow]:
    """The largest change first."""
    rows = enumerate(zip(ledger.memory_rows, _changes(ledger)))
    grown = [
        GrownRow(n, row.before, row.after, change) for n, (row, change) in rows if change > 0 and row.after
    ]
    return sorted(grown, key=lambda row: -row.change)


class PeakRise:
    """A higher peak, and those of its memory rows that are still unclaimed.

    When the peak moves to another moment, nearly every row changes although no buffer has. So explainers
    also pass a measure of the two whole programs to `accounts_for`, and not only the bytes of their rows.
    """

    def __init__(
        self, ledger: Ledger, before: Memory, after: Memory, unclaimed: Set[int] | None = None
    ) -> None:
        self.ledger, self.before, self.after = ledger, before, after
        self.bytes = after.peak - before.peak
        self.program_before: Program = ledger.before.program
        self.program_after: Program = ledger.after.program
        self._changes = _changes(ledger)
        self.unclaimed = list(range(len(self._changes))) if unclaimed is None else sorted(unclaimed)
        self.rows = [row for row in _grown_rows(ledger) if unclaimed is None or row.number in unclaimed]

    @classmethod
    def of(cls, ledger: Ledger, unclaimed: Set[int] | None = None) -> PeakRise | None:
        before, after = ledger.before.memory, ledger.after.memory
        if before is None or after is None or not peak_rose(before, after):
            return None
        rise = cls(ledger, before, after, unclaimed)
        return rise if rise.net(rise.unclaimed) > _LEAST_RISE * before.peak else None

    def net(self, numbers: Iterable[int]) -> int:
        return sum(map(self._changes.__getitem__, numbers))

    def accounts_for(self, *amounts: float) -> bool:
        """Whether each of these measures of a cause is a fair part of the rise."""
        return min(amounts) >= _LEAST_SHARE * self.bytes

    def is_explained_by(self, rows: Sequence[GrownRow], *amounts: float) -> bool:
        """Whether there are such rows, and they and the further measures each account for the rise."""
        return bool(rows) and self.accounts_for(added_bytes(rows), *amounts)

    def largest(self, rows: Iterable[GrownRow]) -> BufferGroup:
        return grouped_by_line((row.after for row in rows), self.program_after)[0]

    def largest_part(self, rows: Iterable[GrownRow]) -> str:
        """The line that holds most of these rows, as the end of a sentence."""
        first, *others = grouped_by_line((row.after for row in rows), self.program_after)
        return f"{', above all' if others else ':'} {buffers_phrase(first)}"

    def with_moved_rows(self, numbers: Set[int], least_bytes: int = 0) -> frozenset[int]:
        """The rows that a cause owns, given those at fault. It is taken to add at least `least_bytes`.

        The main cause has also moved the peak, so it owns the buffers that came or went with that.
        """
        if max(self.net(numbers), least_bytes) < _MAIN_SHARE * self.net(self.unclaimed):
            return frozenset(numbers)
        moved = {n for n in self.unclaimed if n not in numbers}
        # Arguments are live wherever the peak lies, so a change in them has another cause.
        arguments = {n for n in moved if _is_argument(self.ledger.memory_rows[n])}
        if abs(self.net(arguments)) > _LEAST_RISE * self.before.peak:
            moved -= arguments
        # So have arrays that grew, if they add much.
        larger = [row for row in self.rows if row.before and row.growth > 1 and row.number not in numbers]
        if self.accounts_for(added_bytes(larger), self.net(moved)):
            moved -= {row.number for row in larger}
        return frozenset(moved.union(numbers))

    def explanation(self, cause: MemoryCause) -> Explanation:
        groups = grouped_by_line((row.after for row in cause.rows), self.program_after)
        whole = sum(group.bytes for group in groups)
        listed = [h for h in groups[:_MOST_LISTED] if h.bytes >= _LEAST_LISTED_SHARE * whole]
        writers = (buffer.writer for h in listed for buffer in h.buffers if buffer.writer)
        kernels = tuple(dict.fromkeys((*cause.kernels, *writers)))[:_MOST_KERNELS]
        lines = [h.location for h in listed]
        # The largest buffer's line comes first, and that of the cause second.
        lines[1:1] = [cause.line] if cause.line else map(self.program_after.user_line, cause.kernels[:1])
        at_fault = cause.further_rows.memory.union(row.number for row in cause.rows)
        return Explanation(
            cause.message,
            kernels,
            cause.advice,
            kind=f"below 2^{self.after.peak.bit_length()}",  # so that accepting one rise does not accept any
            location=next(filter(None, lines), None),
            further_lines=tuple(filter(None, lines)),
            effects=(*cause.effects, *_listing(listed, groups), *self._caveat()),
            serving=self._writers(row for row in cause.rows if row.growth > 1),
            rows=cause.further_rows._replace(memory=self.with_moved_rows(at_fault)),
        )

    def _writers(self, rows: Iterable[GrownRow]) -> tuple[Kernel, ...]:
        """Clearing and filling a new or larger buffer takes time, which has the same cause."""
        values = (value for row in rows if row.after.storage for value in row.after.storage.values)
        return tuple(filter(None, (self.program_after.kernel_of.get(value.instruction) for value in values)))

    def _caveat(self) -> Iterator[str]:
        if self.after.basis in ("schedule", "report"):
            yield "What is live at the peak is estimated from the schedule."


def _is_argument(row: MemoryRow) -> bool:
    return any(buffer and buffer.kind == "argument" for buffer in (row.before, row.after))


def _listing(listed: list[BufferGroup], groups: list[BufferGroup]) -> Iterator[str]:
    """The message names the largest, so one alone needs no list."""
    if len(listed) > 1:
        for group in listed:
            kept = group.last_read_at not in (None, group.location)
            until = f", last read at {group.last_read_at}" if kept else ""
            yield f"{size(group.bytes)}: {buffers_phrase(group)}{until}."
        if rest := groups[len(listed) :]:
            yield f"{size(sum(h.bytes for h in rest))}: {counted(len(rest), 'other line')}."


_Finder = Callable[[PeakRise], MemoryCause | None]


def _explanations(find: _Finder, rise: PeakRise | None) -> list[Explanation]:
    return [rise.explanation(cause)] if rise and (cause := find(rise)) else []


def memory_regression(find: _Finder) -> Regression:
    """An explainer that sees all rows, before the causes of time take theirs."""
    return Regression(RULE, "", lambda ledger: _explanations(find, PeakRise.of(ledger)))


def memory_symptom(find: _Finder, names_a_cause: bool = True) -> Symptom:
    """An explainer that sees only the unclaimed rows."""
    return Symptom(
        RULE,
        "",
        lambda ledger, unclaimed: _explanations(find, PeakRise.of(ledger, unclaimed.memory)),
        names_a_cause,
    )
