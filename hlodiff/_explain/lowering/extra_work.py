"""A sort, gather or scatter that is new, an operation whose flops jump, and a matmul done by elements."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.flops import flops
from hlodiff._cost.matmuls import ON_MATRIX_UNITS
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.groups import changed_groups
from hlodiff._explain.neighbours import serving
from hlodiff._explain.phrases import repeats
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import IRREGULAR, MOVEMENT, heavy_work
from hlodiff._ir.shape import Shape
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram

_JUMP_FACTOR = 2  # times the flops of one operation; less may be padding
_MODULE_FLOPS_FACTOR = 1.1  # times those of the whole module; with less, matmuls were only merged
_FLOPS_PER_ELEMENT = 2  # a matmul multiplies and adds once for each element that a reduction would read
_ADVICE = {
    "sort": "jnp.median, jnp.percentile, jnp.unique and jnp.argsort all sort. Use jax.lax.top_k, or do it "
    "less often.",
    "gather": "Indexing by an array gathers. Where the indices are a range, use a slice or "
    "jax.lax.dynamic_slice.",
    "scatter": "Where the indices are a range, use jax.lax.dynamic_update_slice. The gradient of a gather "
    "is a scatter too.",
}


def _elements(side: PricedProgram, work: str) -> float:
    """How many elements such operations handle in a run."""
    found = (
        (k, i) for k, i in side.instructions(work, "custom-call") if (heavy_work(i.form) or i.opcode) == work
    )
    return sum(kernel.trips * _handled(operation).count for kernel, operation in found)


def _handled(operation: Instruction) -> Shape:
    """The array whose size sets its cost: a scatter's updates, or else the result."""
    if operation.opcode == "scatter" and operation.operands:
        return operation.operands[-1].shape
    return operation.shape.first


def _extra_operations(ledger: Ledger) -> Iterator[Explanation]:
    extra = {work for work in IRREGULAR if _elements(ledger.after, work) > _elements(ledger.before, work)}
    for pair in ledger.changed_values if extra else ():
        before, after, kernel = pair.before, pair.after, pair.after_kernel
        if not (after and kernel):
            continue
        work = heavy_work(after.form) or after.opcode
        if work in extra and (before is None or work not in (before.opcode, heavy_work(before.form))):
            yield Explanation(
                f"{kernel.name} does an extra {work} of {_handled(after).logical}{repeats(kernel)}.",
                (kernel,),
                _ADVICE[work],
                kind="" if work == "sort" else work,
                focus=after,
                serving=serving(ledger.after, [kernel], MOVEMENT | {"iota", "slice"}),
            )


def _signature(operation: Instruction) -> str:
    operands = " and ".join(operand.shape.logical for operand in operation.operands[:2])
    return f"{operation.shape.first.logical} from {operands}"


def _flop_jumps(ledger: Ledger) -> Iterator[Explanation]:
    if ledger.after.total.flops <= _MODULE_FLOPS_FACTOR * ledger.before.total.flops:
        return
    lost = [w for w in ("gather", "scatter") if _elements(ledger.after, w) < _elements(ledger.before, w)]
    for pair in ledger.changed_values:
        before, after, kernel = pair.before, pair.after, pair.after_kernel
        work = after and heavy_work(after.form)
        if not (after and kernel and work and flops(after)):
            continue
        flops_before = flops(before) * pair.before_kernel.trips if before and pair.before_kernel else 0
        work_before = heavy_work(before.form) if before else None
        jumped = (
            before
            and flops(after) >= _JUMP_FACTOR * flops(before)
            and flops(after) * kernel.trips >= _JUMP_FACTOR * flops_before > 0
        )
        if work == "matmul" and (work_before in lost or (not work_before and "gather" in lost)):
            yield Explanation(
                f"An extra matmul, in {kernel.name}, does the work of a {work_before or 'gather'}, by a "
                "one-hot matrix.",
                (kernel,),
                "Index the table in place of multiplying by a one-hot matrix.",
                focus=after,
                serving=serving(ledger.after, [kernel], MOVEMENT | {"iota", "compare", "select"}),
            )
        elif before and work_before and jumped:
            operands = map(_signature, (after, before))
            yield Explanation(
                f"The {work} in {kernel.name} does {flops(after) * kernel.trips / flops_before:,.1f} times "
                f"the flops: it makes {' in place of '.join(operands)}.",
                (kernel,),
                "Look for a broadcast before it, or for other groups, batch dimensions or order of "
                "contraction.",
                focus=after,
                serving=serving(ledger.after, [kernel]),
            )


def _matmuls_by_elements(ledger: Ledger) -> Iterator[Explanation]:
    for group in changed_groups(ledger):
        if not any("reduce" in ledger.after.opcodes(k) for k in group.after):
            continue
        matmuls = [i for k in group.before for i in k.members() if heavy_work(i.form) == "matmul"]
        members = [(k, i) for k in group.after for i in k.members()]
        if not matmuls or any(heavy_work(i.form) in ON_MATRIX_UNITS for _, i in members):
            continue
        least = max(map(flops, matmuls)) / _FLOPS_PER_ELEMENT
        for kernel, total in members:
            if total.opcode == "reduce" and total.operands and total.operands[0].shape.count >= least > 0:
                yield Explanation(
                    f"{kernel.name} broadcasts to {total.operands[0].shape.logical} and sums that, element "
                    f"by element{repeats(kernel)}, where the other build has a matmul.",
                    (kernel,),
                    "Write it as a matmul (@ or jnp.einsum). For distances, expand the square.",
                    kind="by elements",
                    focus=total,
                )
                break


MATMUL_LOST = Regression("costlier-lowering", "", _matmuls_by_elements)
EXTRA_OPERATION = Regression("costlier-lowering", "", _extra_operations)
FLOPS_JUMPED = Regression("costlier-lowering", "", _flop_jumps)
