"""The report of `hlodiff check`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from hlodiff._compare.result import Diff, Side
from hlodiff._compare.sums import main_modules
from hlodiff._report import verdict
from hlodiff._report.breakdown import BREAKDOWN_ROWS, breakdown
from hlodiff._report.document import Document, Section, Text
from hlodiff._report.findings import FINDING_HEADINGS, finding_card
from hlodiff._report.memory import buffers_by_line, largest_modules
from hlodiff._report.quotes import Quotes
from hlodiff._report.summary import MOST_HINTS, modules_by_finding
from hlodiff._wording import counted, duration, size

# These share out the lines of a first screen.
_FIGURES = 2  # time and memory
_MOST_MODULES, _MOST_LINES, _MOST_BUFFERS = 3, 6, 6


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
    """With `by`, which is `line` or `scope`, that table comes first and gets most of the room."""
    quotes = Quotes(result)
    sides = [module.after for module in result.modules if module.after]
    main = [module.after for module in main_modules(result) if module.after]
    partial = [
        Text(f"{side.name} is partial: {'; '.join(side.damage)}.", "hint") for side in sides if side.damage
    ]
    head = [
        Section(
            [Text(str(figure), "strong") for figure in verdict.figures(result, two_builds=False)],
            least=_FIGURES,
        ),
        Section(
            [Text(_facts(side, len(main) > 1)) for side in main],
            noun="more module",
            most=_MOST_MODULES,
            attached=True,
        ),
        Section(
            [Text(line, "quiet") for line in verdict.one_off_line(result, two_builds=False)], attached=True
        ),
        Section(partial, noun="more partial module", most=_MOST_MODULES, attached=True),
    ]
    findings = _findings(result, quotes)
    if by:
        return [*head, breakdown(result, by, quotes, BREAKDOWN_ROWS, two_builds=False), findings]
    lines = (
        [breakdown(result, "line", quotes, _MOST_LINES, two_builds=False)]
        if any(s.label for s in result.lines)
        else []
    )
    return [
        *head,
        findings,
        *lines,
        *(buffers_by_line(module, quotes, _MOST_BUFFERS) for module in largest_modules(result)[:1]),
    ]


def _facts(side: Side, several: bool) -> str:
    totals = side.totals
    facts = [counted(totals.kernels, "kernel"), f"estimated traffic {size(totals.estimated_bytes)}"]
    if several:
        facts.append(f"est. {duration(totals.estimated_ns)}")
        facts += [f"peak memory {size(side.memory.peak)}"] if side.memory else []
    return f"{side.name}   {', '.join(facts)}"


def _findings(result: Diff, quotes: Quotes) -> Section:
    if not result.findings and not result.unproven:
        return Section(
            [Text("No rule finds any waste. Most causes show only in a comparison of two builds.")]
        )
    findings = sorted(result.findings, key=lambda finding: (finding.accepted, finding.severity != "warning"))
    module_of, cards = modules_by_finding(result), []
    for number, finding in enumerate(findings, 1):
        kind = f"accepted {finding.severity}" if finding.accepted else finding.severity
        quoted = quotes.line(next(iter(finding.locations), None), module_of.get(id(finding)))
        context = [finding.module] if len(result.modules) > 1 else []
        totals = result.verdicts[0] if len(result.verdicts) == 1 else None
        cards.append(finding_card(finding, number, kind, context, quoted, two_builds=False, totals=totals))
    warnings, hints = (sum(card.noun == kind for card in cards) for kind in ("warning", "hint"))
    return Section(cards, least=FINDING_HEADINGS, most=warnings or min(hints, MOST_HINTS))
