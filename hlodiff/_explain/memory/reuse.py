"""Values that used to lie in a donated argument's buffer, although the argument is still donated."""

from __future__ import annotations

from hlodiff._cost.memory.liveness import Storage
from hlodiff._explain.memory.rise import GrownRow, MemoryCause, PeakRise, added_bytes, memory_symptom
from hlodiff._explain.neighbours import without_none
from hlodiff._explain.phrases import at_line
from hlodiff._ir.donations import donations
from hlodiff._ledger.memory_pairs import content_number
from hlodiff._wording import counted, size


def _lender(rise: PeakRise, row: GrownRow) -> Storage | None:
    home = rise.before.placement(row.before)
    return home.lender if home and home.lender and home.lender.kind == "argument" else None


def _not_reused(rise: PeakRise) -> MemoryCause | None:
    if len(donations(rise.program_after.module)) < len(donations(rise.program_before.module)):
        return None
    lenders = {row: lender for row in rise.rows if row.growth <= 1 and (lender := _lender(rise, row))}
    rows = list(lenders)
    if not rise.is_explained_by(rows):
        return None
    buffer, parameter = rows[0].after, lenders[rows[0]].values[0].instruction
    others = (
        f", and so do {counted(len(rows) - 1, 'more temporary', 'more temporaries')}" if len(rows) > 2 else ""
    )
    return MemoryCause(
        f"{buffer.instruction.name}, {buffer.shape.logical}, does not reuse the donated buffer of parameter "
        f"{parameter.form.argument} any more. It takes {size(buffer.bytes)} of its own{others}.",
        rows,
        "The argument is still donated. Look for a later use of it in your code; "
        "if there is none, this is the compiler's choice, and `hlodiff bisect` finds the release.",
    )


def _not_overwritten(rise: PeakRise) -> MemoryCause | None:
    """A new value used to overwrite its donated argument, which is now still read afterwards."""
    matching, before, after = rise.ledger.alignment.matching, rise.before.liveness, rise.after.liveness
    if not (matching and before and after):
        return None
    donated = (s.values for s in before.storages if s.kind == "argument" and len(s.values) > 1)
    arguments = {content_number(matching, True, values[-1]): values[0] for values in donated}
    partners, readers = rise.ledger.alignment.parameter_pairs(), {}
    for row in rise.rows:
        value = row.after.value
        number = content_number(matching, False, value) if value and row.after.kind == "temporary" else None
        was = arguments.get(number) if isinstance(number, int) else None
        if value is None or was is None or was.instruction not in partners:
            continue
        argument = after.value(partners[was.instruction], was.index)
        if argument and argument.readers and argument.end > value.start:
            readers[row] = argument.instruction, rise.program_after.kernel_of.get(argument.readers[-1])
    rows = list(readers)
    if not rise.is_explained_by(rows):
        return None
    parameter, reader = readers[rows[0]]
    later = f"{reader.name}{at_line(rise.program_after.user_line(reader))}" if reader else "a later kernel"
    return MemoryCause(
        f"New values cannot reuse their donated buffers, since {later} still reads the old parameter "
        f"{parameter.form.argument}. Old and new are live together, "
        f"{size(added_bytes(rows))} more{rise.largest_part(rows)}.",
        rows,
        "Finish every use of the old value before the new one is computed, or do both in one expression.",
        kernels=without_none(reader),
    )


ARGUMENT_STILL_READ = memory_symptom(_not_overwritten)
ARGUMENT_NOT_REUSED = memory_symptom(_not_reused)
