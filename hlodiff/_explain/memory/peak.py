"""A higher peak for which no cause is known: the lines that hold more, and where the peak lies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from hlodiff._cost.memory.model import Memory
from hlodiff._cost.memory.residuals import phase_of
from hlodiff._explain.memory.rise import MemoryCause, PeakRise, added_bytes, buffers_phrase, memory_symptom
from hlodiff._explain.phrases import at_line
from hlodiff._ir.kernels import Program
from hlodiff._ledger.module import RowSet
from hlodiff._wording import size

_DISCOUNT = 0.5  # any changed program has some new buffers, so only this share of their bytes counts
_PHASE_WORDS = {
    "forward": "",
    "backward": " in the backward pass",
    "recomputation": " in the backward pass",
    None: "",
}


def _moment(memory: Memory, program: Program) -> str:
    curve = memory.curve
    kernel = next(filter(None, map(program.kernel_of.get, curve.instructions[curve.peak :])), None)
    return (
        f"{kernel.name}{at_line(program.user_line(kernel))}{_PHASE_WORDS[phase_of(kernel)]}" if kernel else ""
    )


def _circumstances(rise: PeakRise) -> Iterator[str]:
    was, now = _moment(rise.before, rise.program_before), _moment(rise.after, rise.program_after)
    if was and now:
        yield f"The peak comes during {now}; before, during {was}."
    if rise.before.basis == rise.after.basis == "assignment":
        live = rise.after.live_bytes - rise.before.live_bytes
        yield f"Live bytes change by {size(live, True)}, and slack by {size(rise.bytes - live, True)}."


def _higher_peak(rise: PeakRise) -> MemoryCause:
    by_line: Counter[str | None] = Counter()
    for row in map(rise.ledger.memory_rows.__getitem__, rise.unclaimed):
        if row.after:
            by_line[row.after.location(rise.program_after)] += row.change
        elif row.before:
            by_line[row.before.location(rise.program_before)] += row.change
    rows = [row for row in rise.rows if by_line[row.after.location(rise.program_after)] > 0]
    added = [row for row in rows if row.before is None]
    message = f"Peak memory is {size(rise.after.peak)} in place of {size(rise.before.peak)}"
    if added and rise.accounts_for(_DISCOUNT * added_bytes(added)):
        message, rows = f"{message}, with new buffers{rise.largest_part(added)}", added
    elif rows:
        message += f", for no known cause. It holds more of {buffers_phrase(rise.largest(rows))}"
    return MemoryCause(
        f"{message}.",
        rows,
        "`hlodiff check` lists what fills each build's peak.",
        tuple(_circumstances(rise)),
        further_rows=RowSet(memory=frozenset(rise.unclaimed)),
    )


PEAK_MEMORY_GREW = memory_symptom(_higher_peak, names_a_cause=False)
