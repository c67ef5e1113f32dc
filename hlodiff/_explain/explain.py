"""Runs the explainers on a ledger. The policy has yet to judge the findings."""

from __future__ import annotations

from hlodiff._explain.catalogue import RuleSet, catalogue
from hlodiff._explain.claims import Claim, Claims
from hlodiff._explain.features import features_of
from hlodiff._explain.finding import Finding
from hlodiff._explain.fold import finding_of
from hlodiff._explain.occurrences import existing_defects
from hlodiff._explain.user_rules import user_rule_claims
from hlodiff._ir.model import NO_ENTRY
from hlodiff._ledger.module import Ledger

# Of each account. A cause that adds less is not even a hint, and its rows count as other changes.
_NEGLIGIBLE_SHARE = 0.002
_NOTABLE_FACTOR = 1.02  # a module that slows by more gets a finding, however small each cause is


def explain(ledger: Ledger, rules: RuleSet) -> list[Finding]:
    # Without its entry, a module's fusion bodies pass for kernels, and any cause read from them is false.
    if NO_ENTRY in ledger.before.program.module.damage or NO_ENTRY in ledger.after.program.module.damage:
        return []
    claims = [claim for claim in _claims(ledger, rules) if rules.has(claim.explainer.rule)]
    costliest = _costliest_if_slower(claims, ledger)
    findings = [finding_of(c, ledger, rules) for c in claims if c is costliest or _is_worth_reporting(c)]
    for claim, severity in user_rule_claims(rules.user_rules, ledger):
        findings.append(finding_of(claim, ledger, rules, severity))
    return findings


def _claims(ledger: Ledger, rules: RuleSet) -> list[Claim]:
    explainers, claims = catalogue(features_of(ledger)), Claims(ledger)
    if ledger.is_unchanged:  # as most modules of a folder are
        for defect, explanation in existing_defects(explainers.defects, ledger.after):
            claims.offer(defect, "existing", explanation)
    else:
        # The rules that were not asked for still take their rows, or those would come back as unexplained.
        for explainer in sorted(explainers.causes, key=lambda explainer: not rules.has(explainer.rule)):
            claims.run(explainer)
        # But not their buffers: one rule stands for the peak as a whole, whatever raised it.
        claims.release_memory(of=lambda claim: not rules.has(claim.explainer.rule))
        for symptom in explainers.symptoms:
            claims.run_symptom(symptom)
    if ledger.before.program is not ledger.after.program:
        for explainer in explainers.remarks:
            claims.run_remark(explainer)
    return claims.settled()


def _costliest_if_slower(claims: list[Claim], ledger: Ledger) -> Claim | None:
    """However small it is, it stands for a slowdown that is spread over many places."""
    if not claims:
        return None
    before, after, _ = ledger.accounts
    if after.ns <= _NOTABLE_FACTOR * before.ns and after.busy_ns <= _NOTABLE_FACTOR * before.busy_ns:
        return None
    return max((c for c in claims if c.state == "new"), key=lambda c: ledger.net(c.rows).ns, default=None)


def _is_worth_reporting(claim: Claim) -> bool:
    if claim.always_reported:
        return True
    ledger, rows = claim.ledger, claim.rows
    total = ledger.accounts.after
    sizeable = any(part > _NEGLIGIBLE_SHARE * whole for part, whole in zip(ledger.net(rows), total))
    return sizeable or (ledger.measured(rows) or 0) > 0
