"""A GPU kernel that takes more launches than it did, as its thunks show."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.neighbours import serving
from hlodiff._ir.opcodes import MOVEMENT
from hlodiff._ledger.module import Ledger


def _find(ledger: Ledger) -> Iterator[Explanation]:
    for group in ledger.alignment.groups:
        before = [(k, count) for k in group.before if (count := ledger.before.code.launches(k))]
        after = [(k, count) for k in group.after if (count := ledger.after.code.launches(k))]
        if not len(before) == len(after) == 1:  # more kernels show in the HLO, and other rules tell why
            continue
        (counterpart, was), (kernel, now) = before[0], after[0]
        if now > was and counterpart.root.shape.logical == kernel.root.shape.logical:
            message = f"{kernel.name} takes {now} launches in place of {was}."
            yield Explanation(
                message, (kernel,), serving=serving(ledger.after, [kernel], MOVEMENT | {"iota"})
            )


MORE_LAUNCHES = Regression(
    "more-launches",
    "The two dumps' thunk_sequence.txt list them. `hlodiff cure` looks for a flag that brings back the old.",
    _find,
)
