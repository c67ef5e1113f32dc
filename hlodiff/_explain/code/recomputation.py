"""A fusion emitted as functions that compute the same values again and again."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.code.rises import about, largest_array, set_by_code, with_old_code
from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._ledger.pricing import Priced
from hlodiff._wording import counted

_REPEATS = 10  # calls of each function for each element. Sound code makes one, or a few for a stencil.


def _find(side: Priced) -> Iterator[Explanation]:
    for kernel, code, count in set_by_code(side):
        needed = code.functions * max(
            largest_array(kernel), *(o.shape.count for o in kernel.instruction.operands), 1
        )
        if code.functions > 2 and count.calls > _REPEATS * needed:
            message = (
                f"The emitted code of {kernel.name} computes the same values over and over: its "
                f"{code.functions} functions call each other about {about(count.calls)} times, for a result "
                f"of {counted(kernel.instruction.shape.count, 'element')}."
            )
            yield Explanation(message, (kernel,))


CODE_RECOMPUTES = Defect(
    "code-recomputes",
    "On CPU, try --xla_cpu_use_fusion_emitters=false, in releases that have it. Or shorten the fusion: write "
    "a repeated step as jax.lax.scan, not as a Python loop.",
    _find,
    with_old_code,
)
