"""The forward pass keeps more for the backward pass."""

from __future__ import annotations

from hlodiff._cost.memory.model import Memory
from hlodiff._cost.memory.residuals import is_residual, stacking_loop
from hlodiff._explain.cache import cached_weakly
from hlodiff._explain.memory.rise import GrownRow, MemoryCause, PeakRise, added_bytes, memory_symptom
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ledger.module import Ledger
from hlodiff._wording import size

_LEAST_COUNTED_SHARE = 1e-4  # of the peak: the many smaller buffers add up to little


def _saved_bytes(memory: Memory, program: Program, least: float) -> int:
    return sum(b.bytes for b in memory.all_buffers(program) if b.bytes >= least and is_residual(b, program))


@cached_weakly
def _more_saved(ledger: Ledger) -> int:
    """In bytes, over the whole run and not only at the peak."""
    before, after = ledger.before.memory, ledger.after.memory
    assert before is not None and after is not None
    least = _LEAST_COUNTED_SHARE * after.peak
    return _saved_bytes(after, ledger.after.program, least) - _saved_bytes(
        before, ledger.before.program, least
    )


def newly_saved(rise: PeakRise) -> list[GrownRow]:
    """The residuals at the peak that are new or larger. Empty unless the sum of all residuals rose too."""

    def was_saved(row: GrownRow) -> bool:
        return row.before is not None and row.growth <= 1 and is_residual(row.before, rise.program_before)

    rows = [row for row in rise.rows if is_residual(row.after, rise.program_after) and not was_saved(row)]
    if not rise.accounts_for(added_bytes(rows)):
        return []
    return rows if rise.accounts_for(_more_saved(rise.ledger)) else []


def scan_of(rise: PeakRise, rows: list[GrownRow]) -> tuple[Kernel, ...]:
    """The loop that stacks the largest of them, if one does."""
    loop = stacking_loop(rows[0].after, rise.program_after)
    return (loop,) if loop else ()


def _more_residuals(rise: PeakRise) -> MemoryCause | None:
    if not (rows := newly_saved(rise)):
        return None
    loop = scan_of(rise, rows)
    return MemoryCause(
        f"The forward pass saves {size(added_bytes(rows))} more for the backward pass"
        f"{', stacked for every trip of a scan' if loop else ''}{rise.largest_part(rows)}.",
        rows,
        "To recompute it instead, bring this line under jax.checkpoint, with a policy that leaves it out.",
        kernels=loop,
    )


MORE_RESIDUALS = memory_symptom(_more_residuals)
