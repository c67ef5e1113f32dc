"""The report of a comparison."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._compare.sums import main_modules, unowned_lines
from hlodiff._compare.waterfall import time_waterfall
from hlodiff._explain.finding import Finding
from hlodiff._report import suite, summary, totals, verdict
from hlodiff._report.advice import next_step
from hlodiff._report.breakdown import BREAKDOWN_ROWS, breakdown
from hlodiff._report.document import Card, Column, Document, Row, Section, Text, numbers
from hlodiff._report.findings import FINDING_HEADINGS, finding_card
from hlodiff._report.memory import differing_buffers
from hlodiff._report.origin import drift_section, origin_sections
from hlodiff._report.quotes import Quotes
from hlodiff._report.time_changes import TimeChange, estimated_changes, notable_measured_changes
from hlodiff._report.timings import attribution, timing_lines
from hlodiff._wording import counted, duration

# How the lines of a first screen are shared out: room is kept for the least, and it shows at most the most.
_FIGURES = 3  # time, memory and compiles
_LEAST_CAVEATS = 4
_MOST_MODULES = 5
_LEAST_ROWS = 3  # of a table; fewer are not worth its heading
_MOST_MODELS, _MOST_BUFFERS, _MOST_MEASURED, _MOST_ESTIMATED = 10, 4, 5, 6
_MOST_OTHER_CHANGES, _MOST_OTHER_CHANGES_ALONE = 3, 10  # beside kernel changes, and without any
_FINDINGS_BESIDE_BREAKDOWN = 2
_NOTABLE_REST = 0.005  # of the change in time; less would round to 0%


def diff_report(diff: Diff, by: str | None = None) -> Document:
    """With `by`, which is `line` or `scope`, that table takes the place of all below the findings."""
    quotes = Quotes(diff)
    head = [
        Section([Text(f"Verdict: {verdict.headline(diff)}.", verdict.tone(diff))]),
        Section([Text(str(figure)) for figure in verdict.figures(diff)], least=_FIGURES, attached=True),
        *_modules(diff),
        *origin_sections(diff, quotes),
        Section([Text(line, "quiet") for line in verdict.caveats(diff)], least=_LEAST_CAVEATS, attached=True),
    ]
    findings = findings_section(diff, quotes)
    if by:
        return [
            *head,
            breakdown(diff, by, quotes, BREAKDOWN_ROWS),
            replace(findings, least=_FINDINGS_BESIDE_BREAKDOWN),
        ]
    warned = any(finding.is_new_warning for finding in diff.findings)
    larger = any(totals.memory == "up" for totals in diff.verdicts)
    return [
        *head,
        findings,
        Section([Text(line) for line in _rest_of_the_change(diff)]),
        *_timings(diff),
        differing_buffers(diff, _MOST_BUFFERS if larger else 0),
        *_changes(diff, warned),
        next_step(diff),
        drift_section(diff, quotes),
        *totals.sections(diff.modules),
    ]


def _modules(diff: Diff) -> Iterator[Section]:
    models = suite.model_rows(diff)
    yield Section(
        models, "", suite.COLUMNS, "more model", least=_LEAST_ROWS, most=_MOST_MODELS, attached=True
    )
    several = len(diff.modules) > 1
    # A suite's rows stand for its modules, so there none is shown or counted.
    lines = [
        Text(
            "   ".join(summary.module_facts(module, several)),
            count=1 if _deserves_a_line(module, several) and not models else 0,
        )
        for module in sorted(diff.modules, key=lambda module: not _deserves_a_line(module, several))
    ]
    most = min(sum(line.count for line in lines), _MOST_MODULES)
    yield Section(lines, noun="more module", most=most, attached=True)
    yield Section([Text(line, "quiet") for line in verdict.one_off_line(diff)], attached=True)


def _deserves_a_line(module: ModuleDiff, several: bool) -> bool:
    """Among several, only a main module that changed or was timed. Eager and init ones share a line."""
    has_news = module.status != "same" or module.timing is not None
    return not several or (has_news and module.role in ("main", "variant"))


def ranked_findings(diff: Diff) -> tuple[list[Finding], int]:
    """All of them in the order that numbers them in every form of the report, and how many are leading."""
    leading = summary.leading(diff.findings)
    if rules := suite.shared_rules(diff):
        leading = [shared.findings[0] for shared in rules] + [f for f in leading if not f.is_new_warning]
    each_once = {id(finding): finding for finding in (*leading, *diff.findings)}
    return list(each_once.values()), len(leading)


def findings_section(diff: Diff, quotes: Quotes) -> Section:
    module_of = summary.modules_by_finding(diff)
    totals_by_model = {totals.model: totals for totals in diff.verdicts}
    reach = {id(shared.findings[0]): shared.reach for shared in suite.shared_rules(diff)}

    def card(number: int, finding: Finding) -> Card:
        module = module_of.get(id(finding))
        place = summary.title(module) if module else finding.module
        if id(finding) in reach:
            place = f"{reach[id(finding)]}. Worst: {place}"
        line = next(iter(finding.locations), None)
        quoted = quotes.line(line, module, "before" if finding.state == "resolved" else "after")
        totals = totals_by_model.get(module.model) if module and module.role == "main" else None
        context = [place] if len(diff.modules) > 1 else []
        return finding_card(finding, number, summary.kind(finding), context, quoted, totals=totals)

    findings, leading = ranked_findings(diff)
    cards = [card(number, finding) for number, finding in enumerate(findings, 1)]
    return Section(cards, least=FINDING_HEADINGS, most=leading)


def _rest_of_the_change(diff: Diff) -> Iterator[str]:
    """What the leading findings leave of the change in time, so that the figures on the screen add up."""
    if len(diff.verdicts) != 1 or diff.verdicts[0].time == "level":
        return
    totals = diff.verdicts[0]
    whole = time_waterfall(diff, totals)
    leading = {id(finding) for finding in summary.leading(diff.findings)}
    shown = whole._replace(steps=[step for step in whole.steps if id(step.finding) in leading])
    if not round(shown.other) or abs(shown.other) < _NOTABLE_REST * abs(whole.after - whole.before):
        return
    places = [counted(more, "further finding")] if (more := len(whole.steps) - len(shown.steps)) else []
    if totals.measured:
        places.append("the kernels without a finding")
    elif lines := unowned_lines(main_modules(diff)):
        places.append(counted(len(lines), "line"))
    if places:
        amount = duration(shown.other, signed=True)
        yield f"The {'other' if shown.steps else 'net'} {amount} lie in {' and '.join(places)} (--by line)."


def _timings(diff: Diff) -> Iterator[Section]:
    lines = [
        Text(f"Time of {summary.title(module)}: {' '.join(timing_lines(module)) or 'not measured.'}")
        for module in diff.modules
        if module.timing
    ]
    yield Section(lines, noun="more timed module", most=1)
    yield Section([Text(line) for line in [attribution(diff)] if line], attached=bool(lines))
    columns = [
        *numbers("change", "time"),
        Column("spread", "number", optional=2),
        Column("status"),
        Column("kernels", "name"),
        Column("where", optional=1),
    ]
    rows = [
        Row(
            [
                change.amount,
                change.span,
                summary.spread(change.group.times),
                change.status,
                _named(change, diff),
                change.where,
            ]
        )
        for change in notable_measured_changes(diff.modules)
    ]
    yield Section(
        rows, "Measured changes", columns, "more measured change", least=_LEAST_ROWS, most=_MOST_MEASURED
    )


def _changes(diff: Diff, warned: bool) -> Iterator[Section]:
    """What differs, explained or not. After a warning, a first screen only counts these."""
    changes = estimated_changes(diff.modules)
    outside = [Text(_in_module(c, m, diff), bullet=True) for m in diff.modules for c in m.other_changes]
    most = _MOST_OTHER_CHANGES if changes else _MOST_OTHER_CHANGES_ALONE
    yield Section(
        outside, "Changes outside kernels", noun="other change", most=0 if warned else most, folded=warned
    )
    columns = [
        Column("change", "number"),
        Column("status", optional=1),
        Column("kernels", "name"),
        Column("where", optional=2),
    ]
    rows = [
        Row(
            [change.amount, change.group.status, _named(change, diff), change.where],
            change.what,
            count=change.repeats,
        )
        for change in changes
    ]
    title = "Kernel changes, by estimated time"
    yield Section(
        rows,
        title,
        columns,
        "differing kernel group",
        least=_LEAST_ROWS,
        most=0 if warned else _MOST_ESTIMATED,
        folded=True,
    )


def _named(change: TimeChange, diff: Diff) -> str:
    return _in_module(change.kernels, change.module, diff)


def _in_module(text: str, module: ModuleDiff, diff: Diff) -> str:
    return f"{summary.title(module)}: {text}" if len(diff.modules) > 1 else text
