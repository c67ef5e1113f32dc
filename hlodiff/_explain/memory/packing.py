"""More is allocated than is ever live."""

from __future__ import annotations

from hlodiff._explain.memory.rise import MemoryCause, PeakRise, memory_symptom
from hlodiff._ledger.module import RowSet
from hlodiff._wording import size


def _worse_packing(rise: PeakRise) -> MemoryCause | None:
    number = len(rise.ledger.memory_rows) - 1
    slack = rise.ledger.memory_rows[number]
    # Against estimated buffers, the slack is mostly the estimate's error.
    known = rise.before.basis == rise.after.basis == "assignment"
    if not known or number not in rise.unclaimed or not rise.accounts_for(slack.change):
        return None
    return MemoryCause(
        f"The compiler packs the temporaries less tightly: {size(slack.after_bytes)} is allocated "
        f"but unused at the peak, in place of {size(slack.before_bytes)}.",
        (),
        "Packing follows from the order and sizes of the buffers, so a scheduler flag may cure it.",
        (f"Live bytes go from {size(rise.before.live_bytes)} to {size(rise.after.live_bytes)}.",),
        further_rows=RowSet(memory=frozenset({number})),
    )


WORSE_PACKING = memory_symptom(_worse_packing)
