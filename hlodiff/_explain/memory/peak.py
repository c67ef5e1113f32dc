"""A higher peak, whatever its cause."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, Symptom
from hlodiff._explain.neighbours import present
from hlodiff._ledger.module import Ledger, Rows
from hlodiff._wording import listed, size


def _higher_peak(ledger: Ledger, left: Rows) -> Iterator[Explanation]:
    old, new = ledger.old.memory, ledger.new.memory
    rows = Rows(memory=left.memory)
    if old is None or new is None or new.peak <= old.peak:
        return
    grown = sorted(
        (ledger.memory_rows[n] for n in sorted(left.memory)),
        key=lambda row: row.before_bytes - row.after_bytes,
    )
    buffers = [row.after for row in grown[:3] if row.after and row.after_bytes > row.before_bytes]
    largest = listed(f"{b.instruction.name} {b.shape.logical} ({size(b.bytes)})" for b in buffers)
    basis = "estimated from the text" if new.estimated else "by the compiler's buffer assignment"
    yield Explanation(
        f"Peak memory is {size(new.peak)} in place of {size(old.peak)}, {basis}.",
        present(*(buffer.maker for buffer in buffers)),
        kind=f"below 2^{new.peak.bit_length()}",
        effects=(f"New or larger at the peak: {largest}.",) if largest else (),
        rows=rows,
    )


PEAK_MEMORY_GREW = Symptom(
    "peak-memory-grew", "Check what is live at the peak, and the scheduler's flags.", _higher_peak
)
