"""The same kernels in another order."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, NeutralChange
from hlodiff._ir.model import Computation
from hlodiff._ledger.module import Ledger
from hlodiff._wording import counted

_MOST_KERNELS = 8  # that the finding names


def _other_order(ledger: Ledger) -> Iterator[Explanation]:
    if ledger.differing or not (
        ledger.before.program.module.scheduled and ledger.after.program.module.scheduled
    ):
        return
    latest: dict[tuple[Computation, Computation], int] = {}
    moved = []
    for group in ledger.alignment.groups:  # in the order of the build after
        if not group.before or len(group.before) != len(group.after):
            continue
        before, after = group.before[0], group.after[0]
        place = before.computation, after.computation
        if before.index < latest.get(place, -1):
            moved.append(after)
        else:
            latest[place] = before.index
    if moved:
        message = (
            f"The same kernels run in another order: {counted(len(moved), 'kernel')} later than before, "
            f"first {moved[0].name}."
        )
        yield Explanation(message, tuple(moved[:_MOST_KERNELS]))


SCHEDULE_CHANGED = NeutralChange(
    "schedule-changed",
    "Order affects memory use and overlap, not the work done. A profile tells (--profile).",
    _other_order,
)
