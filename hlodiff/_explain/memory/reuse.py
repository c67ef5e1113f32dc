"""Values that used to lie in a donated argument's buffer, although the argument is still donated."""

from __future__ import annotations

from hlodiff._cost.memory.flow import Storage
from hlodiff._explain.memory.rise import Cause, Rise, Risen, at, late, total
from hlodiff._explain.neighbours import present
from hlodiff._ir.donations import donations
from hlodiff._ledger.memory_pairs import content_number
from hlodiff._wording import counted, size


def _lender(rise: Rise, row: Risen) -> Storage | None:
    home = rise.old.home(row.before)
    return home.lender if home and home.lender and home.lender.kind == "argument" else None


def _not_reused(rise: Rise) -> Cause | None:
    if len(donations(rise.program.module)) < len(donations(rise.old_program.module)):
        return None
    lenders = {row: lender for row in rise.rows if row.growth <= 1 and (lender := _lender(rise, row))}
    rows = list(lenders)
    if not rows or not rise.accounts_for(total(rows)):
        return None
    buffer, parameter = rows[0].after, lenders[rows[0]].values[0].instruction
    others = (
        f", and so do {counted(len(rows) - 1, 'more temporary', 'more temporaries')}" if len(rows) > 2 else ""
    )
    return Cause(
        f"{buffer.instruction.name}, {buffer.shape.logical}, does not reuse the donated buffer of parameter "
        f"{parameter.form.argument} any more. It takes {size(buffer.bytes)} of its own{others}.",
        rows,
        "The argument is still donated. Look for a later use of it in your code; "
        "if there is none, this is the compiler's choice, and `hlodiff bisect` finds the release.",
    )


def _not_overwritten(rise: Rise) -> Cause | None:
    """The new state went straight over the old one, which is now still needed."""
    matching, old, new = rise.ledger.alignment.matching, rise.old.flow, rise.new.flow
    if not (matching and old and new):
        return None
    donated = (s.values for s in old.storages if s.kind == "argument" and len(s.values) > 1)
    arguments = {content_number(matching, True, values[-1]): values[0] for values in donated}
    partners, readers = rise.ledger.alignment.parameter_pairs(), {}
    for row in rise.rows:
        value = row.after.value
        number = content_number(matching, False, value) if value and row.after.kind == "temporary" else None
        was = arguments.get(number) if isinstance(number, int) else None
        argument = (
            new.value(partners[was.instruction], was.index) if was and was.instruction in partners else None
        )
        if value and argument and argument.readers and argument.end > value.start:
            readers[row] = argument.instruction, rise.program.kernel_of.get(argument.readers[-1])
    rows = list(readers)
    if not rows or not rise.accounts_for(total(rows)):
        return None
    parameter, reader = readers[rows[0]]
    later = f"{reader.name}{at(rise.program.user_line(reader))}" if reader else "a later kernel"
    return Cause(
        f"New values cannot reuse their donated buffers, since {later} still reads the old parameter "
        f"{parameter.form.argument}. Old and new are live together, "
        f"{size(total(rows))} more{rise.chiefly(rows)}.",
        rows,
        "Finish every use of the old value before the new one is computed, or do both in one expression.",
        kernels=present(reader),
    )


ARGUMENT_STILL_READ = late(_not_overwritten)
ARGUMENT_NOT_REUSED = late(_not_reused)
