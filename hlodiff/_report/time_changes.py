"""Where time, measured or estimated, moved: the rows of the reports' tables and of the chart."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hlodiff._compare.result import Group, ModuleDiff
from hlodiff._compare.sums import estimated_ns
from hlodiff._report.summary import arrow, doubt, has_hlo
from hlodiff._wording import counted, duration, listed


class TimeChange(NamedTuple):
    """The time of one group, or of all the groups that changed in the same way."""

    module: ModuleDiff
    group: Group  # of a pattern, the first
    where: str
    repeats: int  # how many groups it stands for
    before: float | None
    after: float | None
    delta: float
    measured: bool

    @property
    def amount(self) -> str:
        return duration(self.delta, signed=bool(round(self.delta)))

    @property
    def status(self) -> str:
        why_not = doubt(self.group.times) if self.measured else ""
        return f"{self.group.status}, {why_not}" if why_not else self.group.status

    @property
    def span(self) -> str:
        return arrow(self.before, self.after, duration)

    @property
    def kernels(self) -> str:
        return group_kernels(self.group)

    @property
    def what(self) -> str:
        return what_differs(self.group)


def what_differs(group: Group) -> str:
    """The number of kernels comes first where it changed, since launches and intermediates follow from it."""
    if group.status == "same" and round(group.after_estimated_ns - group.before_estimated_ns):
        return "the same HLO at another cost: its trips, its emitted code, its overlap or the chip"
    before, after = len(group.before), len(group.after)
    regrouped = group.status in ("split", "merged", "regrouped")
    became = [f"{counted(before, 'kernel')} became {after:,}"] if regrouped and before != after else []
    return "; ".join([*became, *group.changes])


def group_kernels(group: Group) -> str:
    before, after = listed(group.before, 2), listed(group.after, 2)
    return f"{before} -> {after}" if before and after and before != after else after or before


def _place(group: Group) -> str:
    return group.scope or (group.location or "").rpartition("/")[2]


def estimated_changes(modules: Iterable[ModuleDiff]) -> list[TimeChange]:
    """One for each pattern of a changed module, the largest change in time first."""
    changes = []
    for module in modules:
        for pattern in module.patterns if module.status == "changed" and has_hlo(module) else ():
            groups = [module.groups[index] for index in pattern.groups]
            before, after = estimated_ns(groups)
            where = pattern.summary if len(groups) > 1 else _place(groups[0])
            changes.append(
                TimeChange(module, groups[0], where, len(groups), before, after, after - before, False)
            )
    return sorted(
        changes, key=lambda change: (change.module.role != "main", -abs(change.delta), -(change.after or 0))
    )


def measured_changes(modules: Iterable[ModuleDiff]) -> list[TimeChange]:
    """One for each group whose change is measured: real changes first, then the largest."""
    changes = [
        TimeChange(module, g, _place(g), 1, g.before_ns, g.after_ns, delta, True)
        for module in modules
        if module.timing
        for g in module.groups
        if (delta := _measured_delta(module, g)) is not None
    ]
    return sorted(changes, key=lambda change: (not change.group.times.real, -abs(change.delta)))


def _measured_delta(module: ModuleDiff, group: Group) -> float | None:
    # Without HLO, a name that only one trace has may be the best clue, and nothing else would show it.
    if group.times.delta_ns is None and not has_hlo(module):
        return (group.after_ns or 0) - (group.before_ns or 0)
    return group.times.delta_ns


def notable_measured_changes(modules: Sequence[ModuleDiff]) -> list[TimeChange]:
    """Without HLO there is nothing else to show, so then the changes within the noise count too."""
    return [
        change
        for change in measured_changes(modules)
        if change.group.times.real or change.group.times.unconfirmed or not has_hlo(change.module)
    ]
