"""The self-contained page of a comparison."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from markupsafe import Markup

from hlodiff._compare.balance import busy_balance, memory_balance, time_balance
from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._explain.code import CODE_RULES
from hlodiff._explain.finding import Finding
from hlodiff._report import moves, suite, summary, timings, totals, verdict
from hlodiff._report.advice import next_step
from hlodiff._report.breakdown import both_sides
from hlodiff._report.charts.flame import flame_graph
from hlodiff._report.charts.links import Links
from hlodiff._report.charts.memory import memory_chart
from hlodiff._report.charts.waterfall import waterfall
from hlodiff._report.diff import findings_section, ranked_findings
from hlodiff._report.document import ALL, Block
from hlodiff._report.memory import holdings, largest_modules
from hlodiff._report.origin import drift_section, origin_sections
from hlodiff._report.page.code import Pane, code_panes
from hlodiff._report.page.groups import GroupRow, GroupTable
from hlodiff._report.page.source import SourceView
from hlodiff._report.quotes import Quotes
from hlodiff._report.writers.html import render
from hlodiff._wording import counted, duration, size

_MOST_MODULES = 200
_MOST_FINDINGS = 100
_MOST_FRAMES = 900
_MOST_MEMORY_CHARTS = 3
_MOST_LISTINGS = 3
_BARS = 12


@dataclass(frozen=True, eq=False)
class _Entry:
    """A finding on the page."""

    number: int
    finding: Finding
    card: Block
    leads: bool
    rows: list[GroupRow]
    story: Markup | None
    code: Mapping[str, tuple[Pane | None, Pane | None]]


def diff_page(diff: Diff) -> str:
    left_out: list[str] = []
    quotes, table = Quotes(diff), GroupTable(diff, left_out)
    entries = _entries(diff, table, quotes, left_out)
    located = defaultdict(list)
    for entry in entries:
        for location in entry.finding.locations:
            located[location].append(entry.number)
    source = SourceView(diff, located, quotes, left_out)
    numbers = {id(entry.finding): entry.number for entry in entries}
    row_of = {id(row.group): row for row in table.rows}
    links = Links(
        source.links,
        {key: row.id for key, row in row_of.items()},
        {key: f"finding-{number}" for key, number in numbers.items()},
    )
    if len(diff.modules) > _MOST_MODULES:
        left_out.append(
            f"{counted(len(diff.modules) - _MOST_MODULES, 'module')}: see `--json`, or use `--module`."
        )
    largest = largest_modules(diff)
    if more := len(largest[_MOST_MEMORY_CHARTS:]):
        left_out.append(f"The memory of {counted(more, 'smaller module')}: use `--module`.")
    return render(
        "diff.html",
        diff=diff,
        summary=summary,
        suite=suite,
        timings=timings,
        totals=totals,
        verdict=verdict,
        what_differs=moves.what_differs,
        both_sides=both_sides,
        size=size,
        duration=duration,
        origin=[*origin_sections(diff, quotes), drift_section(diff, quotes)],
        modules=diff.modules[:_MOST_MODULES],
        module_ids={f"module-{number}" for number in range(1, _MOST_MODULES + 1)},
        entries=entries,
        next_step=next_step(diff),
        waterfalls=list(_waterfalls(diff, numbers, "source" if source.files else "groups")),
        flame=flame_graph(diff, quotes, links, _MOST_FRAMES),
        source=source,
        links=links,
        memory=[
            (module, memory_chart(module, quotes, links), holdings(module, quotes, ALL))
            for module in largest[:_MOST_MEMORY_CHARTS]
        ],
        table=table,
        rows_of=lambda groups: [row_of[id(group)] for group in groups if id(group) in row_of],
        timed=[module for module in diff.modules if module.timing],
        moves=[move for move in moves.measured_moves(diff.modules) if move.delta][:_BARS],
        left_out=left_out,
    )


def _entries(diff: Diff, table: GroupTable, quotes: Quotes, left_out: list[str]) -> list[_Entry]:
    owners = summary.owners(diff)
    findings, leading = ranked_findings(diff)
    with_code = [id(finding) for finding in findings if finding.rule in CODE_RULES][:_MOST_LISTINGS]
    entries = []
    for number, (finding, card) in enumerate(
        zip(findings[:_MOST_FINDINGS], findings_section(diff, quotes).blocks), 1
    ):
        module: ModuleDiff | None = owners.get(id(finding))
        rows = sorted(table.of(module, finding.groups), key=lambda row: -abs(row.change))
        code = code_panes(finding, module) if module and id(finding) in with_code else {}
        entries.append(
            _Entry(number, finding, card, number <= leading, rows, table.stories.get(id(finding)), code)
        )
        for row in rows:
            row.findings.append(number)
    if rest := findings[_MOST_FINDINGS:]:
        left_out.append(f"{summary.joined(summary.kinds(rest))}: see `--all` or `--json`.")
    return entries


def _waterfalls(diff: Diff, numbers: Mapping[int, int], other_link: str) -> Iterator[tuple[str, Markup]]:
    """Of a suite, for the model that slowed down most."""
    for job in diff.verdicts[:1]:
        of = f" of {job.model}" if job.model else ""
        time = time_balance(diff, job)
        if time.steps or abs(time.other) >= 1:
            title = f"{'Measured' if job.measured else 'Estimated'} time{of}"
            yield title, waterfall(time, numbers, duration, other_link)
        if verdict.only_without_launches(job):
            yield (
                f"The same without launches{of}",
                waterfall(busy_balance(diff, job), numbers, duration, other_link),
            )
    for module in largest_modules(diff)[:1]:
        memory = memory_balance(diff, module)
        if module.before and module.after and (memory.steps or memory.other):
            yield f"Peak memory of {summary.title(module)}", waterfall(memory, numbers, size, "memory")
