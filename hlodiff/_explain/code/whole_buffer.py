"""An update that is in place in the HLO, while its code writes the whole buffer."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.code.emitted import KernelCode
from hlodiff._explain.code.phrases import with_code_before
from hlodiff._explain.code.slowdowns import kernels_slowed_by_code
from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.phrases import repeats
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.updates import through_bitcasts
from hlodiff._ledger.pricing import PricedProgram

_WHOLE_SHARE = 0.9  # of the buffer: sampled branches make the count inexact
_SMALL_UPDATE_SHARE = 0.25  # of the buffer. For a larger one, writing all costs little more.


def rewrites_buffer(kernel: Kernel, code: KernelCode) -> bool:
    update = through_bitcasts(kernel.root)
    if update.opcode != "dynamic-update-slice" or len(update.operands) < 2 or code.count is None:
        return False
    small = update.operands[1].shape.count <= _SMALL_UPDATE_SHARE * update.shape.count
    return small and code.count.stored_bytes >= _WHOLE_SHARE * update.shape.bytes


def _find(side: PricedProgram) -> Iterator[Explanation]:
    for kernel, code in kernels_slowed_by_code(side):
        if rewrites_buffer(kernel, code):
            update = through_bitcasts(kernel.root)
            message = (
                f"The emitted code of {kernel.name} loops over the whole buffer, all {update.shape.count:,} "
                f"elements, to update {update.operands[1].shape.count:,}{repeats(kernel)}."
            )
            yield Explanation(message, (kernel,), focus=update)


UPDATE_REWRITES_BUFFER = Defect(
    "update-rewrites-buffer",
    "--xla_cpu_use_fusion_emitters=false, on CPU in releases that have it. Or another release.",
    _find,
    with_code_before,
)
