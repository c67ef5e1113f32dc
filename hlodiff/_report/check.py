"""The report of `hlodiff check`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from hlodiff._compare.result import Diff, Side
from hlodiff._report.document import Document, Section, Text
from hlodiff._report.findings import finding_card
from hlodiff._wording import counted, size

_MODULES = 3
_HINTS = 5


def check_dict(result: Diff) -> dict[str, Any]:
    modules = [
        {
            "name": m.name,
            "hash": m.after.hash,
            "partial": m.partial,
            "totals": asdict(m.after.totals),
            "findings": [finding.to_dict() for finding in m.findings],
        }
        for m in result.modules
        if m.after
    ]
    findings = [finding.to_dict() for finding in result.findings]
    return {
        "modules": modules,
        "findings": findings,
        "notes": list(result.notes),
        "errors": list(result.errors),
    }


def check_report(result: Diff, by: str | None = None) -> Document:
    sides = [module.after for module in result.modules if module.after]
    partial = [
        Text(f"{side.name} is partial: {'; '.join(side.damage)}.", "hint") for side in sides if side.damage
    ]
    return [
        Section([Text(_figures(side), "strong") for side in sides], noun="more module", most=_MODULES),
        Section(partial, noun="more partial module", most=_MODULES, attached=True),
        _findings(result),
    ]


def _figures(side: Side) -> str:
    totals = side.totals
    peak = f", peak memory {size(totals.peak_memory_bytes)}" if totals.peak_memory_bytes else ""
    traffic = f"estimated traffic {size(totals.estimated_bytes)}"
    return f"{side.name}   {counted(totals.kernels, 'kernel')}, {traffic}{peak}"


def _findings(result: Diff) -> Section:
    if not result.findings and not result.unproven:
        return Section(
            [Text("No rule finds anything costly. Most causes show only in a comparison of two builds.")]
        )
    findings = sorted(result.findings, key=lambda finding: (finding.accepted, finding.severity != "warning"))
    several = len({finding.module for finding in findings}) > 1
    cards = [
        finding_card(f, number, f"accepted {f.severity}" if f.accepted else f.severity, [f.module] * several)
        for number, f in enumerate(findings, 1)
    ]
    warnings, hints = (sum(card.noun == kind for card in cards) for kind in ("warning", "hint"))
    return Section(cards, least=4, most=warnings or min(hints, _HINTS))
