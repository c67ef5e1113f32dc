"""Memory from a module's text alone."""

from __future__ import annotations

from bisect import bisect, insort
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

from hlodiff._cost.memory.aliasing import reusable_operands
from hlodiff._cost.memory.liveness import ArrayValue, Liveness, Storage
from hlodiff._cost.memory.model import Buffer, Memory, MemoryCurve, Placement, space_of
from hlodiff._ir.donations import donations
from hlodiff._ir.kernels import Program
from hlodiff._ir.shape import memory_space, padded_bytes

# Donated arguments in which temporaries are placed. Each is tried with every temporary, and the largest
# give nearly all of the saving.
_MOST_LENDERS = 32


def summed(spans: Iterable[tuple[int, int, int]], length: int) -> list[int]:
    """The total at each position of (first position, last position, bytes).

    Without numpy: every diff comes here, and importing it takes longer than most diffs.
    """
    steps = [0] * (length + 1)
    for start, end, size in spans:
        steps[start] += size
        steps[end + 1] -= size
    return list(accumulate(steps[:length]))


def largest_first(buffers: Iterable[Buffer]) -> tuple[Buffer, ...]:
    return tuple(sorted((b for b in buffers if b.bytes), key=lambda b: -b.bytes))


def estimate(program: Program) -> Memory:
    """What is live at the peak of the schedule, without gaps between buffers."""
    liveness = Liveness(program.module)
    placements, sizes, on_host = {}, {}, []
    places: dict[str, tuple[Placement, int]] = {}  # there are few shapes
    for storage in liveness.storages:
        shape = storage.values[-1].shape
        if shape.text not in places:
            places[shape.text] = (
                Placement(space_of(memory_space(shape), program.backend)),
                padded_bytes(shape),
            )
        placement, size = places[shape.text]
        placements[storage] = placement
        if placement.space == "device":
            sizes[storage] = size
        elif placement.space == "host":
            on_host.append((storage.start, storage.end, size))
    if not program.module.scheduled:
        buffers = largest_first(
            Buffer.of(s.values[-1], sizes[s], program, liveness)
            for s in _signature_storages(program, liveness, sizes)
        )
        return Memory(
            "signature",
            sum(b.bytes for b in buffers),
            buffers=buffers,
            liveness=liveness,
            placements=placements,
        )
    overwritten = _overwritten_by_last_user(liveness, sizes)
    spans = {s: (s.start, s.end - (s in overwritten), size) for s, size in sizes.items()}
    for borrower, lender in _borrowers(liveness, spans).items():
        placements[borrower] = Placement("device", lender)
        del spans[borrower]
    live = summed(spans.values(), len(liveness.schedule))
    at = live.index(max(live))
    held = {s: size for s, (start, end, size) in spans.items() if start <= at <= end}
    reserved = _reserved_for_outputs(
        {s: size for s, size in sizes.items() if s.kind == "output" and s.start > at}, held
    )
    held.update(reserved)
    total = sum(held.values())
    waiting = summed(((0, s.start - 1, n) for s, n in reserved.items()), len(live))
    curve = tuple([min(now + later, total) for now, later in zip(live, waiting, strict=True)])
    return Memory(
        "schedule",
        total,
        host_bytes=max(summed(on_host, len(live))),
        buffers=largest_first(
            Buffer.of(_value_at(s, at), size, program, liveness) for s, size in held.items()
        ),
        curve=MemoryCurve(tuple(liveness.schedule), curve, at),
        liveness=liveness,
        placements=placements,
    )


def _reserved_for_outputs(outputs: dict[Storage, int], held: dict[Storage, int]) -> dict[Storage, int]:
    """Outputs are allocated from the start. Until it is written, each can hold one temporary at a time."""
    waiting = sorted((s for s in held if s.kind == "temporary"), key=lambda s: -s.end)
    done_by_then: list[int] = []
    room = {}
    for output in sorted(outputs, key=lambda s: s.start):
        while waiting and waiting[-1].end <= output.start:
            insort(done_by_then, held[waiting.pop()])
        fitting = bisect(done_by_then, outputs[output])
        room[output] = outputs[output] - (done_by_then.pop(fitting - 1) if fitting else 0)
    return room


def _value_at(storage: Storage, position: int) -> ArrayValue:
    return next((v for v in reversed(storage.values) if v.start <= position), storage.values[0])


def _overwritten_by_last_user(liveness: Liveness, sizes: dict[Storage, int]) -> set[Storage]:
    """Temporaries whose last reader writes a result of their shape over them."""
    dying = {s.end for s in sizes if s.kind == "temporary"}
    found: set[Storage] = set()
    for position in dying:
        instruction = liveness.schedule[position]
        results = (
            v for v in liveness.arrays(instruction) if v.storage.start == position and v.storage in sizes
        )
        wanted = Counter((v.shape.dimensions, sizes[v.storage]) for v in results)
        for operand in reusable_operands(instruction) if wanted else ():
            value = liveness.value(operand)
            if value is None or (storage := value.storage) in found or storage.kind != "temporary":
                continue
            room = operand.shape.dimensions, sizes.get(storage, -1)
            if storage.end == position and wanted[room] > 0:
                wanted[room] -= 1
                found.add(storage)
    return found


def _borrowers(liveness: Liveness, spans: dict[Storage, tuple[int, int, int]]) -> dict[Storage, Storage]:
    """Temporaries that fit into a donated argument, between its last reader and the writer of its output."""
    donated = [s for s in spans if s.kind == "argument" and len(s.values) > 1]
    idle = [s for s in donated if s.values[0].end < s.values[1].start]
    temporaries = sorted((s for s in spans if s.kind == "temporary"), key=lambda s: -spans[s][2])
    found: dict[Storage, Storage] = {}
    for lender in sorted(idle, key=lambda s: -spans[s][2])[:_MOST_LENDERS]:
        argument, output = lender.values[:2]
        overwritable = argument.instruction in reusable_operands(liveness.schedule[argument.end])
        taken = [(0, argument.end - overwritable), (output.start, len(liveness.schedule))]
        room = spans[lender][2]
        for storage in [s for s in temporaries if spans[s][2] <= room and s not in found]:
            start, end, _ = spans[storage]
            place = bisect(taken, (start, end))
            if 0 < place < len(taken) and taken[place - 1][1] < start and end < taken[place][0]:
                taken.insert(place, (start, end))
                found[storage] = lender
    return found


def _signature_storages(program: Program, liveness: Liveness, sizes: dict[Storage, int]) -> list[Storage]:
    """Arguments, constants and results. A donation that has no output yet will serve one of its size."""
    if not (donated := donations(program.module)):
        return [storage for storage in sizes if storage.kind != "temporary"]
    donors = (liveness.value(*buffer) for buffer, output in donated.items() if output is None)
    spare = Counter(sizes.get(value.storage) for value in donors if value and not value.storage.is_result)
    kept = []
    for storage, size in sizes.items():
        if storage.kind == "output" and spare[size] > 0:
            spare[size] -= 1
        elif storage.kind != "temporary":
            kept.append(storage)
    return kept
