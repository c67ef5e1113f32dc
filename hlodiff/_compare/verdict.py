"""Judges the findings of a job, and says what the job came to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from hlodiff._compare.modules import with_role
from hlodiff._compare.result import Direction, ModuleDiff, Verdict
from hlodiff._cost.memory.model import Basis
from hlodiff._explain.finding import Finding
from hlodiff._explain.policy import judged, judged_beside, ranked, rises
from hlodiff._ledger.job import Contribution, Job, job_of

_NOTABLE_EAGER_SHARE = 0.05  # of the job's time: an eager operation this costly is part of the work
_LEAST_CHANGE_RATIO = 1.01  # of a job's two times; below it, the job is level whatever its findings say
# A module that is gone leaves the comparison meaningless if it held this share of the job's time.
_MOST_OF_THE_COST = 0.5
# So does a further compile that is gone, if it took this many times the time of all that is left.
_FAR_LARGER = 2
_WEAKEST_BASIS_FIRST: tuple[Basis | None, ...] = (None, "signature", "schedule", "report", "assignment")


def with_judgement(modules: Sequence[ModuleDiff], two_builds: bool = True) -> list[ModuleDiff]:
    """The modules of one job, each with its role and with its findings as warnings or hints."""
    modules = _with_roles(modules)
    pending = [(finding, module.role == "main") for module in modules for finding in module.findings]
    if not pending:
        return modules
    findings = iter(judged(pending, _job(modules, two_builds)))
    return [
        _with_findings(m, ranked([next(findings) for _ in m.findings])) if m.findings else m for m in modules
    ]


def hidden_by_accepted(modules: Sequence[ModuleDiff]) -> dict[int, Finding]:
    """By the id of a hint, the warning that it would be without the accepted findings of its job."""
    hidden: dict[int, Finding] = {}
    for own in _by_model(modules).values():
        accepted = [f for m in own if m.role == "main" for f in m.findings if f.accepted]
        hints = [
            (f, m.role == "main") for m in own for f in m.findings if (f.state, f.severity) == ("new", "hint")
        ]
        again = judged_beside(accepted, hints, _job(own, two_builds=True)) if accepted else []
        hidden |= {id(hint): now for (hint, _), now in zip(hints, again) if now.severity == "warning"}
    return hidden


def _by_model(modules: Sequence[ModuleDiff]) -> dict[str, list[ModuleDiff]]:
    by_model: defaultdict[str, list[ModuleDiff]] = defaultdict(list)
    for module in modules:
        by_model[module.model].append(module)
    return by_model


def _with_findings(module: ModuleDiff, findings: list[Finding]) -> ModuleDiff:
    measured = module.measured is not None and module.measured.delta_ns is not None
    warnings = (f.measured_ns or 0 for f in findings if f.severity == "warning" and f.state != "existing")
    return replace(module, findings=tuple(findings), explained_ns=sum(warnings) if measured else None)


def _with_roles(modules: Sequence[ModuleDiff]) -> list[ModuleDiff]:
    """Eager and init modules are noise beside the step, unless they are all there is."""
    least = _NOTABLE_EAGER_SHARE * sum(costlier_side_ns(m) for m in modules if m.role in ("main", "eager"))
    is_work = [m.role == "main" or (m.role == "eager" and costlier_side_ns(m) >= least) for m in modules]
    work = [module for module, flag in zip(modules, is_work) if flag]
    if _sides_of(work) != _sides_of(modules):  # one build would be left without any
        is_work = [module.role != "variant" for module in modules]
    return [with_role(m, "main") if flag and m.role != "main" else m for m, flag in zip(modules, is_work)]


def _sides_of(modules: Sequence[ModuleDiff]) -> tuple[bool, bool]:
    """Whether any of them exists before, and whether any does after."""
    return any(module.before for module in modules), any(module.after for module in modules)


def costlier_side_ns(module: ModuleDiff) -> float:
    return max(module.accounts.before.ns, module.accounts.after.ns)


def _job(modules: Sequence[ModuleDiff], two_builds: bool) -> Job:
    parts = [
        Contribution(
            module.role,
            module.accounts,
            bool(module.before and module.after),
            module.measured,
            (module.timing.before_runs, module.timing.after_runs) if module.timing else (0, 0),
        )
        for module in modules
    ]
    return job_of(parts, two_builds)


def verdicts(modules: Sequence[ModuleDiff], two_builds: bool = True) -> tuple[Verdict, ...]:
    """One for each model of a suite, the one that slowed down most first; or else just one."""
    found = (_verdict(model, own, two_builds) for model, own in _by_model(modules).items())
    return tuple(sorted(found, key=lambda verdict: -(verdict.slowdown or 0)))


def _verdict(model: str, modules: list[ModuleDiff], two_builds: bool) -> Verdict:
    job, main = _job(modules, two_builds), [module for module in modules if module.role == "main"]
    before, after = job.accounts.before, job.accounts.after
    # The metrics that rose and fell: by the totals, or by a finding, which is surer evidence.
    risen, fallen = (
        rises(view).union(
            *(f.significance.failed for m in main for f in m.findings if f.state == state and two_builds)
        )
        for view, state in ((job, "new"), (job.mirrored(), "resolved"))
    )

    def direction(metric: str) -> Direction:
        # A module may have got slower in a job that did not.
        if metric in ("ns", "busy_ns"):
            was, now = getattr(before, metric), getattr(after, metric)
            if metric in risen and now > _LEAST_CHANGE_RATIO * was:
                return "up"
            return "down" if metric in fallen and was > _LEAST_CHANGE_RATIO * now else "level"
        return "up" if metric in risen else "down" if metric in fallen else "level"

    findings = [f for m in main for f in m.findings if f.state != "existing" and f.impact.explained]
    explained = sum((f.measured_ns if job.measured else f.estimated_ns) or 0 for f in findings)
    change = job.measured.after_ns - job.measured.before_ns if job.measured else after.ns - before.ns
    sides = [
        side for m in sorted(main, key=costlier_side_ns, reverse=True) for side in (m.before, m.after) if side
    ]
    bases = {side.memory.basis if side.memory else None for side in sides}
    return Verdict(
        model=model,
        time=direction("measured" if job.measured else "ns"),
        busy_time=direction("busy_ns"),
        memory=direction("memory"),
        compiles=direction("compiles"),
        before=before,
        after=after,
        measured=job.measured,
        explained_share=explained / change if change else None,
        memory_basis=min(bases, key=_WEAKEST_BASIS_FIRST.index, default="assignment"),
        devices=tuple(dict.fromkeys(side.device for side in sides)),
        device_evidence=sides[0].device_evidence if sides else "default",
        one_off_modules=sum(module.role in ("eager", "init") for module in modules),
        one_off_before_ns=job.one_off.before.ns,
        one_off_after_ns=job.one_off.after.ns,
    )


def proof_gaps_of(modules: Sequence[ModuleDiff]) -> list[str]:
    """Why the absence of warnings in one job would prove nothing."""
    if not any(module.before and module.after for module in modules):
        return [
            "no module has a counterpart in the other build, so nothing was compared. Check both inputs "
            "with `hlodiff ls`."
        ]
    main = [module for module in modules if module.role == "main"]
    total = sum(module.accounts.before.ns for module in main)
    gone = [m.name for m in main if not m.after and m.accounts.before.ns > _MOST_OF_THE_COST * total]
    # Fewer compiles are a gain, unless the one that is gone was far larger than all that is left.
    left = max(total, sum(module.accounts.after.ns for module in modules))
    gone += [
        f"a compile of {m.name}"
        for m in modules
        if m.role == "variant" and m.accounts.before.ns > _FAR_LARGER * left
    ]
    return [
        *(
            f"{name} held most of the cost and is gone, so its work was not compared. "
            "Dump again with the compilation cache off, or choose modules with --module."
            for name in gone
        ),
        *(reason for module in main for reason in module.proof_gaps),
    ]
