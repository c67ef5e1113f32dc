"""A loop uses its buffers again on every trip, unless it is unrolled, or they are hoisted or stacked."""

from __future__ import annotations

from collections import Counter

from hlodiff._cost.memory.buffer_groups import operation_name
from hlodiff._cost.memory.model import Memory
from hlodiff._cost.memory.residuals import is_residual, loop_around, stacking_loop
from hlodiff._explain.memory.rise import (
    GrownRow,
    MemoryCause,
    PeakRise,
    added_bytes,
    memory_regression,
    memory_symptom,
)
from hlodiff._explain.neighbours import loop_depth, loops_around
from hlodiff._explain.phrases import at_line
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.loops import trip_count
from hlodiff._ir.sources import op_name, phase
from hlodiff._wording import counted, size

# Of a cause's bytes. With this much in larger arrays, the slices got larger; else the loop was unrolled.
_LARGER_SHARE = 0.5


def _writers_before(rise: PeakRise) -> dict[tuple[str | None, str], Kernel]:
    """By line and operation, since a loop body pairs with only one of its unrolled copies."""
    program = rise.program_before
    made = ((buffer.writer, buffer) for buffer in rise.before.all_buffers(program) if buffer.writer)
    by_trips = sorted((item for item in made if item[1].shape.count > 1), key=lambda item: item[0].trips)
    return {(buffer.location(program), operation_name(buffer)): maker for maker, buffer in by_trips}


def _shortened_loops(rise: PeakRise) -> dict[Kernel, int]:
    """The loops of the build before that now make fewer trips, with how many. One that is gone makes none."""
    shortened = {
        pair.before: pair.after_trips
        for pair in rise.ledger.loop_pairs()
        if pair.after_trips < pair.before_trips
    }
    before, after = (list(side.kernels_with("while")) for side in (rise.ledger.before, rise.ledger.after))
    if len(after) < len(before):
        # A nest of loops may be one group of the alignment. If it got shallower, its outermost is gone.
        kept, deepest = set(rise.ledger.counterparts(after)), max(map(loop_depth, after), default=-1)
        nests = {loops_around(loop)[-1] for loop in before if loop_depth(loop) > max(deepest, 0)}
        shortened.update((loop, 0) for loop in before if loop not in kept or loop in nests)
    return shortened


def _fewer_trips(rise: PeakRise) -> MemoryCause | None:
    if not (shortened := _shortened_loops(rise)):
        return None
    writers, rows, loops = _writers_before(rise), [], Counter[Kernel]()
    for row in rise.rows:
        buffer = row.after
        if buffer.kind != "temporary" or buffer.writer is None:
            continue
        place = buffer.location(rise.program_after), operation_name(buffer)
        writer_before = row.before.writer if row.before else writers.get(place)
        if writer_before is None or writer_before.trips <= buffer.writer.trips:
            continue
        if loop := next((loop for loop in loops_around(writer_before) if loop in shortened), None):
            rows.append(row)
            loops[loop] += row.change
    if not rise.is_explained_by(rows):
        return None
    loop = loops.most_common(1)[0][0]
    trips, line = trip_count(loop.instruction), rise.program_before.user_line(loop)
    which = f"The loop{f' of {trips:,} trips' if trips else ''} that was{at_line(line) or ' there'}"
    fewer = f"makes {counted(shortened[loop], 'trip')}" if shortened[loop] else ""
    effects = []
    larger = [row for row in rows if row.before and row.growth > 1]
    if added_bytes(larger) >= _LARGER_SHARE * added_bytes(rows):
        message = f"{which} {fewer or 'is gone'}, so more of what it made a slice at a time is live at once"
        advice = "Work in smaller slices again (jax.lax.map or scan), or with a smaller batch."
    else:
        unrolled = f"is unrolled and {fewer}" if fewer else "is unrolled"
        message = f"{which} {unrolled}, so buffers that its trips shared are live together"
        advice = "Use jax.lax.scan without unrolling: the compiler cannot interleave its trips."
        again = added_bytes(row for row in rows if phase(row.after.origin.metadata) == "recomputation")
        if rise.accounts_for(again):
            effects.append(f"{size(again)} of it is recomputation, which saves nothing if it runs early.")
    return MemoryCause(
        f"{message}: {size(added_bytes(rows))}{rise.largest_part(rows)}.",
        rows,
        advice,
        tuple(effects),
        line=line,
    )


def _read_in_loop(row: GrownRow, program: Program) -> Kernel | None:
    """The loop in which it is read, if it is made outside that."""
    readers = (program.kernel_of.get(reader) for reader in row.after.value.readers) if row.after.value else ()
    inner = next((reader for reader in readers if loop_depth(reader) > loop_depth(row.after.writer)), None)
    return loop_around(inner) if inner else None


def _left_a_loop(row: GrownRow, program_before: Program) -> bool:
    if not (row.before and row.after.writer) or stacking_loop(row.before, program_before):
        return False
    return loop_depth(row.before.writer) > loop_depth(row.after.writer)


def _hoisted(rise: PeakRise) -> MemoryCause | None:
    moved_out = (row for row in rise.rows if _left_a_loop(row, rise.program_before))
    found = {row: loop for row in moved_out if (loop := _read_in_loop(row, rise.program_after))}
    rows = list(found)
    if not rise.is_explained_by(rows):
        return None
    whole = " for all trips at once" if rows[0].growth > 1 else ""
    return MemoryCause(
        f"{size(added_bytes(rows))} is computed before the loop {found[rows[0]].name}{whole} in place of "
        f"inside it, and stays live throughout{rise.largest_part(rows)}.",
        rows,
        "Compute it in the loop's body, behind jax.lax.optimization_barrier if the compiler hoists it.",
        kernels=(found[rows[0]],),
    )


def _is_scan(loop: Kernel) -> bool:
    """The user's own, and not the loop to which the compiler expands a scatter."""
    return op_name(loop.instruction.metadata).partition("[")[0].endswith(("while", "scan"))


def _stacked(rise: PeakRise) -> MemoryCause | None:
    def is_new(row: GrownRow) -> bool:
        more_dimensions = row.before and len(row.after.shape.dimensions) > len(row.before.shape.dimensions)
        return row.growth > 1 and (row.before is None or bool(more_dimensions))

    added = (row for row in rise.rows if row.after.kind == "temporary" and is_new(row))
    stacks = {row: loop for row in added if (loop := stacking_loop(row.after, rise.program_after))}
    rows = [
        row
        for row, loop in stacks.items()
        if _is_scan(loop) and not is_residual(row.after, rise.program_after)
    ]
    if not rise.is_explained_by(rows):
        return None
    stacked_before = _stacked_bytes(rise.before, rise.program_before)
    if not rise.accounts_for(_stacked_bytes(rise.after, rise.program_after) - stacked_before):
        return None
    loop = stacks[rows[0]]
    return MemoryCause(
        f"The loop{at_line(rise.program_after.user_line(loop)) or ' ' + loop.name} stacks the results of "
        f"all its trips, which takes {size(added_bytes(rows))} more{rise.largest_part(rows)}.",
        rows,
        "If only their sum or mean is needed, accumulate it in the carry of a scan.",
        kernels=(loop,),
    )


def _stacked_bytes(memory: Memory, program: Program) -> int:
    return sum(buffer.bytes for buffer in memory.all_buffers(program) if stacking_loop(buffer, program))


STACKED = memory_symptom(_stacked)
FEWER_TRIPS = memory_regression(_fewer_trips)
HOISTED = memory_symptom(_hoisted)
