"""Memory from the compiler's buffer assignment.

XLA's own list of what is live at the peak counts shared buffers twice and leaves others out. So this takes
the addresses that live values cover at each moment, and adds arguments, constants and outputs, which are
allocated for the whole run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from hlodiff._cost.memory.estimate import largest_first, summed
from hlodiff._cost.memory.files import Allocation, AssignedValue, LiveRanges
from hlodiff._cost.memory.liveness import ArrayValue, Liveness, Storage
from hlodiff._cost.memory.model import Buffer, Memory, MemoryCurve, Placement, space_of
from hlodiff._ir.kernels import Program
from hlodiff._ir.model import Instruction


@dataclass(slots=True, eq=False)
class _Slice:
    """A value at its address, for a span of the schedule."""

    listed: AssignedValue
    instruction: Instruction
    value: ArrayValue | None
    start: int
    end: int
    size: int


class _SliceFinder:
    """Finds the compiler's values in the text, and their live ranges in our schedule."""

    def __init__(self, liveness: Liveness, live: LiveRanges | None) -> None:
        self._liveness, self._live = liveness, live
        self._named = {instruction.name: instruction for instruction in liveness.schedule}
        # What runs inside an asynchronous start is listed just before it, and takes its position.
        position = len(liveness.schedule) - 1
        self._positions = [position]
        for name in reversed(live.sequence if live else ()):
            if instruction := self._named.get(name):
                position = liveness.position[instruction]
            self._positions.append(position)
        self._positions.reverse()
        self._async_results: defaultdict[str, list[ArrayValue]] = defaultdict(list)
        for instruction in reversed(liveness.schedule):
            if instruction.opcode == "async-start" and not live:
                for value in liveness.result_of(instruction):
                    self._async_results[value.shape.text].append(value)

    def slice_of(self, listed: AssignedValue) -> _Slice | None:
        liveness, instruction = self._liveness, self._named.get(listed.name)
        value = liveness.value(instruction, listed.path) if instruction else None
        if self._live is None:
            if instruction is None and self._async_results[listed.shape]:
                value = self._async_results[listed.shape].pop()
            if value is None:
                return None
            return _Slice(
                listed, value.instruction, value, value.storage.start, value.storage.end, listed.size
            )
        span = self._live.ranges.get((listed.name, listed.path))
        if span is None:
            return None
        start, end = sorted(self._positions[min(n, len(self._positions) - 1)] for n in span)
        if instruction is None:
            instruction = liveness.schedule[start]
            results = [v for v in liveness.result_of(instruction) if v.shape.text == listed.shape]
            value = next((v for v in results if v.index[1:] == listed.path), next(iter(results), None))
        return _Slice(listed, instruction, value, start, end, listed.size)


def _without_overlap(pieces: list[_Slice]) -> Iterator[_Slice]:
    """Values at one address overlap in time where one replaces another. This leaves one at each moment."""
    at_offset = defaultdict(list)
    for piece in sorted(pieces, key=lambda piece: piece.start):
        at_offset[piece.listed.offset].append(piece)
    for current, *later in at_offset.values():
        for piece in later:
            if piece.start <= current.end and piece.size < current.size:
                piece.start = current.end + 1
                if piece.start > piece.end:
                    continue
            elif piece.start <= current.end:
                piece.start, piece.end = max(piece.start, current.start), max(piece.end, current.end)
                current.end = piece.start - 1
            if current.start <= current.end:
                yield current
            current = piece
        yield current


def _owner(allocation: Allocation, pieces: list[_Slice]) -> _Slice | None:
    """The argument, constant or output that an allocation is for. Temporaries may borrow it meanwhile."""
    if allocation.kind == "temporary" or not pieces:
        return None
    fitting = [t for t in pieces if t.value and t.value.storage.kind == allocation.kind]
    return max(fitting or pieces, key=lambda piece: (piece.size, piece.end))


def _buffer(piece: _Slice, size: int, allocation: Allocation, program: Program, liveness: Liveness) -> Buffer:
    if piece.value:
        return Buffer.of(piece.value, size, program, liveness)
    instruction = piece.instruction
    writer = program.kernel_of.get(instruction)
    return Buffer(
        instruction, piece.listed.path, instruction.shape, size, allocation.kind, writer, None, None
    )


def assigned(
    program: Program, liveness: Liveness, allocations: list[Allocation], live: LiveRanges | None
) -> Memory:
    """Without the compiler's live ranges, those of `liveness` are used."""
    finder, last = _SliceFinder(liveness, live), len(liveness.schedule) - 1
    placements: dict[Storage, Placement] = {}
    device: list[tuple[Allocation, _Slice | None, list[_Slice]]] = []
    host_bytes = 0
    for allocation in allocations:
        space = space_of(allocation.color, program.backend)
        pieces = [piece for listed in allocation.values if (piece := finder.slice_of(listed))]
        owner = _owner(allocation, pieces)
        lender = owner.value.storage if owner and owner.value else None
        for value in filter(None, (piece.value for piece in pieces)):
            placements.setdefault(
                value.storage, Placement(space, None if value.storage is lender else lender)
            )
        if space == "host":
            host_bytes += allocation.size
        elif space == "device":
            if owner and allocation.kind in ("argument", "constant"):
                owner.start, owner.end, owner.size = 0, last, allocation.size
                pieces = [owner]
            device.append((allocation, owner, list(_without_overlap(pieces))))

    spans = [(t.start, t.end, t.size) for _, owner, pieces in device if not owner for t in pieces]
    curve = summed(
        [*spans, *((0, last, allocation.size) for allocation, owner, _ in device if owner)], last + 1
    )
    at = curve.index(max(curve))
    buffers = []
    for allocation, owner, pieces in device:
        covered = used = 0
        for piece in sorted((t for t in pieces if t.start <= at <= t.end), key=lambda t: t.listed.offset):
            top = min(piece.listed.offset + piece.size, allocation.size)
            if (size := top - max(piece.listed.offset, covered)) > 0:
                buffers.append(_buffer(piece, size, allocation, program, liveness))
                covered, used = top, used + size
        if owner:  # an output that is yet to be written, less what a temporary borrows of it
            buffers.append(_buffer(owner, allocation.size - used, allocation, program, liveness))
    total = sum(buffer.bytes for buffer in buffers)
    return Memory(
        "assignment",
        sum(allocation.size for allocation, *_ in device),
        sum(allocation.size for allocation, *_ in device if allocation.kind == "temporary"),
        host_bytes,
        largest_first(buffers),
        MemoryCurve(tuple(liveness.schedule), tuple([min(size, total) for size in curve]), at),
        liveness,
        placements,
    )
