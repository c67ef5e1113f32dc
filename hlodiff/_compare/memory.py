"""A module's memory as plain values, which reports read and worker processes can send."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from hlodiff._align.alignment import Alignment
from hlodiff._compare.lazy import LazyTuple
from hlodiff._cost.memory.buffer_groups import Purpose, groups_at_peak
from hlodiff._cost.memory.liveness import BufferKind
from hlodiff._cost.memory.model import Basis, Buffer, Memory
from hlodiff._ir.kernels import Program
from hlodiff._ledger.memory import memory_rows
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram

_SHARE_OF_GROWTH = 0.02  # of the rise in the peak; a smaller buffer does not explain it


class LiveBuffer(NamedTuple):
    instruction: str
    shape: str
    bytes: int
    location: str | None
    kind: BufferKind = "temporary"


class BufferRow(NamedTuple):
    """A row of the memory account. Without a buffer on either side, it is the unused bytes."""

    before: LiveBuffer | None
    after: LiveBuffer | None
    before_bytes: int
    after_bytes: int
    group: int | None  # the index of the kernel group that writes it


class LineAtPeak(NamedTuple):
    """What one line, or one family of arguments, holds at the peak."""

    bytes: int
    purpose: Purpose
    location: str | None
    name: str  # of the argument, or of the operation
    shapes: str
    last_read_at: str | None


class MemoryUse(NamedTuple):
    basis: Basis
    peak: int
    live_bytes: int
    buffers: tuple[LiveBuffer, ...]  # live at the peak, the largest first
    host_bytes: int = 0
    lines: Sequence[LineAtPeak] = ()  # the largest first; what they leave of `peak` is unused
    curve: tuple[int, ...] = ()  # live bytes, in run order
    curve_names: tuple[str, ...] = ()  # of the instructions
    peak_at: int = 0


def memory_use(side: PricedProgram) -> MemoryUse | None:
    memory, program = side.memory, side.program
    if memory is None:
        return None
    return MemoryUse(
        memory.basis,
        memory.peak,
        memory.live_bytes,
        tuple([_live(buffer, program) for buffer in memory.buffers]),
        memory.host_bytes,
        LazyTuple(partial(_lines_at_peak, memory, program)),
        memory.curve.live_bytes,
        tuple([instruction.name for instruction in memory.curve.instructions]),
        memory.curve.peak,
    )


def _lines_at_peak(memory: Memory, program: Program) -> Iterator[LineAtPeak]:
    for held in groups_at_peak(memory, program):
        yield LineAtPeak(held.bytes, held.purpose, held.location, held.name, held.shapes, held.last_read_at)


def _live(buffer: Buffer, program: Program) -> LiveBuffer:
    return LiveBuffer(
        buffer.instruction.name, buffer.shape.logical, buffer.bytes, buffer.location(program), buffer.kind
    )


def buffer_rows(ledger: Ledger) -> Sequence[BufferRow]:
    # Without the ledger, which would keep every module's costs and emitted code alive.
    return LazyTuple(partial(_buffer_rows, ledger.alignment, ledger.before.memory, ledger.after.memory))


def _buffer_rows(alignment: Alignment, before: Memory | None, after: Memory | None) -> Iterator[BufferRow]:
    group_of = {k: n for n, group in enumerate(alignment.groups) for k in (*group.before, *group.after)}
    for row in memory_rows(alignment, before, after):
        maker = (row.after.writer if row.after else None) or (row.before.writer if row.before else None)
        yield BufferRow(
            _live(row.before, alignment.before) if row.before else None,
            _live(row.after, alignment.after) if row.after else None,
            row.before_bytes,
            row.after_bytes,
            group_of[maker] if maker else None,
        )


def grown_buffers(ledger: Ledger) -> tuple[LiveBuffer, ...]:
    """Where the compiler's figure for the peak rose, the new or larger buffers, the largest first."""
    before, after = ledger.before.memory, ledger.after.memory
    if before is None or after is None or after.estimated or after.peak <= before.peak:
        return ()
    least = _SHARE_OF_GROWTH * (after.peak - before.peak)
    grown = [
        row.after for row in ledger.memory_rows if row.after and row.after_bytes - row.before_bytes >= least
    ]
    return tuple(_live(buffer, ledger.after.program) for buffer in sorted(grown, key=lambda b: -b.bytes))
