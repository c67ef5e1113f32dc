"""A suite of models: one row for each model, and its warnings gathered by rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hlodiff._compare.result import Diff, ModuleDiff, Verdict
from hlodiff._explain.finding import Finding
from hlodiff._report.document import Column, Row, numbers
from hlodiff._report.summary import arrow, modules_by_finding
from hlodiff._wording import counted, duration, listed, percent, size

_MOST_NAMED = 6  # models, which fill about a line
COLUMNS = (
    Column("model", "name"),
    Column("modules"),
    *numbers("time", "change", "peak memory"),
    Column("new warnings"),
)


class SharedRule(NamedTuple):
    """One rule's new warnings, across the models."""

    rule: str
    models: tuple[str, ...]
    findings: tuple[Finding, ...]  # most important first

    @property
    def reach(self) -> str:
        return f"in {counted(len(self.models), 'model')}: {listed(self.models, _MOST_NAMED)}"


def model_rows(diff: Diff) -> list[Row]:
    """Worst first. Empty if the diff is not of a suite."""
    if not any(module.model for module in diff.modules):
        return []
    models: dict[str, list[ModuleDiff]] = {}
    for module in diff.modules:
        models.setdefault(module.model or ".", []).append(module)
    verdicts = {verdict.model or ".": verdict for verdict in diff.verdicts}
    return [_row(model, modules, verdicts.get(model)) for model, modules in models.items()]


def shared_rules(diff: Diff) -> list[SharedRule]:
    """The new warnings of a suite, the rule that reaches most models first."""
    model_of = {key: module.model for key, module in modules_by_finding(diff).items()}
    found: dict[str, list[Finding]] = {}
    for finding in diff.findings:
        if finding.is_new_warning and model_of.get(id(finding)):
            found.setdefault(finding.rule, []).append(finding)
    rules = [
        SharedRule(rule, tuple(dict.fromkeys(model_of[id(f)] for f in findings)), tuple(findings))
        for rule, findings in found.items()
    ]
    return sorted(rules, key=lambda shared: -len(shared.models))


def _row(model: str, modules: Sequence[ModuleDiff], verdict: Verdict | None) -> Row:
    befores, afters = [m.before for m in modules if m.before], [m.after for m in modules if m.after]
    differing = sum(module.status != "same" for module in modules)
    status = f"{differing} of {len(modules)} differ" if differing else "same HLO"
    if not (befores and afters):
        status = "added" if afters else "removed"
    elif not differing and any(module.partial for module in modules):
        status = "partial"
    rules = listed(f.rule for module in modules for f in module.findings if f.is_new_warning)
    return Row([model, status, *(_figures(verdict) if verdict and befores and afters else [""] * 3), rules])


def _figures(verdict: Verdict) -> list[str]:
    time = f"est. {arrow(verdict.before.ns, verdict.after.ns, duration)}"
    if verdict.measured:
        time = arrow(*verdict.measured[:2], duration)
    memory = (
        arrow(verdict.before.memory_bytes, verdict.after.memory_bytes, size) if verdict.memory_basis else ""
    )
    return [time, percent(verdict.slowdown, signed=True) if verdict.slowdown else "", memory]
