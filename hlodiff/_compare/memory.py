"""A module's memory as results hold it: plain values, without the program."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from hlodiff._cost.memory.model import Basis, Buffer
from hlodiff._ir.kernels import Program
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import Priced

_SHARE_OF_GROWTH = 0.02  # a smaller buffer does not explain a rise in memory


class LiveBuffer(NamedTuple):
    instruction: str
    shape: str
    bytes: int
    location: str | None


@dataclass(frozen=True, slots=True)
class MemoryUse:
    basis: Basis
    peak: int
    live_bytes: int
    buffers: tuple[LiveBuffer, ...]  # live at the peak, the largest first


def memory_use(side: Priced) -> MemoryUse | None:
    memory = side.memory
    if memory is None:
        return None
    buffers = tuple(_live(buffer, side.program) for buffer in memory.buffers)
    return MemoryUse(memory.basis, memory.peak, memory.live_bytes, buffers)


def _live(buffer: Buffer, program: Program) -> LiveBuffer:
    return LiveBuffer(buffer.instruction.name, buffer.shape.logical, buffer.bytes, buffer.location(program))


def grown_buffers(ledger: Ledger) -> tuple[LiveBuffer, ...]:
    """Where the compiler's figure for the peak rose, the new or larger buffers, the largest first."""
    old, new = ledger.old.memory, ledger.new.memory
    if old is None or new is None or new.estimated or new.peak <= old.peak:
        return ()
    least = _SHARE_OF_GROWTH * (new.peak - old.peak)
    grown = [
        row.after for row in ledger.memory_rows if row.after and row.after_bytes - row.before_bytes >= least
    ]
    return tuple(_live(buffer, ledger.new.program) for buffer in sorted(grown, key=lambda b: -b.bytes))
