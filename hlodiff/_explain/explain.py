"""From a ledger to its findings, which the policy has yet to judge."""

from __future__ import annotations

from collections.abc import Iterable

from hlodiff._explain.catalogue import RuleSet, catalogue
from hlodiff._explain.claims import Claim, Claims
from hlodiff._explain.explainer import Explanation
from hlodiff._explain.features import features_of
from hlodiff._explain.finding import Finding, Impact, key_of
from hlodiff._explain.memory.effect import memory_effect
from hlodiff._explain.occurrences import existing_defects
from hlodiff._explain.user_rules import user_rule_claims
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import NO_ENTRY
from hlodiff._ledger.error import error_of_rows
from hlodiff._ledger.figures import Figures
from hlodiff._ledger.module import Ledger, Rows
from hlodiff._wording import natural_key

_NEGLIGIBLE = 0.002  # of each account: such a cause is not even a hint, and its rows count as other changes
_NOTABLE_RISE = 1.02  # times a module's time
_MOST_LOCATIONS = 5
_MOST_EFFECTS = 4
_MOST_KERNELS_SEARCHED = 200  # for scopes


def explain(ledger: Ledger, rules: RuleSet) -> list[Finding]:
    # Without its entry, a module's fusion bodies pass for kernels, and any cause read from them is false.
    if any(NO_ENTRY in side.program.module.damage for side in (ledger.old, ledger.new)):
        return []
    causes, symptoms, remarks = catalogue(features_of(ledger))
    claims = Claims(ledger)
    if ledger.is_level:  # as most modules of a folder are
        for defect, explanation in existing_defects(causes, ledger.new):
            claims.offer(defect, "existing", explanation)
    else:
        # The rules that were not asked for still take their rows, or those would come back as unexplained.
        for explainer in sorted(causes, key=lambda explainer: not rules.has(explainer.rule)):
            claims.run(explainer)
        # But not their buffers: one rule stands for the peak as a whole, whatever raised it.
        claims.release_memory(of=lambda claim: not rules.has(claim.explainer.rule))
        for symptom in symptoms:
            claims.sweep(symptom)
    for explainer in remarks if ledger.old.program is not ledger.new.program else ():
        claims.remark(explainer)
    chosen = [claim for claim in claims.settled() if rules.has(claim.explainer.rule)]
    dearest = _dearest_of_a_rise(chosen, ledger)
    findings = [_finding(c, ledger, rules) for c in chosen if c is dearest or _worth_a_word(c)]
    for claim, severity in user_rule_claims(rules.user_rules, ledger):
        findings.append(_finding(claim, ledger, rules, Impact(stated=severity)))
    return findings


def _dearest_of_a_rise(claims: list[Claim], ledger: Ledger) -> Claim | None:
    """However small it is, it stands for a rise that lies in many places."""
    if not claims:
        return None
    before, after, _ = ledger.accounts
    if after.ns <= _NOTABLE_RISE * before.ns and after.busy_ns <= _NOTABLE_RISE * before.busy_ns:
        return None
    return max((c for c in claims if c.state == "new"), key=lambda c: ledger.net(c.rows).ns, default=None)


def _worth_a_word(claim: Claim) -> bool:
    if claim.always_reported:
        return True
    ledger, rows = claim.ledger, claim.rows
    total = ledger.accounts.after
    sizeable = any(part > _NEGLIGIBLE * whole for part, whole in zip(ledger.net(rows), total))
    return sizeable or (ledger.measured(rows) or 0) > 0


def _finding(claim: Claim, ledger: Ledger, rules: RuleSet, impact: Impact | None = None) -> Finding:
    view, rows, resolved = claim.ledger, claim.rows, claim.state == "resolved"
    first, *_ = explanations = _dearest_first(claim)
    worse = dict.fromkeys(k for e in explanations for k in e.kernels)
    other = dict.fromkeys(k for e in explanations for k in e.replaced or view.counterparts(e.kernels))
    before, after = (worse, other) if resolved else (other, worse)
    net, measured = ledger.net(rows), ledger.measured(rows)
    times = [ledger.time_rows[n].times for n in rows.time]
    times += [ledger.measured_total] if rows.outside_kernels and ledger.measured_total else []
    at_fault = view.new.of(worse)
    if impact is None and claim.state == "existing":
        impact = Impact(Figures(at_fault.ns, at_fault.busy_ns, at_fault.bytes, at_fault.host_calls))
    elif impact is None:
        beyond_noise = any(t.real or t.unconfirmed for t in times)
        impact = Impact(
            view.net(rows),
            view.measured(rows),
            beyond_noise,
            error_of_rows(view, (view.time_rows[n] for n in sorted(rows.time))),
            claim.names_a_cause,
            module_rise=view.accounts.after.minus(view.accounts.before)
            if claim.names_a_cause and ledger.same_task
            else None,
        )
    traffic = net.bytes if rows.time else None
    if claim.state == "existing" or impact.stated:
        traffic = (-at_fault.bytes if resolved else at_fault.bytes) or None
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
        effects=()
        if resolved
        else (*first.effects, *memory_effect(claim.explainer.rule, view, rows), *_side_effects(claim, rules)),
        count=len(explanations),
        scopes=_scopes(view, worse),
        groups=tuple(sorted(rows.time or {ledger.row_of[kernel] for kernel in worse})),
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


def _dearest_first(claim: Claim) -> list[Explanation]:
    def rise(explanation: Explanation) -> tuple[float, float]:
        kernels = (*explanation.kernels, *explanation.serving)
        rows = Rows(frozenset(claim.ledger.row_of[kernel] for kernel in kernels) & owned)
        return claim.ledger.net(rows).ns, claim.ledger.new.of(explanation.kernels).ns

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
    by_rule: dict[str, list[Explanation]] = {}
    for effect in claim.side_effects:
        if effect.explainer.rule != claim.explainer.rule and rules.has(effect.explainer.rule):
            by_rule.setdefault(effect.explainer.rule, []).extend(_dearest_first(effect))
    return [
        f"{rule}: {first.message}" + (f" ({len(others)} more like it.)" if others else "")
        for rule, (first, *others) in list(by_rule.items())[:_MOST_EFFECTS]
    ]


def _scopes(ledger: Ledger, kernels: Iterable[Kernel]) -> tuple[str, ...]:
    scopes = {ledger.new.program.scope(kernel) for kernel in list(kernels)[:_MOST_KERNELS_SEARCHED]}
    return tuple(sorted(scopes - {""}, key=natural_key))


def _locations(ledger: Ledger, explanations: list[Explanation]) -> tuple[str, ...]:
    found = []
    old, new = ledger.old.program, ledger.new.program
    for explanation in explanations[: 4 * _MOST_LOCATIONS]:
        focus, kernels = explanation.focus, explanation.kernels[:3]
        line = explanation.location or (focus and new.module.sources.user_line(focus.metadata))
        line = line or next(filter(None, map(new.user_line, kernels)), None)
        # What the compiler expands often has no metadata, but what it was expanded from has.
        olds = (explanation.replaced or ledger.counterparts(kernels))[:3]
        found.append(line or next(filter(None, map(old.user_line, olds)), None))
        found += explanation.further_lines
    return tuple(dict.fromkeys(filter(None, found)))[:_MOST_LOCATIONS]
