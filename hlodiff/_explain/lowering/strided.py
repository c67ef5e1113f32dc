"""A gather or scatter whose window is not contiguous in memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from hlodiff._cost.devices import OVERHEADS
from hlodiff._cost.strides import window_of
from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.neighbours import serving
from hlodiff._ir.shape import element_bits
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import listed

_LEAST_WINDOW = 16  # elements; a smaller one touches few lines in any layout
_MOST_CONTIGUOUS_SHARE = 0.5  # of the window and of a cache line; longer runs waste little
# An array that fits the last cache does little harm. On a GPU the cost model charges from a smaller size,
# since other arrays share that cache; this names a cause only where even all of it would not help.
_CACHE_BYTES = {"cpu": 1 << 20, "gpu": 32 << 20}
_OPCODES = ("gather", "scatter")


def _strided_windows(side: PricedProgram) -> Iterator[Explanation]:
    line_bytes = OVERHEADS[side.device.backend].line_bytes
    for kernel, operation in side.instructions(*_OPCODES):
        window = window_of(operation)
        if window is None or window.elements < _LEAST_WINDOW:
            continue
        contiguous_bytes = window.contiguous * element_bits(window.array.element_type) / 8
        if max(window.contiguous / window.elements, contiguous_bytes / line_bytes) > _MOST_CONTIGUOUS_SHARE:
            continue
        yield Explanation(
            f"The {operation.opcode} in {kernel.name} is strided: the {window.elements:,} elements of its "
            f"window lie {window.stride:,} apart in {window.array}, so each "
            f"{'write' if operation.opcode == 'scatter' else 'read'} moves a whole line of memory.",
            (kernel,),
            kind=operation.opcode,
            focus=operation,
            common=window.array.bytes <= _CACHE_BYTES.get(side.device.backend, 0),
            serving=serving(side, [kernel]),
        )


def _was_transposed(ledger: Ledger, found: Explanation) -> Explanation:
    before = ledger.counterparts(found.kernels)
    transposes = serving(ledger.before, before)
    if not any(window_of(i) for k in before for i in k.members()):
        return found
    how = f", after {listed(k.name for k in transposes)} had reordered the data" if transposes else ""
    return replace(
        found, effects=(f"Before, the window was contiguous{how}.",), replaced=(*before, *transposes)
    )


STRIDED_WINDOW = Defect(
    "strided-window",
    "Store the array with the indexed axis first, and index it once for the whole batch. "
    "jax.vmap puts its own axis first, whatever in_axes says.",
    _strided_windows,
    _was_transposed,
    opcodes=_OPCODES,
)
