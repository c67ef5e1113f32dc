"""Work that the compiler does again, to save the memory that its result would take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.opcodes import FREE, MOVEMENT
from hlodiff._ir.sources import phase
from hlodiff._ledger.module import Ledger

_MOST_HOLDERS = 16
_MEMORY_ADVICE = (
    "The compiler is short of memory. "
    "Lower the batch size, donate buffers, or give it more of the device's memory."
)


def _under_checkpoint(kernel: Kernel) -> bool:
    return phase(kernel.instruction.metadata) == "recomputation"


def _clones(ledger: Ledger) -> Iterator[Explanation]:
    matching = ledger.alignment.matching
    if matching is None:
        return
    values, surplus = matching.after, Counter[str]()
    for group in ledger.differing:
        for sign, kernels in ((-1, group.before), (1, group.after)):
            for kernel in kernels:
                surplus[kernel.digest] += sign * int(kernel.trips)
    for kernel in (k for g in ledger.differing if len(g.after) > len(g.before) for k in g.after):
        computes = kernel.role == "work" and not ledger.new.opcodes(kernel) <= MOVEMENT | FREE | {"iota"}
        if (
            not computes
            or surplus[kernel.digest] <= 0
            or not kernel.instruction.operands
            or _under_checkpoint(kernel)
        ):
            continue
        holders = (
            k for value in values.work[kernel].outputs[:1] for k in values.holders[value][:_MOST_HOLDERS]
        )
        twin = next((k for k in holders if k is not kernel and k.digest == kernel.digest), None)
        if twin and not _under_checkpoint(twin):
            surplus[kernel.digest] -= int(kernel.trips)
            first, second = sorted((twin, kernel), key=lambda k: k.index)
            for_memory = ".remat" in first.name + second.name
            yield Explanation(
                f"{second.name} computes again what {first.name} already "
                f"did{', to save memory' * for_memory}.",
                (second,),
                _MEMORY_ADVICE if for_memory else "",
                kind="clone",
                serving=(first,),
            )


_ADVICE = "Look for a new barrier. Without one, the compiler is probably short of memory."
CLONED = Regression("rematerialization", _ADVICE, _clones)
