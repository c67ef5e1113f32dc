"""The same values in larger arrays."""

from __future__ import annotations

from collections import Counter

from hlodiff._cost.memory.buffer_groups import operation_name, purpose_of
from hlodiff._cost.memory.model import Buffer
from hlodiff._explain.memory.rise import MemoryCause, PeakRise, added_bytes, memory_symptom
from hlodiff._explain.phrases import at_line
from hlodiff._wording import counted, size

_ADVICE = {
    "workspace": "See whether its operation changed library or algorithm (--all).",
    "type": "Look for a cast, or for an operand or constant of the wider type that promotes it.",
    "shape": "Look for a changed size, a broadcast, or a sharding that no longer splits it.",
}


def _how(before: Buffer, after: Buffer, rise: PeakRise) -> str:
    if purpose_of(after, rise.program_after) == "workspace":
        return "workspace"
    return "type" if before.shape.count == after.shape.count else "shape"


def _larger(rise: PeakRise) -> MemoryCause | None:
    grown = {row: row.before for row in rise.rows if row.before and row.growth > 1}
    bytes_by_way: Counter[str] = Counter()
    for row, before in grown.items():
        bytes_by_way[_how(before, row.after, rise)] += row.after.shape.bytes - before.shape.bytes
    if not bytes_by_way or not rise.accounts_for(bytes_by_way.total(), added_bytes(grown)):
        return None
    how = bytes_by_way.most_common(1)[0][0]
    first = next(row for row, before in grown.items() if _how(before, row.after, rise) == how)
    before, after = grown[first], first.after
    subject = f"{operation_name(after)}{at_line(after.location(rise.program_after))}"
    if how == "workspace":
        sizes = f"{size(after.shape.bytes)} in place of {size(before.shape.bytes)}"
        message = f"The library's workspace for {subject} is {sizes}"
    else:
        is_saved = purpose_of(after, rise.program_after) == "saved for backward"
        saved = ", saved for the backward pass," if is_saved else ""
        message = (
            f"The result of {subject}{saved} {'has a wider type' if how == 'type' else 'is larger'}: "
            f"{after.shape.logical} in place of {before.shape.logical}"
        )
    others = f" In all, {counted(len(grown), 'buffer')} at the peak grew." if len(grown) > 1 else ""
    return MemoryCause(f"{message}.{others}", list(grown), _ADVICE[how])


LARGER_BUFFERS = memory_symptom(_larger)
