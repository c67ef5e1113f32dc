"""A TPU stores whole tiles, so a short minor dimension can multiply an array's size."""

from __future__ import annotations

from hlodiff._cost.memory.model import Buffer, Memory
from hlodiff._explain.memory.rise import MemoryCause, PeakRise, memory_regression
from hlodiff._ir.shape import padded_bytes
from hlodiff._ledger.module import RowSet
from hlodiff._wording import size

_WASTEFUL_FACTOR = 1.25  # times its data; less is the usual rounding


def _is_padded(buffer: Buffer | None) -> bool:
    return buffer is not None and padded_bytes(buffer.shape) > _WASTEFUL_FACTOR * buffer.shape.bytes


def _padding(memory: Memory) -> int:
    return sum(buffer.padding for buffer in memory.held.values())


def _was_as_padded(before: Buffer | None, after: Buffer) -> bool:
    def factor(buffer: Buffer) -> float:
        return padded_bytes(buffer.shape) / (buffer.shape.bytes or 1)

    return before is not None and _WASTEFUL_FACTOR * factor(before) > factor(after)


def _more_padding(rise: PeakRise) -> MemoryCause | None:
    if rise.program_after.backend != "tpu":
        return None
    rows = [row for row in rise.rows if _is_padded(row.after) and not _was_as_padded(row.before, row.after)]
    if not rise.is_explained_by(rows, _padding(rise.after) - _padding(rise.before)):
        return None
    worst, shape = rows[0].after, rows[0].after.shape
    minor = " x ".join(
        str(shape.dimensions[d]) for d in shape.minor_to_major[1::-1] if d < len(shape.dimensions)
    )
    tile = shape.layout_details.partition("T(")[2].partition(")")[0].replace(",", " x ")
    before, ledger_rows = rows[0].before, rise.ledger.memory_rows
    freed = frozenset(
        n for n in rise.unclaimed if ledger_rows[n].change < 0 and _is_padded(ledger_rows[n].before)
    )
    return MemoryCause(
        f"Tile padding makes {worst.instruction.name}, {shape.logical}, take {size(padded_bytes(shape))} for "
        f"{size(shape.bytes)} of data: its minor dimensions, {minor}, are rounded up to tiles of {tile}.",
        rows,
        "Keep a long dimension last: move short ones to the front, or split the array along them.",
        (f"It was {before.shape}, in {size(padded_bytes(before.shape))}.",) if before else (),
        further_rows=RowSet(memory=freed),
    )


TILE_PADDING = memory_regression(_more_padding)
