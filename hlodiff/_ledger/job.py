"""The accounts of a whole job, from those of its modules."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hlodiff._ledger.figures import Accounts, Figures
from hlodiff._ledger.roles import ModuleRole
from hlodiff._timing.result import Times

# Without a partner there is no noise to judge by, so only a change this large counts.
_UNPAIRED_CHANGE = 0.25


class Contribution(NamedTuple):
    """What one module brings to its job."""

    role: ModuleRole
    accounts: Accounts
    paired: bool
    times: Times | None = None
    runs: tuple[int, int] = (0, 0)  # in the two traces


class MeasuredStep(NamedTuple):
    """For one run of the costliest module, with what the others add in that time."""

    before_ns: float
    after_ns: float
    beyond_noise: bool


class Job(NamedTuple):
    accounts: Accounts  # of the main modules; their compiles include those of their variants
    one_off: Accounts
    measured: MeasuredStep | None
    two_builds: bool  # false for `check`

    def mirrored(self) -> Job:
        measured = self.measured and MeasuredStep(
            self.measured.after_ns, self.measured.before_ns, self.measured.beyond_noise
        )
        return Job(self.accounts.mirrored(), self.one_off.mirrored(), measured, self.two_builds)

    def without(self, rise: Figures, measured_ns: float) -> Job:
        measured = self.measured and self.measured._replace(after_ns=self.measured.after_ns - measured_ns)
        accounts = self.accounts._replace(after=self.accounts.after.minus(rise))
        return self._replace(accounts=accounts, measured=measured)


def job_of(modules: Sequence[Contribution], two_builds: bool = True) -> Job:
    # A variant runs in place of its function's first compile: it takes no further time, but has to fit.
    peaks = (
        Accounts(*(Figures(memory_bytes=figures.memory_bytes) for figures in module.accounts))
        for module in modules
        if module.role == "variant"
    )
    main = _summed([*(module.accounts for module in modules if module.role == "main"), *peaks])
    one_off = _summed(module.accounts for module in modules if module.role in ("eager", "init"))
    return Job(main, one_off, _measured(modules), two_builds)


def _summed(modules: Iterable[Accounts]) -> Accounts:
    return Accounts(*map(_in_sequence, zip(*modules)))


def _in_sequence(modules: Sequence[Figures]) -> Figures:
    """Modules run one after another, so the job's peak is that of the largest."""
    total = Figures(*map(sum, zip(*modules)))
    return total._replace(memory_bytes=max(0, *[module.memory_bytes for module in modules]))


def _measured(modules: Sequence[Contribution]) -> MeasuredStep | None:
    """None if no main module was timed, or if one ran in a trace and could not be timed."""
    timed = [(module, module.times) for module in modules if module.times]
    main = [module for module in modules if module.role == "main"]
    if not any(m.times for m in main) or any(any(m.runs) and not m.times for m in main):
        return None
    before, after = (
        _step_ns(
            [(module.runs[side], (times.before_ns, times.after_ns)[side] or 0) for module, times in timed]
        )
        for side in (0, 1)
    )
    beyond_noise = any(
        (t.real or t.unconfirmed) and (t.delta_ns or 0) * (after - before) > 0 for _, t in timed
    )
    regrouped = (
        not all(module.paired for module, _ in timed) and abs(after - before) > _UNPAIRED_CHANGE * before
    )
    one_build = not any(module.accounts.before.ns for module in modules)
    return MeasuredStep(before, after, beyond_noise or regrouped) if after and (before or one_build) else None


def _step_ns(modules: list[tuple[int, float]]) -> float:
    steps, _ = max(modules, key=lambda module: module[0] * module[1])
    return sum(runs * ns for runs, ns in modules) / steps if steps else 0
