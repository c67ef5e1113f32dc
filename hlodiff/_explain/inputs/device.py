"""Two builds for different chips."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, NeutralChange
from hlodiff._ledger.module import Ledger, RowSet

_SAME_WORK_FACTOR = 1.25  # times the flops: each chip pads and recomputes a little differently


def _other_device(ledger: Ledger) -> Iterator[Explanation]:
    before, after = ledger.before.device, ledger.after.device
    if (before.name, before.memory_bandwidth) != (after.name, after.memory_bandwidth):
        # What a row would have cost on the other chip is unknown, so it takes those that do the same work.
        same_work = frozenset(
            n
            for n, row in enumerate(ledger.time_rows)
            if row.after.flops <= row.before.flops * _SAME_WORK_FACTOR
        )
        yield Explanation(
            f"It is compiled for {after.name} ({after.memory_bandwidth:,.0f} GB/s) in place of {before.name} "
            f"({before.memory_bandwidth:,.0f} GB/s), so the same work takes another time.",
            (),
            kind=f"{before.name} -> {after.name}",
            rows=RowSet(same_work),
        )


DEVICE_CHANGED = NeutralChange(
    "device-changed",
    "To compare the programs alone, compile both for one chip: `hlodiff compile --device`.",
    _other_device,
)
