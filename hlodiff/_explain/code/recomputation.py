"""A fusion emitted as functions that compute the same values again and again."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.code.emitted import KernelCode
from hlodiff._explain.code.phrases import rounded_count, with_code_before
from hlodiff._explain.code.slowdowns import kernels_slowed_by_code, largest_array
from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._ir.kernels import Kernel
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import counted

_MOST_CALLS = 10  # of each function for each element. Sound code makes one, or a few for a stencil.
_LEAST_FUNCTIONS = 3  # a kernel with a single callee is a reduction, which is meant to call it often


def recomputes(kernel: Kernel, code: KernelCode) -> bool:
    elements = max(
        largest_array(kernel), *(operand.shape.count for operand in kernel.instruction.operands), 1
    )
    if code.count is None or code.functions < _LEAST_FUNCTIONS:
        return False
    return code.count.calls > _MOST_CALLS * code.functions * elements


def _find(side: PricedProgram) -> Iterator[Explanation]:
    for kernel, code in kernels_slowed_by_code(side):
        if code.count and recomputes(kernel, code):
            message = (
                f"The emitted code of {kernel.name} computes the same values over and over: its "
                f"{code.functions} functions call each other about {rounded_count(code.count.calls)} times, "
                f"for a result of {counted(kernel.instruction.shape.count, 'element')}."
            )
            yield Explanation(message, (kernel,))


CODE_RECOMPUTES = Defect(
    "code-recomputes",
    "--xla_cpu_use_fusion_emitters=false, on CPU in releases that have it. Or shorten the fusion: write "
    "a repeated step as jax.lax.scan, not as a Python loop.",
    _find,
    with_code_before,
)
