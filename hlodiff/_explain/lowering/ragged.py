"""A ragged matmul that runs as a dense one."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.opcodes import heavy_work
from hlodiff._ir.sources import op_name
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import size

_OPCODES = ("dot", "custom-call")


def _dense_ragged_dots(side: PricedProgram) -> Iterator[Explanation]:
    """The compiler masks the rows once for each group, and leaves its name on the ordinary matmul."""
    for kernel, dot in side.instructions(*_OPCODES) if side.program.optimized else ():
        names = op_name(dot.metadata) + op_name(kernel.instruction.metadata)
        if heavy_work(dot.form) != "matmul" or "ragged_dot" not in names:
            continue
        masking = _masking_kernels(side, kernel)
        selects = (i for k in (kernel, *masking) for i in k.members() if i.opcode == "select")
        masks = [i for i in selects if len(i.shape.dimensions) > 2]  # a matrix for each group
        if not masks:
            continue
        mask = max(masks, key=lambda i: i.shape.count).shape
        yield Explanation(
            f"The ragged dot in {kernel.name} runs as a dense matmul: its rows are masked and repeated for "
            f"each group, as {mask.logical} ({size(mask.bytes)}), so it does as many times the flops as "
            "there are groups.",
            (kernel,),
            kind="ragged",
            focus=dot,
            serving=masking,
        )


def _masking_kernels(side: PricedProgram, kernel: Kernel) -> tuple[Kernel, ...]:
    """The masks, and the transposes between them and the matmul."""
    found, pending = [], list(kernel.producers)
    for producer in pending:
        if side.only_moves(producer):
            found.append(producer)
            pending += producer.producers
        elif "select" in side.opcodes(producer) and "dot" not in side.opcodes(producer):
            found.append(producer)
    return tuple(found)


RAGGED_MADE_DENSE = Defect(
    "ragged-made-dense",
    "Use a grouped-matmul kernel, such as Pallas's, for the backward pass too (jax.custom_vjp).",
    _dense_ragged_dots,
    opcodes=_OPCODES,
)
