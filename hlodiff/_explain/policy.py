"""The one policy: whether a finding is a warning or a hint, and which comes first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hlodiff._explain.finding import Account, Finding, Impact, Significance
from hlodiff._ledger.job import Job

# An account is worse once it has risen by this share of what it was.
_ESTIMATED_TIME = 0.02
_MEASURED_TIME = 0.05
_MEMORY = 0.03
_COMPILES = 0.25
# To that comes the model's error, so an upgrade that rebuilds most kernels must show more.
_OWN_ERROR = 0.5  # a cause says which way its own rows went, so their error counts less
_UNEXPLAINED_ERROR = 2  # and without a cause, the estimate is all that there is
# Beside a larger finding, one is a warning from either of these shares:
_OF_THE_RISE = 0.25
_OF_THE_ACCOUNT = 0.1  # as it now is
_LEAST_MEMORY = 1 << 20  # bytes
_LEAST_COMPILE_SIZE = 20  # instructions
_WASTE = 0.05  # of one build, for a defect that there is nothing to compare with
_ONE_OFF = 1.0  # of the whole job, for a module that runs once on the side
_UNEXPLAINED_RANK = 1 / 3  # a cause is worth more than a place, unless the place costs far more
_TIERS = [("new", "warning"), ("resolved", "warning"), ("new", "hint"), ("existing", "warning")]


class _Test(NamedTuple):
    """A finding against one account of the job."""

    account: Account
    metric: str
    impact: float
    base: float  # the account on the better side
    rise: float | None  # None where there is nothing to compare with, or the module is no part of the account
    bar: float  # for the stake
    rise_bar: float = 0  # for the account, where the error in its other rows makes that higher
    diffuse_bar: float = 0  # for the account, if the largest finding is to stand for many small ones

    def fails(self, is_largest: bool) -> bool:
        if self.rise is None:
            return self.impact >= self.bar
        is_large = self.impact >= max(
            self.bar, min(_OF_THE_RISE * self.rise, _OF_THE_ACCOUNT * (self.base + self.rise))
        )
        if is_large:
            return self.rise >= max(self.bar, self.rise_bar)
        return is_largest and self.rise >= max(self.bar, self.diffuse_bar)

    @property
    def share(self) -> float:
        return self.impact / self.base if self.base else 1


def judged(findings: Sequence[tuple[Finding, bool]], job: Job) -> list[Finding]:
    """Each finding comes with whether its module is part of the job's work.

    A warning needs the account to have got worse, since a trade is none. The finding must then reach the same
    bar by itself, or else be the largest, so that a rise that lies in many places is not lost.
    """
    tests = [list(_tests(finding, job, main)) for finding, main in findings]
    largest: dict[str, float] = {}
    for (finding, main), own in zip(findings, tests):
        for test in own if main and finding.state == "new" else ():
            largest[test.metric] = max(largest.get(test.metric, 0), test.impact)
    return [_judged(finding, own, largest) for (finding, _), own in zip(findings, tests)]


def judged_beside(
    accepted: Sequence[Finding], hints: Sequence[tuple[Finding, bool]], job: Job
) -> list[Finding]:
    """The hints against the job as it would be without the accepted findings, which must not dwarf them."""
    for finding in accepted:
        job = job.without(finding.impact.figures, finding.impact.measured_ns or 0)

    def tests(hint: Finding, main: bool) -> list[_Test]:
        rise = hint.impact.module_rise
        for finding in accepted:
            rise = rise.minus(finding.impact.figures) if rise and finding.module == hint.module else rise
        return list(_tests(replace(hint, impact=hint.impact._replace(module_rise=rise)), job, main))

    return [_judged(hint, tests(hint, main), {}) for hint, main in hints]


def _judged(finding: Finding, tests: list[_Test], largest: dict[str, float]) -> Finding:
    failed = [
        t for t in tests if t.fails(is_largest=finding.state == "new" and t.impact == largest.get(t.metric))
    ]
    severity = finding.impact.stated or ("warning" if failed else "hint")
    worst = max(failed or tests, key=lambda test: test.share, default=None)
    if worst is None:
        return replace(finding, severity=severity, significance=Significance())
    told = next(test for test in tests if test.account == worst.account)  # the account's plain figure
    of_the_rise = told.impact / told.rise if told.rise and told.rise > 0 else None
    significance = Significance(
        worst.account, worst.share, of_the_rise, tuple(test.metric for test in failed)
    )
    return replace(finding, severity=severity, significance=significance)


def rises(job: Job) -> set[str]:
    """The metrics through which the job got worse."""
    impact = Impact(
        job.accounts.after.minus(job.accounts.before), 0 if job.measured else None, beyond_noise=True
    )
    tests = (*_against_the_change(impact, job), *_against_the_change(impact, job._replace(measured=None)))
    return {test.metric for test in tests if test.rise and test.rise >= max(test.bar, test.rise_bar)}


def _tests(finding: Finding, job: Job, main: bool) -> Iterator[_Test]:
    """Only where the finding has made something worse."""
    job = job.mirrored() if finding.state == "resolved" else job
    alone = finding.state == "existing" or not job.compared
    for test in (
        _against_one_build(finding.impact, job) if alone else _against_the_change(finding.impact, job)
    ):
        if not main:
            whole = test.base + (job.one_off.before.ns if test.account == "time" else 0)
            test = test._replace(rise=None, bar=max(test.bar, _ONE_OFF * whole))
        if test.impact > 0:
            yield test


def _against_the_change(impact: Impact, job: Job) -> Iterator[_Test]:
    before, after, error = job.accounts
    net, rise = impact.figures, after.minus(before)
    refuted = False
    if job.measured and impact.measured_ns is not None:
        was, now, beyond_noise = job.measured
        if beyond_noise and impact.beyond_noise:
            yield _Test("time", "measured", impact.measured_ns, was, now - was, _MEASURED_TIME * was)
        refuted = min(impact.measured_ns, now - was) < _ESTIMATED_TIME * was
    elif job.measured:
        refuted = job.measured.beyond_noise and job.measured.after_ns < job.measured.before_ns
    # People reproduce with small shapes, where launches dwarf all else. So time is judged without them too.
    for metric in () if refuted else ("ns", "busy_ns"):
        was, whole, own = (getattr(figures, metric) for figures in (before, error, impact.error))
        margins = [_UNEXPLAINED_ERROR * own, _UNEXPLAINED_ERROR * whole, _UNEXPLAINED_ERROR * whole]
        if impact.explained:
            margins[:2] = _OWN_ERROR * own, whole - (1 - _OWN_ERROR) * own
        # Doubt about the cause excuses no more than a doubling.
        bars = [_ESTIMATED_TIME * was + min(margin, max(was, whole)) for margin in margins]
        risen = max(getattr(figures, metric) for figures in (rise, impact.module_rise or rise))
        yield _Test("time", metric, getattr(net, metric), was, risen, *bars)
    if net.host_calls > 0:  # no dump tells how long the Python takes, so no bar can clear it
        yield _Test("time", "host", max(net.ns, 1), before.ns, 1 if rise.host_calls > 0 else 0, 1)
    bar = max(_MEMORY * before.memory_bytes + error.memory_bytes, _LEAST_MEMORY)
    yield _Test("memory", "memory", net.memory_bytes, before.memory_bytes, rise.memory_bytes, bar)
    bar = max(_COMPILES * before.compile_size, _LEAST_COMPILE_SIZE)
    yield _Test("compiles", "compiles", net.compile_size, before.compile_size, rise.compile_size, bar)


def _against_one_build(impact: Impact, job: Job) -> Iterator[_Test]:
    total, own = job.accounts.after, impact.figures
    if job.measured and impact.measured_ns is not None:
        whole = job.measured.after_ns
        yield _Test("time", "measured", impact.measured_ns, whole, None, _WASTE * whole)
    else:
        for metric in ("ns", "busy_ns"):
            whole = getattr(total, metric)
            yield _Test(
                "time", metric, getattr(own, metric), whole, None, 0 if own.host_calls else _WASTE * whole
            )
    bar = max(_WASTE * total.memory_bytes, _LEAST_MEMORY)
    yield _Test("memory", "memory", own.memory_bytes, total.memory_bytes, None, bar)
    bar = max(_COMPILES * total.compile_size, _LEAST_COMPILE_SIZE)
    yield _Test("compiles", "compiles", own.compile_size, total.compile_size, None, bar)


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """New warnings first, each tier by its share of an account."""
    return sorted(findings, key=importance)


def importance(finding: Finding) -> tuple[object, ...]:
    kind = finding.state, finding.severity
    tier = _TIERS.index(kind) if kind in _TIERS else len(_TIERS)
    share = finding.significance.share * (1 if finding.impact.explained else _UNEXPLAINED_RANK)
    return (
        finding.accepted,
        tier,
        -share,
        -abs(finding.estimated_ns or 0),
        -abs(finding.estimated_bytes or 0),
        -finding.count,
    )
