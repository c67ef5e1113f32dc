"""A temporary that used to lie in a donated argument's buffer, while that stood idle."""

from __future__ import annotations

from hlodiff._cost.memory.flow import Storage
from hlodiff._explain.memory.rise import Cause, Rise, Risen, late, total
from hlodiff._ir.donations import donations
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


ARGUMENT_NOT_REUSED = late(_not_reused)
