"""A CPU kernel whose loop handles one element at a time."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.code.emitted import KernelCode
from hlodiff._explain.code.phrases import COMPARE_ADVICE, change_of_emitter, rounded_count
from hlodiff._explain.code.slowdowns import (
    CodeSlowdown,
    code_slowdowns,
    kernels_slowed_by_code,
    largest_array,
)
from hlodiff._explain.explainer import Defect, Explanation, Regression
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.opcodes import ELEMENTWISE
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram

_RULE = "not-vectorized"
_VECTOR_LANES = 2  # the mean width from which code counts as vectorized
_LEAST_ELEMENTS = 256  # LLVM unrolls shorter loops instead
_LEAST_ARITHMETIC = 8  # operations. With fewer, a kernel of their own would cost more than it gains.
# Their branches or computed addresses commonly stop LLVM's vectorizer.
_OBSTACLES = ("concatenate", "gather", "pad", "dynamic-slice", "reverse")


def _is_scalar(kernel: Kernel, code: KernelCode) -> bool:
    count, elements = code.count, largest_array(kernel)
    # With fewer instructions than elements, its loop does not visit them all.
    return (
        count is not None
        and count.lanes < _VECTOR_LANES
        and count.instructions >= elements >= _LEAST_ELEMENTS
    )


def lost_vectors(slowdown: CodeSlowdown) -> bool:
    return (
        _is_scalar(slowdown.kernels_after[0], slowdown.code_after)
        and slowdown.before.lanes >= _VECTOR_LANES > slowdown.after.lanes
    )


def _obstacle(side: PricedProgram, kernel: Kernel) -> str | None:
    return next((opcode for opcode in _OBSTACLES if opcode in side.opcodes(kernel)), None)


def _explanation(
    side: PricedProgram, kernels: tuple[Kernel, ...], effects: tuple[str, ...] = ()
) -> Explanation:
    code, elements = side.code.of(kernels[0]), largest_array(kernels[0])
    each = code.count.instructions / elements if code and code.count else 0
    obstacle = _obstacle(side, kernels[0])
    message = (
        f"The emitted loop of {kernels[0].name} is not vectorized: it executes about {rounded_count(each)} "
        f"scalar instructions for each of {elements:,} elements."
    )
    advice = ""
    if obstacle:
        message += f" The fusion holds a {obstacle}, which often stops LLVM's vectorizer."
        advice = f"Keep the arithmetic out of the {obstacle}'s kernel: jit the stages, and not their caller."
    return Explanation(message, kernels, advice, effects=effects)


def _lost(ledger: Ledger) -> Iterator[Explanation]:
    for slowdown in code_slowdowns(ledger) if ledger.after.device.backend == "cpu" else ():
        if lost_vectors(slowdown):
            was = f"The code that it replaces handles {slowdown.before.lanes:.0f} elements at a time."
            yield _explanation(
                ledger.after,
                slowdown.kernels_after,
                (was, *change_of_emitter(slowdown.code_before, slowdown.code_after)),
            )


def _in_one_build(side: PricedProgram) -> Iterator[Explanation]:
    """With nothing to compare, only arithmetic that would be vectorized in a kernel of its own."""
    for kernel, code in (
        kernels_slowed_by_code(side) if side.code.lacks_counterpart and side.device.backend == "cpu" else ()
    ):
        arithmetic = sum(
            member.opcode in ELEMENTWISE and member.shape.element_type.startswith(("f", "bf"))
            for member in kernel.members()
        )
        if arithmetic < _LEAST_ARITHMETIC or side.opcodes(kernel) & {"reduce", "reduce-window", "scatter"}:
            continue
        if _is_scalar(kernel, code) and _obstacle(side, kernel):
            yield _explanation(side, (kernel,))


VECTORS_LOST = Regression(_RULE, COMPARE_ADVICE, _lost)
SCALAR_LOOP = Defect(_RULE, COMPARE_ADVICE, _in_one_build)
