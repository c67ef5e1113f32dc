"""A long reduction that a GPU runs with one thread for each result."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.kernel_time import serial_length
from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.phrases import root_name
from hlodiff._ledger.pricing import PricedProgram

_LONG_REDUCTION = 1024  # elements for each result; below this, one thread a result is no loss


def _serial_reductions(side: PricedProgram) -> Iterator[Explanation]:
    for kernel in side.kernels_with("reduce") if side.device.backend == "gpu" else ():
        if (length := serial_length(kernel)) >= _LONG_REDUCTION:
            reductions = (i for i in kernel.members() if i.opcode == "reduce" and i.operands)
            reduce = max(reductions, key=lambda i: i.operands[0].shape.count)
            yield Explanation(
                f"{reduce.name}, a reduction over {length:,} elements, "
                f"lies in the kLoop fusion {kernel.name} (root {root_name(kernel)}) "
                "and not at the root of a kInput fusion, so one thread computes each result.",
                (kernel,),
                focus=reduce,
                kind=f"serial {reduce.operands[0].shape.logical}",
            )


SERIAL_REDUCTION = Defect(
    "fusion-root-changed",
    "Put jax.lax.optimization_barrier on the result of the reduction.",
    _serial_reductions,
    opcodes=("reduce",),
)
