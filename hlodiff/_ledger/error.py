"""By how much an estimated change may be off."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from hlodiff._cost.devices import OVERHEADS
from hlodiff._cost.program import sum_costs
from hlodiff._ledger.figures import Figures
from hlodiff._ledger.pricing import code_error

if TYPE_CHECKING:
    from hlodiff._ledger.module import Ledger, TimeRow

_LEAST_CHANGE = 0.05  # of a row's time: where the model sees no change, its errors on the two sides cancel
_MOST_HIDDEN_WORK = 3  # times its estimate: what a library may do inside a kernel besides reading and writing
_LIBRARY_WORKSPACE = 32 << 20  # bytes, for cuBLAS
# Shares of the peak, for a module in which every kernel changed:
_REPACKING_ERROR = 0.07  # the compiler packs it anew
_LIVENESS_ERROR = 0.3  # without a buffer assignment, where only the text tells what is live
_NO_ERROR = Figures()


def error_of_rows(ledger: Ledger, rows: Iterable[TimeRow]) -> Figures:
    changed = [r for r in rows if abs(r.after.busy_ns - r.before.busy_ns) > _LEAST_CHANGE * r.before.busy_ns]
    unsure = [row.before for row in changed]
    if _other_compiler(ledger):
        unsure += [row.after for row in changed]
    share, total = OVERHEADS[ledger.before.device.backend].kernel_error, sum_costs(unsure)
    return Figures(share * total.ns, share * total.busy_ns)


def error_of_module(ledger: Ledger, before: Figures) -> Figures:
    if ledger.is_one_program and not ledger.edits.other_release:
        return _NO_ERROR
    rows = ledger.time_rows
    release_error = OVERHEADS[ledger.before.device.backend].release_error if _other_compiler(ledger) else 0
    hidden = _hidden_ns(ledger)
    rebuilt = sum(row.before.ns for row in rows if row.group.status != "same") / (before.ns or 1)
    estimated = any(side.memory and side.memory.estimated for side in (ledger.before, ledger.after))
    shift = max(rebuilt * _LIVENESS_ERROR * estimated, (1 if release_error else rebuilt) * _REPACKING_ERROR)
    whole = Figures(
        release_error * before.ns + hidden,
        release_error * before.busy_ns + hidden,
        memory_bytes=shift * before.memory_bytes + _new_workspace(ledger),
    )
    return error_of_rows(ledger, rows).plus(whole).plus(Figures(*code_error(ledger.before, ledger.after)))


def _other_compiler(ledger: Ledger) -> bool:
    """One compiler emits the same code for the same kernel. Two may differ in ways that HLO does not show."""
    edits = ledger.edits
    return edits.other_release or (edits.known and not edits.items and bool(ledger.differing))


def _new_workspace(ledger: Ledger) -> int:
    """A library asks for the same workspace at any size, so it says nothing of a small reproducer."""
    buffers = ((row.after, row.change) for row in ledger.memory_rows if row.after)
    grown = sum(change for buffer, change in buffers if buffer.is_library_scratch)
    return min(max(grown, 0), _LIBRARY_WORKSPACE)


def _hidden_ns(ledger: Ledger) -> float:
    """How much of a rise `before` may have had too, inside kernels that its HLO does not show."""
    risen = (row for row in ledger.time_rows if row.after.ns > row.before.ns)
    opaque = (row for row in risen if any(map(ledger.before.is_opaque, row.group.before)))
    return sum(min(row.after.ns - row.before.ns, _MOST_HIDDEN_WORK * row.before.busy_ns) for row in opaque)
