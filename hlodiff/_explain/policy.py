"""The one policy: whether a finding is a warning or a hint, and which comes first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hlodiff._explain.finding import Account, Finding, Impact, Significance
from hlodiff._ledger.job import Job

# An account is worse once it has risen by this share of what it was.
_ESTIMATED_TIME_SHARE = 0.02
_MEASURED_TIME_SHARE = 0.05
_MEMORY_SHARE = 0.03
_COMPILE_SIZE_SHARE = 0.25
# In a tiny program, those shares are too little to care about.
_LEAST_MEMORY_BYTES = 1 << 20
_LEAST_COMPILE_SIZE = 20  # instructions
# An estimate must also exceed a multiple of its error, which is large if most kernels changed.
_EXPLAINED_ERROR_FACTOR = 0.5  # a cause says which way its own rows went, so their error counts less
_UNEXPLAINED_ERROR_FACTOR = 2  # without a cause, the estimate is the only evidence
# A finding that is not the largest is a warning only if it also reaches one of these shares.
_SHARE_OF_THE_RISE = 0.25
_SHARE_OF_THE_ACCOUNT = 0.1  # on the worse side
_WASTE_SHARE = 0.05  # of one build's account, for a defect that there is nothing to compare with
_ONE_OFF_SHARE = 1.0  # of the whole job, for a module that is no part of its repeated work
_UNEXPLAINED_RANK_FACTOR = 1 / 3  # a finding without a cause ranks as if it were this much of its size
_TIERS = [("new", "warning"), ("resolved", "warning"), ("new", "hint"), ("existing", "warning")]


class _Check(NamedTuple):
    """One metric of a finding, against the same metric of the job."""

    account: Account
    metric: str
    amount: float  # that the finding adds
    base: float  # the job's, on the better side
    rise: float | None  # the job's. None if there is nothing to compare with, or the module is a one-off.
    threshold: float  # for the amount, and for the rise
    # The error in the job's other rows may ask for a higher rise:
    rise_threshold: float = 0  # if the finding is large by itself
    diffuse_threshold: float = 0  # if it is only the largest of many small ones

    def fails(self, is_largest: bool) -> bool:
        if self.rise is None:
            return self.amount >= self.threshold
        fair_share = min(_SHARE_OF_THE_RISE * self.rise, _SHARE_OF_THE_ACCOUNT * (self.base + self.rise))
        if self.amount >= max(self.threshold, fair_share):
            return self.rise >= max(self.threshold, self.rise_threshold)
        return is_largest and self.rise >= max(self.threshold, self.diffuse_threshold)

    @property
    def share(self) -> float:
        return self.amount / self.base if self.base else 1


def judged(findings: Sequence[tuple[Finding, bool]], job: Job) -> list[Finding]:
    """Each finding comes with whether its module is part of the job's repeated work.

    A warning needs the job's account to have got worse: a loss that a gain makes up for is only a hint. The
    finding must then reach the same threshold by itself, or else be the largest, so that a rise that is
    spread over many places is not lost.
    """
    checks = [list(_checks(finding, job, is_main)) for finding, is_main in findings]
    largest: dict[str, float] = {}
    for (finding, is_main), own in zip(findings, checks):
        for check in own if is_main and finding.state == "new" else ():
            largest[check.metric] = max(largest.get(check.metric, 0), check.amount)
    return [_judged(finding, own, largest) for (finding, _), own in zip(findings, checks)]


def judged_beside(
    accepted: Sequence[Finding], hints: Sequence[tuple[Finding, bool]], job: Job
) -> list[Finding]:
    """The hints against the job as it would be without the accepted findings, which must not dwarf them."""
    for finding in accepted:
        job = job.without(finding.impact.figures, finding.impact.measured_ns or 0)

    def checks(hint: Finding, is_main: bool) -> list[_Check]:
        rise = hint.impact.module_rise
        for finding in accepted:
            rise = rise.minus(finding.impact.figures) if rise and finding.module == hint.module else rise
        return list(_checks(replace(hint, impact=hint.impact._replace(module_rise=rise)), job, is_main))

    return [_judged(hint, checks(hint, is_main), {}) for hint, is_main in hints]


def _judged(finding: Finding, checks: list[_Check], largest: dict[str, float]) -> Finding:
    failed = [
        c for c in checks if c.fails(is_largest=finding.state == "new" and c.amount == largest.get(c.metric))
    ]
    severity = finding.impact.stated or ("warning" if failed else "hint")
    worst = max(failed or checks, key=lambda check: check.share, default=None)
    if worst is None:
        return replace(finding, severity=severity, significance=Significance())
    # Of the account's metrics, the first is the one that reports show.
    shown = next(check for check in checks if check.account == worst.account)
    of_the_rise = shown.amount / shown.rise if shown.rise and shown.rise > 0 else None
    significance = Significance(
        worst.account, worst.share, of_the_rise, tuple(check.metric for check in failed)
    )
    return replace(finding, severity=severity, significance=significance)


def rises(job: Job) -> set[str]:
    """The metrics in which the job got worse."""
    impact = Impact(
        job.accounts.after.minus(job.accounts.before), 0 if job.measured else None, beyond_noise=True
    )
    checks = (*_against_the_change(impact, job), *_against_the_change(impact, job._replace(measured=None)))
    return {
        check.metric
        for check in checks
        if check.rise and check.rise >= max(check.threshold, check.rise_threshold)
    }


def _checks(finding: Finding, job: Job, is_main: bool) -> Iterator[_Check]:
    """Only where the finding has made something worse."""
    job = job.mirrored() if finding.state == "resolved" else job
    alone = finding.state == "existing" or not job.two_builds
    against = _against_one_build if alone else _against_the_change
    for check in against(finding.impact, job):
        if not is_main:
            whole = check.base + (job.one_off.before.ns if check.account == "time" else 0)
            check = check._replace(rise=None, threshold=max(check.threshold, _ONE_OFF_SHARE * whole))
        if check.amount > 0:
            yield check


def _against_the_change(impact: Impact, job: Job) -> Iterator[_Check]:
    before, after, error = job.accounts
    net, rise = impact.figures, after.minus(before)
    if job.measured and job.measured.beyond_noise and impact.beyond_noise and impact.measured_ns is not None:
        was, now, _ = job.measured
        yield _Check("time", "measured", impact.measured_ns, was, now - was, _MEASURED_TIME_SHARE * was)
    if not _trace_refutes(impact, job):
        # People reproduce with small shapes, where launches dwarf all else. So time is also judged without.
        yield from (_estimated_time(metric, impact, job) for metric in ("ns", "busy_ns"))
    if net.host_calls > 0:
        yield _host_call_check(net.ns, before.ns, job_calls_more=rise.host_calls > 0)
    threshold = max(_MEMORY_SHARE * before.memory_bytes + error.memory_bytes, _LEAST_MEMORY_BYTES)
    yield _Check("memory", "memory", net.memory_bytes, before.memory_bytes, rise.memory_bytes, threshold)
    threshold = max(_COMPILE_SIZE_SHARE * before.compile_size, _LEAST_COMPILE_SIZE)
    yield _Check("compiles", "compiles", net.compile_size, before.compile_size, rise.compile_size, threshold)


def _host_call_check(added_ns: float, before_ns: float, job_calls_more: bool) -> _Check:
    """No dump tells how long the Python takes, so any further call reaches the threshold."""
    any_time = 1  # ns
    rise = any_time if job_calls_more else 0
    return _Check("time", "host", max(added_ns, any_time), before_ns, rise, threshold=any_time)


def _trace_refutes(impact: Impact, job: Job) -> bool:
    """Whether a measurement shows that the estimated slowdown is not there."""
    if not job.measured:
        return False
    was, now, beyond_noise = job.measured
    if impact.measured_ns is None:
        return beyond_noise and now < was
    return min(impact.measured_ns, now - was) < _ESTIMATED_TIME_SHARE * was


def _estimated_time(metric: str, impact: Impact, job: Job) -> _Check:
    was, now, job_error = (getattr(figures, metric) for figures in job.accounts)
    own_error = getattr(impact.error, metric)

    def threshold(margin: float) -> float:
        # The margin is capped at the time before, or at the job's error if that is larger.
        return float(_ESTIMATED_TIME_SHARE * was + min(margin, max(was, job_error)))

    diffuse_margin = _UNEXPLAINED_ERROR_FACTOR * job_error
    own_margin, rise_margin = _UNEXPLAINED_ERROR_FACTOR * own_error, diffuse_margin
    if impact.explained:
        own_margin = _EXPLAINED_ERROR_FACTOR * own_error
        rise_margin = job_error - (1 - _EXPLAINED_ERROR_FACTOR) * own_error
    rise = max(now - was, getattr(impact.module_rise, metric)) if impact.module_rise else now - was
    thresholds = map(threshold, (own_margin, rise_margin, diffuse_margin))
    return _Check("time", metric, getattr(impact.figures, metric), was, rise, *thresholds)


def _against_one_build(impact: Impact, job: Job) -> Iterator[_Check]:
    total, own = job.accounts.after, impact.figures
    if job.measured and impact.measured_ns is not None:
        whole = job.measured.after_ns
        yield _Check("time", "measured", impact.measured_ns, whole, None, _WASTE_SHARE * whole)
    else:
        for metric in ("ns", "busy_ns"):
            whole = getattr(total, metric)
            threshold = 0 if own.host_calls else _WASTE_SHARE * whole
            yield _Check("time", metric, getattr(own, metric), whole, None, threshold)
    threshold = max(_WASTE_SHARE * total.memory_bytes, _LEAST_MEMORY_BYTES)
    yield _Check("memory", "memory", own.memory_bytes, total.memory_bytes, None, threshold)
    threshold = max(_COMPILE_SIZE_SHARE * total.compile_size, _LEAST_COMPILE_SIZE)
    yield _Check("compiles", "compiles", own.compile_size, total.compile_size, None, threshold)


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """New warnings first, each tier by its share of an account."""
    return sorted(findings, key=importance)


def importance(finding: Finding) -> tuple[object, ...]:
    kind = finding.state, finding.severity
    tier = _TIERS.index(kind) if kind in _TIERS else len(_TIERS)
    share = finding.significance.share * (1 if finding.impact.explained else _UNEXPLAINED_RANK_FACTOR)
    return (
        finding.accepted,
        tier,
        -share,
        -abs(finding.estimated_ns or 0),
        -abs(finding.estimated_bytes or 0),
        -finding.count,
    )
