"""A CPU kernel whose loop handles one element at a time."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.code.count import Count
from hlodiff._explain.code.rises import about, change_of_emitter, largest_array, rises, set_by_code
from hlodiff._explain.explainer import Defect, Explanation, Regression
from hlodiff._ir.kernels import Kernel
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import Priced

_RULE = "not-vectorized"
_VECTOR_LANES = 2  # the mean width from which code counts as vectorized
_LONG_LOOP = 256  # elements. LLVM unrolls short loops instead.
# Their branches or computed addresses commonly stop LLVM's vectorizer.
_OBSTACLES = ("concatenate", "gather", "pad", "dynamic-update-slice", "dynamic-slice", "reverse")
_ADVICE = "Compare the code on the page (--html). `hlodiff cure` looks for a flag that brings back the old."


def _is_scalar(kernel: Kernel, count: Count) -> bool:
    return count.lanes < _VECTOR_LANES and largest_array(kernel) >= _LONG_LOOP


def _explanation(side: Priced, kernels: tuple[Kernel, ...], effects: tuple[str, ...] = ()) -> Explanation:
    code, elements = side.code.of(kernels[0]), largest_array(kernels[0])
    each = code.count.instructions / elements if code and code.count else 0
    obstacle = next((opcode for opcode in _OBSTACLES if opcode in side.opcodes(kernels[0])), None)
    message = (
        f"The emitted loop of {kernels[0].name} is not vectorized: it executes about {about(each)} scalar "
        f"instructions for each of {elements:,} elements."
    )
    advice = ""
    if obstacle:
        message += f" The fusion holds a {obstacle}, which often stops LLVM's vectorizer."
        advice = f"Keep the arithmetic and the {obstacle} in separate kernels, for example in separate jits."
    return Explanation(message, kernels, advice, effects=effects, common=True)


def _lost(ledger: Ledger) -> Iterator[Explanation]:
    for rise in rises(ledger) if ledger.new.device.backend == "cpu" else ():
        count = rise.new_code.count
        if (
            count
            and _is_scalar(rise.news[0], count)
            and rise.before.lanes >= _VECTOR_LANES > rise.after.lanes
        ):
            was = f"The code that it replaces handles {rise.before.lanes:.0f} elements at a time."
            yield _explanation(ledger.new, rise.news, (was, *change_of_emitter(rise.old_code, rise.new_code)))


def _without_partner(side: Priced) -> Iterator[Explanation]:
    """Stages that were jitted apart and now together have no kernels in common to compare."""
    if side.code.alone and side.device.backend == "cpu":
        yield from (_explanation(side, (k,)) for k, _, count in set_by_code(side) if _is_scalar(k, count))


VECTORS_LOST = Regression(_RULE, _ADVICE, _lost)
SCALAR_LOOP = Defect(_RULE, _ADVICE, _without_partner)
