"""A costly value that is computed more often, in several fusions or below a broadcast."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from hlodiff._align.matching import UNMATCHED
from hlodiff._align.values import Values
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import FREE, MOVEMENT, TRANSCENDENTAL
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import listed

_COSTLY = TRANSCENDENTAL | {"divide", "remainder"}
_LEAST_FACTOR = 2  # times as often: one further clone
_MANY_OPERATIONS = 32  # in one fusion, which makes even cheap ones count


def _evaluations(values: Values, kernels: list[Kernel]) -> Counter[int]:
    """How often each costly value is computed. Below a broadcast, a loop fusion computes it for each copy."""
    counts: Counter[int] = Counter()
    for kernel in kernels:
        members, is_loop_fusion = kernel.members(), kernel.instruction.form.string("kind") == "kLoop"
        is_large = sum(i.opcode not in FREE and i.opcode not in MOVEMENT for i in members) >= _MANY_OPERATIONS
        evaluations_of: dict[Instruction, int] = {}
        for member in reversed(members):
            factor = evaluations_of.get(member, 1)
            if (is_large or member.opcode in _COSTLY) and values.computes(member) and member.shape.count > 1:
                value = values.of.get(member)
                if isinstance(value, int) and member.opcode != "constant":
                    counts[value] += int(member.shape.count * factor * kernel.trips)
            for operand in member.operands if is_loop_fusion else ():
                if member.opcode == "broadcast":
                    factor *= member.shape.count // max(operand.shape.count, 1)
                evaluations_of[operand] = max(evaluations_of.get(operand, 1), factor)
    return counts


def _worth_counting(side: PricedProgram, groups: Iterable[tuple[Kernel, ...]]) -> list[Kernel]:
    """The kernels with a costly operation, or with many operations."""
    candidates = {k for k in side.kernels_with(*_COSTLY) if k.role == "work"}
    return [k for kernels in groups for k in kernels if k in candidates or _is_large_fusion(k)]


def _is_large_fusion(kernel: Kernel) -> bool:
    return bool(kernel.instruction.callees) and len(kernel.members()) >= _MANY_OPERATIONS


def _any_compute_bound(side: PricedProgram, kernels: Iterable[Kernel]) -> bool:
    return any(side.times[k.index].compute > side.times[k.index].memory for k in kernels)


def _duplicated_producers(ledger: Ledger) -> Iterator[Explanation]:
    matching = ledger.alignment.matching
    if matching is None:
        return
    groups = ledger.differing
    counts_after = _evaluations(matching.after, _worth_counting(ledger.after, (g.after for g in groups)))
    if not counts_after:
        return
    counts_before = _evaluations(matching.before, _worth_counting(ledger.before, (g.before for g in groups)))
    for value, count in counts_after.items():
        before = matching.backward[value]
        producer, kernels = matching.after.instructions[value], matching.after.computed_by[value]
        if before == UNMATCHED or matching.before.instructions[before].shape.count != producer.shape.count:
            continue
        kernels_before = matching.before.computed_by[before]
        # A cheap operation counts only if it is cloned into a kernel whose time is set by arithmetic.
        is_cloned = len(kernels) > len(kernels_before)
        if producer.opcode not in _COSTLY and not (is_cloned and _any_compute_bound(ledger.after, kernels)):
            continue
        runs_before = sum(int(kernel.trips) for kernel in kernels_before)
        count_before = counts_before[before] or producer.shape.count * runs_before
        if count_before and count >= _LEAST_FACTOR * count_before:
            where = listed(k.name for k in kernels) + (", below a broadcast" if len(kernels) == 1 else "")
            yield Explanation(
                f"{producer.name} ({producer.opcode}, {producer.shape.logical}) is computed "
                f"{count / count_before:.0f} times as often, in {where}.",
                tuple(kernels),
                focus=producer,
                kind="clones" if len(kernels) > 1 else "broadcast",
            )


PRODUCER_DUPLICATED = Regression(
    "producer-duplicated",
    "Put jax.lax.optimization_barrier on that value to have it computed once.",
    _duplicated_producers,
)
