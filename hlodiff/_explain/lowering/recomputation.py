"""Work that the compiler does again, to save the memory that its result would take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from hlodiff._align.values import Values
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.opcodes import FREE, MOVEMENT
from hlodiff._ir.sources import phase
from hlodiff._ledger.module import Ledger

_MOST_CLONES_SEARCHED = 16  # a cheap value may be cloned into thousands of fusions
_NO_ARITHMETIC = MOVEMENT | FREE | {"iota"}
_MEMORY_ADVICE = (
    "The compiler is short of memory. "
    "Lower the batch size, donate buffers, or give it more of the device's memory."
)


def _under_checkpoint(kernel: Kernel) -> bool:
    return phase(kernel.instruction.metadata) == "recomputation"


def _original(values: Values, kernel: Kernel) -> Kernel | None:
    """An equal kernel that computes the same value."""
    for value in values.of_kernel[kernel].outputs[:1]:
        for other in values.computed_by[value][:_MOST_CLONES_SEARCHED]:
            if other is not kernel and other.digest == kernel.digest:
                return other
    return None


def _extra_runs(ledger: Ledger) -> Counter[str]:
    """By digest, how many more times such a kernel runs than before."""
    extra = Counter[str]()
    for group in ledger.differing:
        for kernel in group.before:
            extra[kernel.digest] -= int(kernel.trips)
        for kernel in group.after:
            extra[kernel.digest] += int(kernel.trips)
    return extra


def _clones(ledger: Ledger) -> Iterator[Explanation]:
    matching = ledger.alignment.matching
    if matching is None:
        return
    grown = (k for group in ledger.differing if len(group.after) > len(group.before) for k in group.after)
    clones = [
        (kernel, original)
        for kernel in grown
        if kernel.role == "work" and kernel.instruction.operands
        if not ledger.after.opcodes(kernel) <= _NO_ARITHMETIC
        and (original := _original(matching.after, kernel))
    ]
    extra = _extra_runs(ledger) if clones else Counter()
    for kernel, original in clones:
        if extra[kernel.digest] <= 0 or _under_checkpoint(kernel) or _under_checkpoint(original):
            continue
        extra[kernel.digest] -= int(kernel.trips)
        first, second = sorted((original, kernel), key=lambda k: k.index)
        for_memory = ".remat" in first.name + second.name
        purpose = ", to save memory" if for_memory else ""
        yield Explanation(
            f"{second.name} computes again what {first.name} already did{purpose}.",
            (second,),
            _MEMORY_ADVICE if for_memory else "",
            kind="clone",
            serving=(first,),
        )


_ADVICE = "Look for a new barrier. Without one, the compiler is probably short of memory."
CLONED = Regression("rematerialization", _ADVICE, _clones)
