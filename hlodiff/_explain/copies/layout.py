"""Data in another order in memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from hlodiff._cost.strides import MOVES
from hlodiff._cost.traffic import result_bytes
from hlodiff._explain.copies.moves import moves_of
from hlodiff._explain.explainer import Defect, Explanation, NeutralChange
from hlodiff._explain.groups import changed_groups
from hlodiff._explain.phrases import repeats
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import listed, size

_MOST_READERS_NAMED = 2  # in a message
_MOST_READERS_SEARCHED = 4  # for the bitcast that the build before had
_ADVICE = "Produce the array in the order that its reader wants, or in JAX pin it (jax.experimental.layout)."


def _transposes(side: PricedProgram) -> Iterator[Explanation]:
    for kernel in moves_of(side).transposes:
        yield Explanation("", (kernel,), kind="transpose", common=True)


def _described(side: PricedProgram, found: Explanation) -> Explanation:
    (kernel,) = found.kernels
    source, result = kernel.instruction.operands[0], kernel.instruction.shape.first
    readers = listed((k.name for k in kernel.consumers), _MOST_READERS_NAMED) or "the result"
    what = f"the dimensions of {result}" if source.shape == result else f"{source.shape} into {result}"
    moved = size(result_bytes(kernel.instruction))
    message = f"{kernel.name} reorders {what} for {readers}, moving {moved}{repeats(kernel)}."
    return replace(found, message=message)


def _was_a_bitcast(ledger: Ledger, found: Explanation) -> Explanation:
    transpose = found.kernels[0]
    for reader in ledger.counterparts(transpose.consumers[:_MOST_READERS_SEARCHED]):
        for operand in reader.instruction.operands:
            if operand.opcode == "bitcast" and operand.shape.logical == transpose.instruction.shape.logical:
                return replace(
                    found, effects=(f"Before, {reader.name} read it through {operand.name}, which was free.",)
                )
    return found


def _reordered_results(ledger: Ledger) -> Iterator[Explanation]:
    for group in changed_groups(ledger):
        if len(group.before) == len(group.after) == 1 and group.after[0].role == "work":
            before, after = group.before[0].instruction.shape.first, group.after[0].instruction.shape.first
            if before.logical == after.logical and before.physical_order != after.physical_order:
                message = (
                    f"{group.after[0].name} writes {after} in place of {before}. The effect on speed is "
                    "unknown."
                )
                yield Explanation(message, group.after, kind="result order")


LAYOUT_CHANGED = Defect(
    "layout-changed", _ADVICE, _transposes, _was_a_bitcast, opcodes=MOVES, describe=_described
)
RESULT_ORDER_CHANGED = NeutralChange("layout-changed", _ADVICE, _reordered_results)
