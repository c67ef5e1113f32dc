"""The report of a comparison."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._explain.finding import Finding
from hlodiff._report import suite, summary, totals
from hlodiff._report.document import Card, Column, Document, Row, Section, Text, Tone, numbers
from hlodiff._report.findings import finding_card
from hlodiff._report.moves import Move, estimated_moves, real_moves

_MODULES = 6
_MODELS = 10
_FINDING_HEADINGS = 4  # that keep their room, however much the first finding has to say


def diff_report(diff: Diff, by: str | None = None) -> Document:
    warned = any(finding.is_new_warning for finding in diff.findings)
    tone: Tone = "warning" if warned else "good" if diff.identical else "strong"
    return [
        Section([Text(f"Verdict: {summary.verdict(diff)}.", tone)]),
        *_modules(diff),
        Section([Text(line) for line in summary.overview(diff.modules)], most=5, attached=True),
        Section([Text(line, "quiet") for line in summary.caveats(diff)], least=4, attached=True),
        findings_section(diff),
        *_timings(diff),
        *_changes(diff, warned),
        *totals.sections(diff.modules),
    ]


def _modules(diff: Diff) -> Iterator[Section]:
    models = suite.model_rows(diff)
    yield Section(models, "", suite.COLUMNS, "more model", least=3, most=_MODELS, attached=True)
    lines = [
        Text("   ".join(summary.module_facts(module)), count=_is_telling(module, diff) and not models)
        for module in sorted(diff.modules, key=lambda module: not _is_telling(module, diff))
    ]
    yield Section(
        lines, noun="more module", most=min(sum(line.count for line in lines), _MODULES), attached=True
    )


def _is_telling(module: ModuleDiff, diff: Diff) -> bool:
    return module.status != "same" or module.timing is not None or len(diff.modules) == 1


def ranked_findings(diff: Diff) -> tuple[list[Finding], int]:
    """All of them in the order that numbers them in every form of the report, and how many lead."""
    leading = summary.leading(diff.findings)
    if rules := suite.shared_rules(diff):
        leading = [shared.findings[0] for shared in rules] + [f for f in leading if not f.is_new_warning]
    return list({id(finding): finding for finding in (*leading, *diff.findings)}.values()), len(leading)


def findings_section(diff: Diff) -> Section:
    owners = summary.owners(diff)
    reach = {id(shared.findings[0]): shared.reach for shared in suite.shared_rules(diff)}

    def card(number: int, finding: Finding) -> Card:
        module = summary.title(owners[id(finding)]) if id(finding) in owners else finding.module
        if id(finding) in reach:
            module = f"{reach[id(finding)]}. Worst: {module}"
        return finding_card(finding, number, summary.kind(finding), [module] * (len(diff.modules) > 1))

    findings, leading = ranked_findings(diff)
    cards = [card(number, finding) for number, finding in enumerate(findings, 1)]
    return Section(cards, least=_FINDING_HEADINGS, most=leading)


def _timings(diff: Diff) -> Iterator[Section]:
    lines = [
        Text(f"Time of {summary.title(module)}: {' '.join(summary.timing_lines(module)) or 'not measured.'}")
        for module in diff.modules
        if module.timing
    ]
    yield Section(lines, noun="more timed module", most=1)
    yield Section([Text(line) for line in [summary.attribution(diff)] if line], attached=bool(lines))
    columns = [
        *numbers("change", "time"),
        Column("spread", "number", optional=2),
        Column("status"),
        Column("kernels", "name"),
        Column("scope", optional=1),
    ]
    rows = [
        Row(
            [
                move.amount,
                move.span,
                summary.spread(move.group.times),
                move.status,
                _named(move, diff),
                move.where,
            ]
        )
        for move in real_moves(diff.modules)
    ]
    yield Section(rows, "Measured changes", columns, "more measured change", least=3, most=5)


def _changes(diff: Diff, warned: bool) -> Iterator[Section]:
    moves = estimated_moves(diff.modules)
    outside = [Text(_in_module(c, m, diff), bullet=True) for m in diff.modules for c in m.other_changes]
    most = 0 if warned else 3 if moves else 10
    yield Section(outside, "Changes outside kernels", noun="other change", most=most, folded=warned)
    columns = [
        Column("change", "number"),
        Column("status", optional=1),
        Column("kernels", "name"),
        Column("where", optional=2),
    ]
    rows = [
        Row([move.amount, move.group.status, _named(move, diff), move.where], move.what, count=move.count)
        for move in moves
    ]
    title = "Kernel changes, by estimated traffic"
    least, most = (0, 3) if warned else (3, 6)
    yield Section(rows, title, columns, "differing kernel group", least, most, folded=True)


def _named(move: Move, diff: Diff) -> str:
    return _in_module(move.kernels, move.module, diff)


def _in_module(text: str, module: ModuleDiff, diff: Diff) -> str:
    return f"{summary.title(module)}: {text}" if len(diff.modules) > 1 else text
