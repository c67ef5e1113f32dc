"""A suite of models: one row for each model, and its warnings gathered by rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from hlodiff._compare.result import Diff, ModuleDiff, Side
from hlodiff._explain.finding import Finding
from hlodiff._report.document import Column, Row, numbers
from hlodiff._report.summary import arrow, owners
from hlodiff._wording import counted, listed, size

COLUMNS = (
    Column("model", "name"),
    Column("modules"),
    *numbers("kernels", "est. traffic"),
    Column("new warnings"),
)


@dataclass(frozen=True, slots=True)
class SharedRule:
    rule: str
    models: tuple[str, ...]
    findings: tuple[Finding, ...]  # most important first

    @property
    def reach(self) -> str:
        return f"in {counted(len(self.models), 'model')}: {listed(self.models, 6)}"


def model_rows(diff: Diff) -> list[Row]:
    """Worst first. Empty if the diff is not of a suite."""
    if not any(module.model for module in diff.modules):
        return []
    models: dict[str, list[ModuleDiff]] = {}
    for module in diff.modules:
        models.setdefault(module.model or ".", []).append(module)
    return [_row(model, modules) for model, modules in models.items()]


def shared_rules(diff: Diff) -> list[SharedRule]:
    """The new warnings of a suite, the rule that reaches most models first."""
    model_of = models_of_findings(diff)
    found: dict[str, list[Finding]] = {}
    for finding in diff.findings:
        if finding.is_new_warning and model_of.get(id(finding)):
            found.setdefault(finding.rule, []).append(finding)
    rules = [
        SharedRule(rule, tuple(dict.fromkeys(model_of[id(f)] for f in findings)), tuple(findings))
        for rule, findings in found.items()
    ]
    return sorted(rules, key=lambda shared: -len(shared.models))


def models_of_findings(diff: Diff) -> dict[int, str]:
    return {key: module.model for key, module in owners(diff).items()}


def _row(model: str, modules: Sequence[ModuleDiff]) -> Row:
    olds, news = [m.before for m in modules if m.before], [m.after for m in modules if m.after]
    differing = sum(module.status != "same" for module in modules)
    status = f"{differing} of {len(modules)} differ" if differing else "same HLO"
    if not (olds and news):
        status = "added" if news else "removed"
    elif not differing and any(module.partial for module in modules):
        status = "partial"
    rules = listed(f.rule for module in modules for f in module.findings if f.is_new_warning)
    kernels = arrow(_sum(olds, "kernels"), _sum(news, "kernels"))
    traffic = arrow(_sum(olds, "estimated_bytes"), _sum(news, "estimated_bytes"), size)
    return Row([model, status, kernels, traffic, rules])


def _sum(sides: Sequence[Side], name: str) -> int | None:
    return sum(getattr(side.totals, name) for side in sides) if sides else None
