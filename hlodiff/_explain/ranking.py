"""From leads to a few findings: folds repeats, judges cost, files side effects under their cause, ranks."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from hlodiff._explain.catalogue import RuleSet
from hlodiff._explain.context import Change, Lead, Rule
from hlodiff._explain.finding import Finding, Severity, State
from hlodiff._explain.sightings import sightings
from hlodiff._ir.form import digest
from hlodiff._ir.kernels import Kernel
from hlodiff._timing.result import Times
from hlodiff._wording import natural_key

# Bars of (bytes, share of the module's traffic): the larger a cost is, the smaller its share may be.
_SIGNIFICANT = ((0, 0.05), (1 << 20, 0.02), (1 << 28, 0.002))
_SIGNIFICANT_TRADE = ((0, 0.08), (1 << 26, 0.02))  # for what the compiler may have chosen to save elsewhere
_NEGLIGIBLE_SHARE = 0.002  # below this, and below 1 MiB, a lead judged by cost is not even a hint
_MEASURED_SHARE = 0.05  # of the module's time: a real slowdown this large makes a hint a warning
INPUT_RULES = ("shape-changed", "dtype-changed")
_NOT_ABOUT_TIME = ("alias-lost", "graph-growth", "large-constant", "peak-memory-grew")
_SHARE_WITH_OTHER_INPUTS = 0.1
_MOST_LOCATIONS = 5
_MOST_EFFECTS = 4


@dataclass(eq=False)
class _Case:
    """The leads that will make one finding, the costliest first."""

    rule: Rule
    state: State
    view: Change  # in which its leads were found
    leads: list[Lead]
    effects: list[str] = field(default_factory=list)
    severity: Severity = "hint"

    @property
    def cost(self) -> int:
        return sum(lead.cost for lead in self.leads)

    @cached_property
    def claimed(self) -> set[int]:
        """Fixed once the case is complete, when later ones begin to ask."""
        return self.timed_groups

    @property
    def timed_groups(self) -> set[int]:
        return self.groups(k for lead in self.leads for k in (*lead.new, *lead.explains))

    def groups(self, kernels: Iterable[Kernel]) -> set[int]:
        return {self.view.alignment.index_of_after[kernel] for kernel in kernels}


def find(change: Change, rules: RuleSet) -> list[Finding]:
    backwards = change.backwards()
    folded: dict[tuple[int, State, str], _Case] = {}
    for rule, state, lead in sightings(change, backwards, rules.rules(change, backwards)):
        view = backwards if state == "resolved" else change
        folded.setdefault((id(rule), state, lead.kind), _Case(rule, state, view, [])).leads.append(lead)
    other_inputs = any(case.rule.name in INPUT_RULES for case in folded.values())
    cases: list[_Case] = []
    for case in folded.values():
        case.leads.sort(key=lambda lead: -lead.cost)
        severity = _severity(case, other_inputs)
        warned = case.rule.is_symptom and any((c.state, c.severity) == ("new", "warning") for c in cases)
        if severity is None or warned:
            continue
        case.severity = _with_timing(case, change, severity)
        _give_up_side_effects(case, cases)
        if case.leads:
            case.severity = _with_timing(case, change, _severity(case, other_inputs) or "hint")
            cases.append(case)
    return ranked(_finding(case, change) for case in cases)


def _severity(case: _Case, other_inputs: bool) -> Severity | None:
    strengths = {lead.strength for lead in case.leads}
    if "warning" in strengths:
        return "warning"
    if strengths == {"hint"}:
        return "hint"
    old, new = case.view.old.total_bytes, case.view.new.total_bytes
    share = case.cost / max(new, 1)
    if case.rule.name in INPUT_RULES:
        return "warning" if share >= _SIGNIFICANT[0][1] else "hint"
    if share < _NEGLIGIBLE_SHARE and case.cost < 1 << 20:
        return None
    if "by-cost" not in strengths and (new - old < case.cost / 2 or other_inputs):
        return "hint"
    if other_inputs and case.state != "existing" and share < _SHARE_WITH_OTHER_INPUTS:
        return "hint"  # other sizes shift many of the compiler's small choices
    bars = _SIGNIFICANT if "by-cost" in strengths else _SIGNIFICANT_TRADE
    return "warning" if any(case.cost >= least and share >= part for least, part in bars) else "hint"


def _give_up_side_effects(case: _Case, earlier: list[_Case]) -> None:
    """Moves the leads that an earlier, more specific finding accounts for under that finding."""
    for cause in earlier:
        taken = _accounted_for(case, cause)
        if taken and cause.state == case.state and cause.rule.name != case.rule.name:
            cause.effects.append(f"{case.rule.name}: {taken[0].message}" + _more(len(taken)))
        gone = set(taken)
        case.leads = [lead for lead in case.leads if lead not in gone] if gone else case.leads


def _accounted_for(case: _Case, cause: _Case) -> list[Lead]:
    if cause.rule is case.rule or cause.state == "existing" or cause.rule.stands_alone:
        return []
    if case.rule.stands_alone and cause.rule.name != case.rule.name:
        return []
    if case.rule.name in cause.rule.explains_rules:
        if cause.rule.name in INPUT_RULES or (cause.state == case.state and 4 * cause.cost >= case.cost):
            return case.leads
    elif cause.rule.name in INPUT_RULES:
        return []
    # What a regression did away with, like a scatter that became a loop, is no improvement.
    undone = (cause.state, cause.severity, case.state) == ("new", "warning", "resolved")
    if cause.state != case.state and not undone and not case.rule.last_resort:
        return []
    if (case.severity, cause.severity) == ("warning", "hint"):
        return []
    return [lead for lead in case.leads if lead.new and case.groups(lead.new[:1]) <= cause.claimed]


def _more(count: int) -> str:
    return f" ({count - 1} more like it.)" if count > 1 else ""


def _finding(case: _Case, change: Change) -> Finding:
    first, program = case.leads[0], case.view.new.program
    worse = dict.fromkeys(k for lead in case.leads for k in lead.new)
    other = dict.fromkeys(
        k for lead in case.leads for k in (case.view.counterparts(lead.new) if lead.old is None else lead.old)
    )
    before, after = (worse, other) if case.state == "resolved" else (other, worse)
    groups, times = sorted(case.groups(worse)), _times(case, change)
    costed = any(lead.cost for lead in case.leads) and case.rule.name != "library-call-changed"
    shapes = sorted(
        {(lead.focus or k.instruction).shape.first.logical for lead in case.leads for k in lead.new[:1]}
    )
    return Finding(
        rule=case.rule.name,
        severity=case.severity,
        state=case.state,
        module=change.module_name,
        before=tuple(k.name for k in before),
        after=tuple(k.name for k in after),
        locations=_locations(case),
        message=("In the build before: " if case.state == "resolved" else "") + first.message,
        advice="" if case.state == "resolved" else first.advice or case.rule.advice,
        effects=(*first.effects, *case.effects[:_MOST_EFFECTS]) if case.state != "resolved" else (),
        count=len(case.leads),
        scopes=tuple(sorted({program.scope(k) for k in list(worse)[:200]} - {""}, key=natural_key)),
        groups=tuple(groups),
        estimated_bytes=(-case.cost if case.state == "resolved" else case.cost) if costed else None,
        measured_ns=sum(t.delta_ns or 0 for t in times) if times else None,
        real=any(t.real for t in times) if times else None,
        timed_groups=tuple(sorted(case.timed_groups)) if times else (),
        key=f"{case.rule.name}:{digest(repr((first.kind, shapes)))[:12]}",
    )


def _locations(case: _Case) -> tuple[str, ...]:
    found = []
    for lead in case.leads[: 4 * _MOST_LOCATIONS]:
        new, old = case.view.new.program, case.view.old.program
        line = next(filter(None, (new.user_line(k, lead.focus) for k in lead.new[:3])), None)
        line = line or (new.module.sources.user_line(lead.focus.metadata) if lead.focus else None)
        # What the compiler expands often has no metadata, but what it was expanded from has.
        found.append(line or next(filter(None, (old.user_line(k) for k in (lead.old or ())[:3])), None))
    return tuple(dict.fromkeys(filter(None, found)))[:_MOST_LOCATIONS]


def _times(case: _Case, change: Change) -> list[Times]:
    if change.timing is None or case.state == "existing":
        return []
    if case.rule.name in INPUT_RULES:
        times = [change.timing.total]
    else:
        times = [change.timing.groups[n] for n in sorted(case.timed_groups)]
    return [t for t in times if t.delta_ns is not None and not t.doubt]


def _with_timing(case: _Case, change: Change, severity: Severity) -> Severity:
    """A measurement overrules an estimate, for what is about time."""
    times = _times(case, change)
    if not times or change.timing is None or case.state != "new" or case.rule.stands_alone:
        return severity
    total = change.timing.total
    slower = sum(t.delta_ns or 0 for t in times if t.real)
    in_faster_module = total.real and (total.delta_ns or 0) < 0 and sum(t.delta_ns or 0 for t in times) < 0
    if (slower < 0 or in_faster_module) and case.rule.name not in _NOT_ABOUT_TIME:
        return "hint"
    costs_time = (total.delta_ns or 0) > 0 and slower >= _MEASURED_SHARE * (total.before_ns or math.inf)
    return "warning" if costs_time and case.rule.name != "peak-memory-grew" else severity


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """New warnings first, by measured time where there is one and else by estimated bytes."""
    return sorted(findings, key=importance)


_TIERS = [("new", "warning"), ("resolved", "warning"), ("new", "hint"), ("existing", "warning")]


def merely_describes(finding: Finding) -> bool:
    """Such hints go last, whatever the size of their kernels."""
    return finding.severity == "hint" and finding.rule in ("fusion-root-changed", "schedule-changed")


def importance(finding: Finding) -> tuple[object, ...]:
    kind = finding.state, finding.severity
    tier = _TIERS.index(kind) if kind in _TIERS else len(_TIERS)
    # A change in time that goes against the finding comes last, and then too the largest goes first.
    measured = (finding.measured_ns or 0) * (-1 if finding.state == "resolved" else 1)
    return (
        finding.accepted,
        tier,
        measured < 0,
        -abs(measured),
        finding.rule not in INPUT_RULES,
        merely_describes(finding),
        finding.severity == "hint" and finding.rule != "library-call-changed",
        -abs(finding.estimated_bytes or 0),
        -finding.count,
    )
