"""A scatter that cannot update its buffer in place, because something is fused into its destination."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.phrases import repeats, root_name
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.updates import destinations, is_fill, through_bitcasts
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import Priced
from hlodiff._wording import size


def _fused_scatter_destinations(side: Priced) -> Iterator[Explanation]:
    if side.program.backend not in ("gpu", "unknown"):
        return
    for kernel, scatter in side.instructions("scatter"):
        for number, target in enumerate(destinations(scatter) if is_fusion(kernel.instruction) else ()):
            if target.opcode in ("parameter", "missing") or is_fill(target):
                continue
            source = through_bitcasts(target)
            what = target.name if target.opcode in target.name else f"{target.name} ({target.opcode})"
            if source is not target and source.opcode != "parameter":
                what += f" of {source.name}"
            yield Explanation(
                f"{what} is fused into operand {number} of {scatter.name}, so the scatter cannot update "
                f"{target.shape.logical} in place: "
                f"a separate pass first writes all {size(target.shape.bytes)}{repeats(kernel)}.",
                (kernel,),
                focus=scatter,
                kind=f"{target.opcode} {target.shape.logical}",
                slot=str(number),
            )


def _with_former_place(ledger: Ledger, found: Explanation) -> Explanation:
    """Adds where the operation that is now fused into the destination lay before."""
    group = ledger.alignment.group_of_after[found.kernels[0]]
    assert found.focus is not None
    target = found.focus.operands[int(found.slot)]
    chain = [target]
    while chain[-1].opcode == "bitcast" and chain[-1].operands:
        chain.append(chain[-1].operands[0])
    moves = [(before, after) for before, after in ledger.alignment.crossings(group) if after[0] in chain]
    moves += [
        ((p.before, p.before_kernel), (p.after, p.after_kernel))
        for p in ledger.alignment.pairs(group)
        if p.crossed and p.before and p.after in chain[:1]
    ]
    if not moves:
        return found
    (before, kernel_before), _ = moves[0]
    successors = ledger.alignment.group_of_before[kernel_before].after if kernel_before else ()
    return replace(
        found,
        effects=(_former_place(before, kernel_before, successors, found.kernels[0]),),
        serving=successors,
    )


def _former_place(
    before: Instruction, kernel_before: Kernel | None, successors: tuple[Kernel, ...], scatter: Kernel
) -> str:
    if kernel_before is None:
        return f"The {before.opcode} used to lie outside the fusion, where it was free."
    if before is not kernel_before.root and not (
        kernel_before.root.opcode == "tuple" and before in kernel_before.root.operands
    ):
        return f"The {before.opcode} used to lie in {kernel_before.name}."
    if successors and scatter not in successors:
        roots = f"{root_name(kernel_before)} -> {root_name(successors[-1])}"
        return (
            f"The {before.opcode} used to be the root of the producer: {successors[-1].name}, root {roots}."
        )
    return (
        f"The {before.opcode} used to be the root of the producer {kernel_before.name}, which is now merged "
        "in."
    )


SCATTER_OPERAND_FUSED = Defect(
    "scatter-operand-fused",
    "On GPU, jaxlib 0.4.19 and later never fuse into a scatter's destination, so upgrade. "
    "Else avoid the reshape or transpose just before the update, "
    "or put an optimization barrier on that array.",
    _fused_scatter_destinations,
    _with_former_place,
    opcodes=("scatter",),
)
