"""Buffers that a loop used again on every trip, and that are now made outside it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from hlodiff._cost.memory.holdings import operation_name
from hlodiff._cost.memory.model import Buffer
from hlodiff._cost.memory.residuals import loop_around, stacking_loop
from hlodiff._explain.memory.rise import Cause, Rise, Risen, at, early, late, total
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.loops import trip_count
from hlodiff._ir.sources import phase
from hlodiff._wording import size

_LEAST_SHARE = 1e-3  # of the rise, for a row's history to be looked up


def _loops_around(kernel: Kernel | None) -> Iterator[Kernel]:
    while kernel and (kernel := loop_around(kernel)):
        yield kernel


def _depth(kernel: Kernel | None) -> int:
    return sum(1 for _ in _loops_around(kernel))


def _old_makers(rise: Rise) -> dict[tuple[str | None, str], Kernel]:
    """By line and operation, since a loop body pairs with only one of its unrolled copies."""
    program, flow = rise.old_program, rise.old.flow
    makers: dict[tuple[str | None, str], Kernel] = {}
    for value in flow.values if flow else ():
        if flow and value.shape.count > 1 and (buffer := Buffer.of(value, 0, program, flow)).maker:
            key = buffer.location(program), operation_name(buffer)
            if buffer.maker and (key not in makers or buffer.maker.trips > makers[key].trips):
                makers[key] = buffer.maker
    return makers


def _loop_count(program: Program) -> int:
    return sum(kernel.instruction.opcode == "while" for kernel in program.kernels)


def _vanished_loops(rise: Rise) -> list[Kernel]:
    group_of = rise.ledger.alignment.group_of_before
    loops = (k for k in rise.old_program.kernels if k.instruction.opcode == "while")
    return [k for k in loops if not any(new.instruction.opcode == "while" for new in group_of[k].after)]


def _loop_removed(rise: Rise) -> Cause | None:
    if _loop_count(rise.program) >= _loop_count(rise.old_program):
        return None
    vanished, makers = set(_vanished_loops(rise)), _old_makers(rise)
    rows, loops = [], Counter[Kernel]()
    for row in rise.rows:
        new = row.after
        if new.kind != "temporary" or new.maker is None or row.change < _LEAST_SHARE * rise.bytes:
            continue
        old = (
            row.before.maker if row.before else makers.get((new.location(rise.program), operation_name(new)))
        )
        around = list(_loops_around(old))
        if old and len(around) > _depth(new.maker) and old.trips > new.maker.trips:
            rows.append(row)
            loops[next((loop for loop in around if loop in vanished), around[-1])] += row.change
    if not rows or not rise.accounts_for(total(rows)):
        return None
    loop = loops.most_common(1)[0][0]
    trips, line = trip_count(loop.instruction), rise.old_program.user_line(loop)
    which = f"The loop{f' of {trips:,} trips' if trips else ''} that was{at(line) or ' there'}"
    if 2 * total(row for row in rows if row.before and row.growth > 1) >= total(rows):
        message = f"{which} is gone, so what it made a slice at a time is live as a whole"
        advice = "Work in slices again (jax.lax.map or scan), or with a smaller batch."
    else:
        message = f"{which} is unrolled, and buffers that its trips shared are live together"
        advice = "Use jax.lax.scan in place of a Python loop: the compiler cannot interleave its trips."
    early_ones = total(row for row in rows if phase(row.after.origin.metadata) == "recomputation")
    effect = f"{size(early_ones)} of it is recomputation, which the schedule runs long before it is needed."
    return Cause(
        f"{message}: {size(total(rows))}{rise.chiefly(rows)}.",
        rows,
        advice,
        (effect,) if rise.accounts_for(early_ones) and "unrolled" in message else (),
        line=line,
    )


def _read_in_loop(row: Risen, program: Program) -> Kernel | None:
    """The loop in which it is read, if it is made outside that."""
    readers = (program.kernel_of.get(reader) for reader in row.after.value.readers) if row.after.value else ()
    inner = next((reader for reader in readers if _depth(reader) > _depth(row.after.maker)), None)
    return loop_around(inner) if inner else None


def _hoisted(rise: Rise) -> Cause | None:
    found = {
        row: loop
        for row in rise.rows
        if row.before and row.after.maker and not stacking_loop(row.before, rise.old_program)
        if _depth(row.before.maker) > _depth(row.after.maker) and (loop := _read_in_loop(row, rise.program))
    }
    rows = list(found)
    if not rows or not rise.accounts_for(total(rows)):
        return None
    whole = " for all trips at once" if rows[0].growth > 1 else ""
    return Cause(
        f"{size(total(rows))} is computed before the loop {found[rows[0]].name}{whole} in place of "
        f"inside it, and stays live throughout{rise.chiefly(rows)}.",
        rows,
        "Compute it in the loop's body, behind jax.lax.optimization_barrier if the compiler hoists it.",
        kernels=(found[rows[0]],),
    )


LOOP_REMOVED = early(_loop_removed)
HOISTED = late(_hoisted)
