"""A GPU kernel that takes more launches than it did, as its thunks show."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.neighbours import serving
from hlodiff._ir.opcodes import MOVEMENT
from hlodiff._ledger.module import Ledger


def _find(ledger: Ledger) -> Iterator[Explanation]:
    old, new = ledger.old.code, ledger.new.code
    for group in ledger.alignment.groups:
        olds, news = [k for k in group.before if old.launches(k)], [k for k in group.after if new.launches(k)]
        # More kernels show in the HLO, and other rules tell why.
        if len(olds) == len(news) == 1 and olds[0].root.shape.logical == news[0].root.shape.logical:
            was, now = old.launches(olds[0]) or 0, new.launches(news[0]) or 0
            if now > was:
                message = f"{news[0].name} takes {now} launches in place of {was}."
                yield Explanation(message, (news[0],), serving=serving(ledger.new, news, MOVEMENT | {"iota"}))


MORE_LAUNCHES = Regression(
    "more-launches",
    "The two dumps' thunk_sequence.txt list them. `hlodiff cure` looks for a flag that brings back the old.",
    _find,
)
