"""An update that is in place in the HLO, while its code writes the whole buffer."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.code.rises import set_by_code, with_old_code
from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.phrases import repeats
from hlodiff._ir.updates import through_bitcasts
from hlodiff._ledger.pricing import Priced

_WHOLE = 0.9  # of the buffer: sampled branches make the count inexact
_SMALL_UPDATE = 0.25  # of the buffer. For a larger one, writing all costs little more.


def _find(side: Priced) -> Iterator[Explanation]:
    for kernel, _, count in set_by_code(side):
        update = through_bitcasts(kernel.root)
        if update.opcode != "dynamic-update-slice" or len(update.operands) < 2:
            continue
        buffer, part = update.shape, update.operands[1].shape
        if count.stored_bytes >= _WHOLE * buffer.bytes and part.count <= _SMALL_UPDATE * buffer.count:
            message = (
                f"The emitted code of {kernel.name} loops over the whole buffer, all {buffer.count:,} "
                f"elements, to update {part.count:,}{repeats(kernel)}."
            )
            yield Explanation(message, (kernel,), focus=update)


UPDATE_REWRITES_BUFFER = Defect(
    "update-rewrites-buffer",
    "This is the compiler's fault: report it, or try another release.",
    _find,
    with_old_code,
)
