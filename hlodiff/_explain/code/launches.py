"""A GPU kernel that takes more launches than it did, as its thunks show."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.neighbours import serving
from hlodiff._ir.opcodes import MOVEMENT
from hlodiff._ledger.module import Ledger


def _find(ledger: Ledger) -> Iterator[Explanation]:
    before, after = ledger.old.code, ledger.new.code
    for group in ledger.alignment.groups:
        kernels_before, kernels_after = (
            [k for k in group.before if before.launches(k)],
            [k for k in group.after if after.launches(k)],
        )
        # More kernels show in the HLO, and other rules tell why.
        if (
            len(kernels_before) == len(kernels_after) == 1
            and kernels_before[0].root.shape.logical == kernels_after[0].root.shape.logical
        ):
            was, now = before.launches(kernels_before[0]) or 0, after.launches(kernels_after[0]) or 0
            if now > was:
                message = f"{kernels_after[0].name} takes {now} launches in place of {was}."
                yield Explanation(
                    message,
                    (kernels_after[0],),
                    serving=serving(ledger.new, kernels_after, MOVEMENT | {"iota"}),
                )


MORE_LAUNCHES = Regression(
    "more-launches",
    "The two dumps' thunk_sequence.txt list them. `hlodiff cure` looks for a flag that brings back the old.",
    _find,
)
