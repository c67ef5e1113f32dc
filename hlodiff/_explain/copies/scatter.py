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
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import size


def _fused_scatter_destinations(side: PricedProgram) -> Iterator[Explanation]:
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
    places = [place for place, (instruction, _) in ledger.alignment.crossings(group) if instruction in chain]
    crossed = (pair for pair in ledger.alignment.pairs(group) if pair.crossed and pair.after is target)
    places += [(pair.before, pair.before_kernel) for pair in crossed if pair.before]
    if not places:
        return found
    before, kernel = places[0]
    successors = ledger.alignment.group_of_before[kernel].after if kernel else ()
    return replace(
        found,
        effects=(_former_place(before, kernel, successors, found.kernels[0]),),
        serving=successors,
    )


def _former_place(
    before: Instruction, kernel: Kernel | None, successors: tuple[Kernel, ...], scatter: Kernel
) -> str:
    if kernel is None:
        return f"The {before.opcode} used to lie outside the fusion, where it was free."
    root = kernel.root
    was_an_output = before is root or (root.opcode == "tuple" and before in root.operands)
    if not was_an_output:
        return f"The {before.opcode} used to lie in {kernel.name}."
    if successors and scatter not in successors:
        roots = f"{root_name(kernel)} -> {root_name(successors[-1])}"
        return (
            f"The {before.opcode} used to be the root of the producer: {successors[-1].name}, root {roots}."
        )
    return f"The {before.opcode} used to be the root of the producer {kernel.name}, which is now merged in."


SCATTER_OPERAND_FUSED = Defect(
    "scatter-operand-fused",
    "On GPU, jaxlib 0.4.19 and later never fuse into a scatter's destination, so upgrade. "
    "Else avoid the reshape or transpose just before the update, "
    "or put an optimization barrier on that array.",
    _fused_scatter_destinations,
    _with_former_place,
    opcodes=("scatter",),
)
