"""How the findings lead from a total before to the total after."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from hlodiff._compare.result import Diff, ModuleDiff, Verdict
from hlodiff._compare.sums import main_modules
from hlodiff._explain.finding import Finding


class FindingStep(NamedTuple):
    finding: Finding
    amount: float


class Waterfall(NamedTuple):
    """`before`, the steps and `other` add up to `after`."""

    before: float
    after: float
    steps: Sequence[FindingStep]

    @property
    def other(self) -> float:
        return self.after - self.before - sum(step.amount for step in self.steps)

    def largest(self, most: int) -> tuple[Sequence[FindingStep], int, float]:
        """The largest steps in their order, and the number and sum of the rest."""
        kept = {id(step) for step in sorted(self.steps, key=lambda step: -abs(step.amount))[:most]}
        rest = [step.amount for step in self.steps if id(step) not in kept]
        return [step for step in self.steps if id(step) in kept], len(rest), sum(rest)


def time_waterfall(diff: Diff, verdict: Verdict) -> Waterfall:
    """Measured if both traces tell, else estimated."""
    if verdict.measured:
        before, after, _ = verdict.measured
        return Waterfall(before, after, _steps(diff, main_modules(diff, verdict), lambda f: f.measured_ns))
    steps = _steps(diff, main_modules(diff, verdict), lambda f: f.estimated_ns)
    return Waterfall(verdict.before.ns, verdict.after.ns, steps)


def busy_waterfall(diff: Diff, verdict: Verdict) -> Waterfall:
    """Estimated, without launches."""
    steps = _steps(diff, main_modules(diff, verdict), busy_ns)
    return Waterfall(verdict.before.busy_ns, verdict.after.busy_ns, steps)


def busy_ns(finding: Finding) -> float | None:
    """Its `estimated_ns` without launches."""
    if finding.estimated_ns is None:
        return None
    return finding.impact.figures.busy_ns * (-1 if finding.state == "resolved" else 1)


def memory_waterfall(diff: Diff, module: ModuleDiff) -> Waterfall:
    before, after = module.accounts.before.memory_bytes, module.accounts.after.memory_bytes
    return Waterfall(before, after, _steps(diff, [module], lambda f: f.memory_bytes))


def _steps(
    diff: Diff, modules: Iterable[ModuleDiff], amount: Callable[[Finding], float | None]
) -> list[FindingStep]:
    own = {id(finding) for module in modules for finding in module.findings if finding.state != "existing"}
    return [
        FindingStep(finding, net)
        for finding in diff.findings
        if id(finding) in own and (net := amount(finding))
    ]
