"""The sums that reports show: how the findings lead from an old total to the new, and what makes a peak."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from hlodiff._compare.memory import BufferRow, LiveBuffer, MemoryUse
from hlodiff._compare.result import Diff, Group, ModuleDiff, Verdict
from hlodiff._explain.finding import Finding
from hlodiff._ledger.sums import Amount, Subtotal


class Step(NamedTuple):
    finding: Finding
    amount: float


class Balance(NamedTuple):
    """`before`, the steps and `other` add up to `after`."""

    before: float
    after: float
    steps: Sequence[Step]

    @property
    def other(self) -> float:
        return self.after - self.before - sum(step.amount for step in self.steps)

    def largest(self, most: int) -> tuple[Sequence[Step], int, float]:
        """The largest steps in their order, and the number and sum of the rest."""
        kept = {id(step) for step in sorted(self.steps, key=lambda step: -abs(step.amount))[:most]}
        rest = [step.amount for step in self.steps if id(step) not in kept]
        return [step for step in self.steps if id(step) in kept], len(rest), sum(rest)


class Buffers(NamedTuple):
    """Buffers of one shape from one line, such as an activation that each layer saves."""

    first: LiveBuffer | None  # None for the slack: allocated, but not live
    number: int
    before_bytes: int
    after_bytes: int
    rows: Sequence[int]  # indices into the module's memory rows


def main_modules(diff: Diff, verdict: Verdict | None = None) -> list[ModuleDiff]:
    return [m for m in diff.modules if m.role == "main" and (verdict is None or m.model == verdict.model)]


def time_balance(diff: Diff, verdict: Verdict) -> Balance:
    """Measured if both traces tell, else estimated."""
    if verdict.measured:
        before, after, _ = verdict.measured
        return Balance(before, after, _steps(diff, main_modules(diff, verdict), lambda f: f.measured_ns))
    steps = _steps(diff, main_modules(diff, verdict), lambda f: f.estimated_ns)
    return Balance(verdict.before.ns, verdict.after.ns, steps)


def busy_balance(diff: Diff, verdict: Verdict) -> Balance:
    """Estimated, without launches."""
    steps = _steps(diff, main_modules(diff, verdict), busy_ns)
    return Balance(verdict.before.busy_ns, verdict.after.busy_ns, steps)


def busy_ns(finding: Finding) -> float | None:
    """Its `estimated_ns` without launches."""
    if finding.estimated_ns is None:
        return None
    return finding.impact.figures.busy_ns * (-1 if finding.state == "resolved" else 1)


def memory_balance(diff: Diff, module: ModuleDiff) -> Balance:
    before, after = module.accounts.before.memory_bytes, module.accounts.after.memory_bytes
    return Balance(before, after, _steps(diff, [module], lambda f: f.memory_bytes))


def _steps(
    diff: Diff, modules: Iterable[ModuleDiff], amount: Callable[[Finding], float | None]
) -> list[Step]:
    own = {id(finding) for module in modules for finding in module.findings if finding.state != "existing"}
    return [
        Step(finding, net) for finding in diff.findings if id(finding) in own and (net := amount(finding))
    ]


def unowned_lines(modules: Iterable[ModuleDiff]) -> set[str | None]:
    """The source lines with a change in time that no finding owns."""
    lines: set[str | None] = set()
    for module in modules:
        owned = {n for finding in module.findings if finding.estimated_ns is not None for n in finding.groups}
        lines.update(
            group.location
            for group in module.groups
            if group.index not in owned and round(group.after_estimated_ns - group.before_estimated_ns)
        )
    return lines


def estimated_ns(groups: Sequence[Group]) -> tuple[float, float]:
    """Before and after."""
    return sum(g.before_estimated_ns for g in groups), sum(g.after_estimated_ns for g in groups)


def total_amount(subtotals: Sequence[Subtotal]) -> Amount:
    amounts = [subtotal.amount for subtotal in subtotals]
    return Amount._make(sum(filter(None, column)) for column in zip(Amount(0, 0, 0, 0, 0), *amounts))


def peak_buffers(module: ModuleDiff) -> list[Buffers]:
    """They add up to the two peaks. The greatest change comes first, and among equal changes the largest."""
    alike: dict[object, list[tuple[int, BufferRow]]] = {}
    for number, row in enumerate(module.memory_rows):
        buffer = row.after or row.before
        change = row.after_bytes - row.before_bytes
        key = buffer and (buffer.shape, buffer.location, buffer.kind, change)
        alike.setdefault(key, []).append((number, row))
    found = [
        Buffers(
            rows[0][1].after or rows[0][1].before,
            len(rows),
            sum(row.before_bytes for _, row in rows),
            sum(row.after_bytes for _, row in rows),
            [number for number, _ in rows],
        )
        for rows in alike.values()
    ]
    found = [buffers for buffers in found if buffers.before_bytes or buffers.after_bytes]
    return sorted(found, key=lambda b: (-abs(b.after_bytes - b.before_bytes), -b.after_bytes))


def unused_bytes(memory: MemoryUse) -> int:
    """What no line holds at the peak."""
    return memory.peak - sum(held.bytes for held in memory.lines)


def total_bytes(buffers: Sequence[Buffers]) -> tuple[int, int]:
    """Before and after."""
    return sum(b.before_bytes for b in buffers), sum(b.after_bytes for b in buffers)
