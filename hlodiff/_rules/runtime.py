"""What differs although the kernels are the same: their order, and their time."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._ir.model import Computation
from hlodiff._rules.context import Change, Lead, Rule
from hlodiff._timing.result import Times
from hlodiff._wording import counted, duration

_LEAST_SHARE = 0.05  # of the module's time
_UNIFORM_SLOWDOWN = 1.2


def _slower(times: Times) -> str:
    before, after = times.before_ns or 0, times.after_ns or 0
    return f"{duration(after)} in place of {duration(before)}"


def _slower_though_same(change: Change) -> Iterator[Lead]:
    timing = change.timing
    if timing is None or not timing.total.before_ns:
        return
    same = [
        (g, t) for g, t in zip(change.alignment.groups, timing.groups) if g.status == "same" and t.delta_ns
    ]
    least = _LEAST_SHARE * timing.total.before_ns
    slower = [(g, t) for g, t in same if t.real and (t.delta_ns or 0) >= least]
    lost = sum(t.delta_ns or 0 for _, t in same)
    total = timing.total.delta_ns or 0
    if (
        timing.total.real
        and (timing.drift or 0) >= _UNIFORM_SLOWDOWN
        and lost >= max(least, total / 2)
        and total > 0
    ):
        worst = sorted(same, key=lambda item: -(item[1].delta_ns or 0))
        yield Lead(
            f"The unchanged kernels take {timing.drift:.1f} times as long, and the module "
            f"{_slower(timing.total)}. "
            "The cause is below HLO, or in the machine.",
            tuple(k for group, _ in worst for k in group.after),
            0,
            "warning",
            kind="all",
        )
        return
    for group, times in slower:
        message = (
            f"{group.after[-1].name} has the same HLO but takes {_slower(times)}. The cause is below HLO."
        )
        yield Lead(message, group.after, 0, "warning", kind=group.after[-1].digest)


def _other_order(change: Change) -> Iterator[Lead]:
    if change.differing or not (change.old.program.module.scheduled and change.new.program.module.scheduled):
        return
    latest: dict[tuple[Computation, Computation], int] = {}
    moved = []
    for group in change.alignment.groups:  # in the new order
        for old, new in zip(group.before, group.after) if len(group.before) == len(group.after) else ():
            place = old.computation, new.computation
            if group.before[0] is old:
                moved += [new] * (old.index < latest.get(place, -1))
                latest[place] = max(old.index, latest.get(place, -1))
    if moved:
        message = (
            f"The same kernels run in another order: {counted(len(moved), 'kernel')} later than before, "
            f"first {moved[0].name}."
        )
        yield Lead(message, tuple(moved[:8]), 0, "hint")


BELOW_HLO = Rule(
    "below-hlo",
    "Compare the XLA flags, the driver and library versions, the buffer assignment and the emitted code "
    "(*.ll, *.ptx).",
    changes=_slower_though_same,
    directed=False,
    stands_alone=True,
)
SCHEDULE_CHANGED = Rule(
    "schedule-changed",
    "Order affects memory use and overlap, not the work done. A profile tells (--profile).",
    changes=_other_order,
    directed=False,
    stands_alone=True,
)
