"""The self-contained page of a comparison."""

from __future__ import annotations

from dataclasses import dataclass

from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._explain.finding import Finding
from hlodiff._report import moves, suite, summary, totals
from hlodiff._report.diff import findings_section, ranked_findings
from hlodiff._report.document import Block
from hlodiff._report.page.groups import GroupRow, GroupTable
from hlodiff._report.writers.html import render
from hlodiff._wording import counted, size

_MOST_MODULES = 200
_MOST_FINDINGS = 200
_BARS = 12


@dataclass(frozen=True, eq=False)
class _Entry:
    """A finding on the page."""

    number: int
    finding: Finding
    card: Block
    module: ModuleDiff | None
    leads: bool
    rows: list[GroupRow]


def diff_page(diff: Diff) -> str:
    left_out: list[str] = []
    table = GroupTable(diff, left_out)
    entries = _entries(diff, table, left_out)
    if len(diff.modules) > _MOST_MODULES:
        more = counted(len(diff.modules) - _MOST_MODULES, "module")
        left_out.append(f"{more}: see `--json`, or use `--module`.")
    measured = moves.measured_moves(diff.modules)
    moved = [move for move in measured or moves.estimated_moves(diff.modules) if move.delta]
    return render(
        "diff.html",
        diff=diff,
        summary=summary,
        suite=suite,
        totals=totals,
        what_differs=moves.what_differs,
        size=size,
        modules=diff.modules[:_MOST_MODULES],
        module_ids={f"module-{number}" for number in range(1, _MOST_MODULES + 1)},
        entries=entries,
        table=table,
        story=lambda finding: table.stories.get(id(finding)),
        timed=any(module.timing for module in diff.modules),
        bars=[(move, next(iter(table.of(move.module, [move.group.index])), None)) for move in moved[:_BARS]],
        lowest=min([0, *(move.delta for move in moved[:_BARS])]),
        highest=max([0, *(move.delta for move in moved[:_BARS])]),
        other_moves=moved[_BARS:],
        left_out=left_out,
    )


def _entries(diff: Diff, table: GroupTable, left_out: list[str]) -> list[_Entry]:
    owners = summary.owners(diff)
    findings, leading = ranked_findings(diff)
    entries = []
    for number, (finding, card) in enumerate(
        zip(findings[:_MOST_FINDINGS], findings_section(diff).blocks), 1
    ):
        module = owners.get(id(finding))
        entries.append(
            _Entry(number, finding, card, module, number <= leading, table.of(module, finding.groups))
        )
        for row in entries[-1].rows:
            row.findings.append(number)
    if rest := findings[_MOST_FINDINGS:]:
        left_out.append(f"{summary.joined(summary.kinds(rest))}: see `--all` or `--json`.")
    return entries
