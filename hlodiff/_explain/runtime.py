"""What only shows at run time: the order of the kernels, and their measured time."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.context import Change, Lead, Rule
from hlodiff._ir.model import Computation
from hlodiff._timing.result import Times
from hlodiff._wording import counted, duration

_LEAST_SHARE = 0.05  # of the module's time
_UNIFORM_SLOWDOWN = 1.2
_UNIFORM_SLOWDOWN_ON_CPU = 2  # a CPU shares its cores with whatever else runs, so it takes more to be sure
_MOVED_SHOWN = 8
_BELOW = "The cause is below HLO, or in the machine."


def _slower(times: Times) -> str:
    before, after = times.before_ns or 0, times.after_ns or 0
    return f"{duration(after)} in place of {duration(before)}"


def _slower_though_same(change: Change) -> Iterator[Lead]:
    timing = change.timing
    if timing is None or not timing.total.before_ns:
        return
    same = [(g, t) for g, t in zip(change.alignment.groups, timing.groups) if g.is_unchanged and t.delta_ns]
    least, total = _LEAST_SHARE * timing.total.before_ns, timing.total.delta_ns or 0
    on_cpu = change.new.program.backend == "cpu"
    lost, drift = sum(t.delta_ns or 0 for _, t in same), timing.drift or 0
    if timing.total.real and total > 0 and drift >= _UNIFORM_SLOWDOWN and lost >= max(least, total / 2):
        worst = sorted(same, key=lambda item: -(item[1].delta_ns or 0))
        message = (
            f"The module takes {_slower(timing.total)}, "
            f"and a typical unchanged kernel {drift:.1f} times as long. {_BELOW}"
        )
        kernels = tuple(kernel for group, _ in worst for kernel in group.after)
        unsure = on_cpu and drift < _UNIFORM_SLOWDOWN_ON_CPU
        yield Lead(message, kernels, 0, "hint" if unsure else "warning", kind="all")
        return
    for group, times in same:
        if times.real and (delta := times.delta_ns or 0) >= least:
            kernel = group.after[-1]
            shows_in_total = total >= delta / 2 and (timing.total.real or not on_cpu)
            yield Lead(
                f"{kernel.name} has the same HLO but takes {_slower(times)}. {_BELOW}",
                group.after,
                0,
                "warning" if shows_in_total else "hint",
                kind=kernel.instruction.shape.logical,
            )


def _slower_and_changed(change: Change) -> Iterator[Lead]:
    """The last resort: a change that is measured to cost time, although no rule knows why."""
    timing = change.timing
    if timing is None or not timing.total.real or not timing.total.before_ns:
        return
    if (timing.total.delta_ns or 0) <= 0:
        return
    slower = [
        (times.delta_ns, group, times)
        for group, times in zip(change.alignment.groups, timing.groups)
        if group.after and group.status != "same" and times.real and times.delta_ns and times.delta_ns > 0
    ]
    if sum(delta for delta, _, _ in slower) >= _LEAST_SHARE * timing.total.before_ns:
        for _, group, times in sorted(slower, key=lambda item: -item[0]):
            took = _slower(times) if group.before else duration(times.after_ns or 0)
            yield Lead(f"{group.after[-1].name} ({group.status}) takes {took}.", group.after, 0, "hint")


def _other_order(change: Change) -> Iterator[Lead]:
    if change.differing or not (change.old.program.module.scheduled and change.new.program.module.scheduled):
        return
    latest: dict[tuple[Computation, Computation], int] = {}
    moved = []
    for group in change.alignment.groups:  # in the new order
        if not group.before or len(group.before) != len(group.after):
            continue
        old, new = group.before[0], group.after[0]
        place = old.computation, new.computation
        if old.index < latest.get(place, -1):
            moved.append(new)
        else:
            latest[place] = old.index
    if moved:
        message = (
            f"The same kernels run in another order: {counted(len(moved), 'kernel')} later than before, "
            f"first {moved[0].name}."
        )
        yield Lead(message, tuple(moved[:_MOVED_SHOWN]), 0, "hint")


KERNEL_SLOWER = Rule(
    "kernel-slower",
    "No rule knows this cause. Compare the two sides of these kernels on the page (--html).",
    changes=_slower_and_changed,
    directed=False,
)
BELOW_HLO = Rule(
    "below-hlo",
    "Compare the XLA flags, the driver and library versions, the buffer assignment "
    "and the emitted code (*.ll, *.ptx).",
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
