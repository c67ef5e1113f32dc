"""The memory that comes with a cause of another kind, such as a wider type or a new collective."""

from __future__ import annotations

from hlodiff._explain.memory.rise import RULE, PeakRise, buffers_phrase
from hlodiff._ledger.module import Ledger, RowSet
from hlodiff._wording import size

_LEAST_SHARE = 0.03  # of the peak before; less is not worth a sentence
_MEMORY_RULES = (RULE, "alias-lost")


def memory_effect(rule: str, ledger: Ledger, rows: RowSet) -> tuple[str, ...]:
    """A sentence on what a finding's rows add to the peak, if that is much."""
    rise = PeakRise.of(ledger, rows.memory) if rows.memory and rule not in _MEMORY_RULES else None
    if rise is None or not rise.rows or rise.net(rows.memory) < _LEAST_SHARE * rise.before.peak:
        return ()
    largest = rise.largest(rise.rows)
    purpose = "" if largest.purpose in ("temporary", "argument") else f" ({largest.purpose})"
    return (
        f"{size(rise.net(rows.memory))} more is live at the peak, above all "
        f"{buffers_phrase(largest)}{purpose}.",
    )
