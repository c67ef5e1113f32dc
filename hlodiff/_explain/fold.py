"""Folds the explanations of one claim into a finding."""

from __future__ import annotations

from collections.abc import Iterable

from hlodiff._explain.catalogue import RuleSet
from hlodiff._explain.claims import Claim
from hlodiff._explain.explainer import Explanation
from hlodiff._explain.finding import Finding, Impact, Severity, key_of
from hlodiff._explain.memory.effect import memory_effect
from hlodiff._ir.kernels import Kernel
from hlodiff._ledger.error import error_of_rows
from hlodiff._ledger.figures import Figures
from hlodiff._ledger.module import Ledger, RowSet
from hlodiff._timing.result import Times
from hlodiff._wording import natural_key

_MOST_LOCATIONS = 5  # source lines of one finding
_MOST_EFFECTS = 4  # side effects of one finding
# These bound the time that a finding with thousands of kernels takes to describe.
_MOST_KERNELS_FOR_SCOPES = 200
_MOST_EXPLANATIONS_FOR_LINES = 20
_MOST_KERNELS_FOR_A_LINE = 3


def finding_of(claim: Claim, ledger: Ledger, rules: RuleSet, stated: Severity | None = None) -> Finding:
    """`stated` is the severity that a user's rule has given it.

    The reported figures run from before to after, as `ledger` does. The words and the impact describe the
    worse side, as the claim's own ledger does.
    """
    view, rows, resolved = claim.ledger, claim.rows, claim.state == "resolved"
    explanations = _costliest_first(claim)
    first = claim.described(explanations[0])
    at_fault = dict.fromkeys(k for e in explanations for k in e.kernels)
    counterparts = dict.fromkeys(k for e in explanations for k in e.replaced or view.counterparts(e.kernels))
    before, after = (at_fault, counterparts) if resolved else (counterparts, at_fault)
    net, measured, times = ledger.net(rows), ledger.measured(rows), _measured_times(ledger, rows)
    cost = view.after.of(at_fault)
    if stated:
        impact = Impact(stated=stated)
    elif claim.state == "existing":
        impact = Impact(Figures(cost.ns, cost.busy_ns, cost.bytes, cost.host_calls))
    else:
        impact = _impact_of_change(claim, ledger, times)
    traffic = net.bytes if rows.time else None
    if stated or claim.state == "existing":  # these own no rows
        traffic = (-cost.bytes if resolved else cost.bytes) or None
    locations = _locations(view, explanations)
    edits = ledger.edits.upstream_of(locations[0], "before" if resolved else "after") if locations else ()
    return Finding(
        rule=claim.explainer.rule,
        severity="hint",
        state=claim.state,
        module=ledger.module_name,
        before=tuple(k.name for k in before),
        after=tuple(k.name for k in after),
        locations=locations,
        message=("In the build before: " if resolved else "") + first.message,
        advice="" if resolved else first.advice or claim.explainer.advice,
        effects=() if resolved else (*first.effects, *_side_effects(claim, rules)),
        count=len(explanations),
        scopes=_scopes(view, at_fault),
        groups=tuple(sorted(rows.time or {ledger.row_of[kernel] for kernel in at_fault})),
        estimated_bytes=None if traffic is None else round(traffic),
        estimated_ns=net.ns if rows.time else None,
        memory_bytes=round(net.memory_bytes) if rows.memory else None,
        measured_ns=measured,
        real=None if measured is None else any(t.real for t in times),
        key=_key(claim),
        impact=impact,
        edit=edits[0] if edits and claim.state != "existing" else None,
        buffers=tuple(sorted(rows.memory)),
        former_keys=tuple(map(_key, claim.side_effects)),
    )


def _measured_times(ledger: Ledger, rows: RowSet) -> list[Times]:
    times = [ledger.time_rows[n].times for n in rows.time]
    return [*times, ledger.measured_total] if rows.outside_kernels and ledger.measured_total else times


def _impact_of_change(claim: Claim, ledger: Ledger, times: list[Times]) -> Impact:
    view, rows = claim.ledger, claim.rows
    module_rise = view.accounts.after.minus(view.accounts.before)
    return Impact(
        figures=view.net(rows),
        measured_ns=view.measured(rows),
        beyond_noise=any(t.real or t.unconfirmed for t in times),
        error=error_of_rows(view, (view.time_rows[n] for n in sorted(rows.time))),
        explained=claim.names_a_cause,
        module_rise=module_rise if claim.names_a_cause and ledger.same_task else None,
    )


def _costliest_first(claim: Claim) -> list[Explanation]:
    def rise(explanation: Explanation) -> tuple[float, float]:
        kernels = (*explanation.kernels, *explanation.serving)
        rows = RowSet(frozenset(claim.ledger.row_of[kernel] for kernel in kernels) & owned)
        return claim.ledger.net(rows).ns, claim.ledger.after.of(explanation.kernels).ns

    if len(claim.explanations) == 1:
        return claim.explanations
    owned = claim.rows.time
    return sorted(claim.explanations, key=rise, reverse=True)


def _key(claim: Claim) -> str:
    shapes = {
        (e.focus or k.instruction).shape.first.logical for e in claim.explanations for k in e.kernels[:1]
    }
    return key_of(claim.explainer.rule, claim.explanations[0].kind, shapes)


def _side_effects(claim: Claim, rules: RuleSet) -> list[str]:
    """Its memory, and one sentence for each other rule that saw something in its rows."""
    by_rule: dict[str, list[Claim]] = {}
    for effect in claim.side_effects:
        if effect.explainer.rule != claim.explainer.rule and rules.has(effect.explainer.rule):
            by_rule.setdefault(effect.explainer.rule, []).append(effect)
    sentences = list(memory_effect(claim.explainer.rule, claim.ledger, claim.rows))
    for rule, effects in list(by_rule.items())[:_MOST_EFFECTS]:
        first = effects[0].described(_costliest_first(effects[0])[0])
        others = sum(len(effect.explanations) for effect in effects) - 1
        sentences.append(f"{rule}: {first.message}" + (f" ({others} more like it.)" if others else ""))
    return sentences


def _scopes(ledger: Ledger, kernels: Iterable[Kernel]) -> tuple[str, ...]:
    scopes = {ledger.after.program.scope(kernel) for kernel in list(kernels)[:_MOST_KERNELS_FOR_SCOPES]}
    return tuple(sorted(scopes - {""}, key=natural_key))


def _locations(ledger: Ledger, explanations: list[Explanation]) -> tuple[str, ...]:
    searched = explanations[:_MOST_EXPLANATIONS_FOR_LINES]
    lines = (line for e in searched for line in (_line_of(e, ledger), *e.further_lines))
    return tuple(dict.fromkeys(filter(None, lines)))[:_MOST_LOCATIONS]


def _line_of(explanation: Explanation, ledger: Ledger) -> str | None:
    before, after = ledger.before.program, ledger.after.program
    focus, kernels = explanation.focus, explanation.kernels[:_MOST_KERNELS_FOR_A_LINE]
    line = explanation.location or (focus and after.module.sources.user_line(focus.metadata))
    if line := line or next(filter(None, map(after.user_line, kernels)), None):
        return line
    # What the compiler expands often has no metadata, but what it was expanded from has.
    replaced = (explanation.replaced or ledger.counterparts(kernels))[:_MOST_KERNELS_FOR_A_LINE]
    return next(filter(None, map(before.user_line, replaced)), None)
