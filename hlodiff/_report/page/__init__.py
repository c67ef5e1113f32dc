"""The self-contained page of a comparison."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from markupsafe import Markup

from hlodiff._compare.result import Diff
from hlodiff._compare.waterfall import busy_waterfall, memory_waterfall, time_waterfall
from hlodiff._explain.code import CODE_RULES
from hlodiff._explain.finding import Finding
from hlodiff._report import limits, suite, summary, time_changes, timings, totals, verdict
from hlodiff._report.advice import next_step
from hlodiff._report.breakdown import both_sides
from hlodiff._report.budget import Budget
from hlodiff._report.charts.flame import flame_graph
from hlodiff._report.charts.links import Links
from hlodiff._report.charts.memory import memory_chart
from hlodiff._report.charts.waterfall import waterfall
from hlodiff._report.diff import findings_section, ranked_findings
from hlodiff._report.document import ALL, Block
from hlodiff._report.memory import buffers_by_line, largest_modules
from hlodiff._report.origin import drift_section, origin_sections
from hlodiff._report.page.code import CodePane, code_panes
from hlodiff._report.page.groups import GroupRow, GroupTable
from hlodiff._report.page.source import SourceView
from hlodiff._report.quotes import Quotes
from hlodiff._report.writers.html import render
from hlodiff._wording import duration, size

_LEAST_NS = 1  # a smaller change is rounding


class _PageFinding(NamedTuple):
    number: int
    finding: Finding
    card: Block
    is_leading: bool  # the others are folded away
    rows: list[GroupRow]
    drawing: Markup | None
    code: Mapping[str, tuple[CodePane | None, CodePane | None]]  # before and after, by language


def diff_page(diff: Diff) -> str:
    # What is left out is counted under Notes, by where the reader finds it.
    budget, chart_budget = Budget("see `--json`, or narrow the diff with `--module`"), Budget("`--module`")
    quotes, table = Quotes(diff), GroupTable(diff, budget)
    entries = _page_findings(diff, table, quotes, budget)
    findings_at = defaultdict(list)
    for entry in entries:
        for location in entry.finding.locations:
            findings_at[location].append(entry.number)
    source = SourceView(diff, findings_at, quotes)
    numbers = {id(entry.finding): entry.number for entry in entries}
    row_of = {id(row.group): row for row in table.rows}
    links = Links(
        source.links,
        {key: row.id for key, row in row_of.items()},
        {key: f"finding-{number}" for key, number in numbers.items()},
    )
    modules = budget.take(diff.modules, limits.MODULES, "module")
    largest = chart_budget.take(largest_modules(diff), limits.MEMORY_CHARTS, "memory chart")
    return render(
        "diff.html",
        diff=diff,
        summary=summary,
        suite=suite,
        timings=timings,
        totals=totals,
        verdict=verdict,
        what_differs=time_changes.what_differs,
        both_sides=both_sides,
        size=size,
        duration=duration,
        origin=[*origin_sections(diff, quotes), drift_section(diff, quotes)],
        modules=modules,
        module_ids={f"module-{number}" for number in range(1, len(modules) + 1)},
        entries=entries,
        next_step=next_step(diff),
        waterfalls=list(_waterfalls(diff, numbers, "source" if source.files else "groups")),
        flame=flame_graph(diff, quotes, links, limits.FLAME_FRAMES),
        source=source,
        links=links,
        memory=[
            (module, memory_chart(module, quotes, links), buffers_by_line(module, quotes, ALL))
            for module in largest
        ],
        table=table,
        rows_of=lambda groups: [row_of[id(group)] for group in groups if id(group) in row_of],
        timed=[module for module in diff.modules if module.timing],
        measured_changes=[change for change in time_changes.measured_changes(diff.modules) if change.delta],
        budgets=[budget, chart_budget, table.detail_budget, source.budget],
    )


def _page_findings(diff: Diff, table: GroupTable, quotes: Quotes, budget: Budget) -> list[_PageFinding]:
    module_of = summary.modules_by_finding(diff)
    findings, leading = ranked_findings(diff)
    findings = budget.take(findings, limits.FINDINGS, summary.kind)
    with_code = [id(f) for f in findings if f.rule in CODE_RULES][: limits.FINDINGS_WITH_CODE]
    entries = []
    for number, (finding, card) in enumerate(zip(findings, findings_section(diff, quotes).blocks), 1):
        module = module_of.get(id(finding))
        rows = sorted(table.of(module, finding.groups), key=lambda row: -abs(row.change))
        code = code_panes(finding, module) if module and id(finding) in with_code else {}
        drawing = table.finding_drawings.get(id(finding))
        entries.append(_PageFinding(number, finding, card, number <= leading, rows, drawing, code))
        for row in rows:
            row.findings.append(number)
    return entries


def _waterfalls(diff: Diff, numbers: Mapping[int, int], other_link: str) -> Iterator[tuple[str, Markup]]:
    """Each with its title. In a suite, only for the model that slowed down most."""
    for job in diff.verdicts[:1]:
        of = f" of {job.model}" if job.model else ""
        time = time_waterfall(diff, job)
        if time.steps or abs(time.other) >= _LEAST_NS:
            title = f"{'Measured' if job.measured else 'Estimated'} time{of}"
            yield title, waterfall(time, numbers, duration, other_link)
        if verdict.slower_only_without_launches(job):
            yield (
                f"The same without launches{of}",
                waterfall(busy_waterfall(diff, job), numbers, duration, other_link),
            )
    for module in largest_modules(diff)[:1]:
        memory = memory_waterfall(diff, module)
        if module.before and module.after and (memory.steps or memory.other):
            yield f"Peak memory of {summary.title(module)}", waterfall(memory, numbers, size, "memory")
