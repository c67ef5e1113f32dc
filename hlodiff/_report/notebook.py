"""How results show themselves in a notebook: inline styles only, and no script, so nothing leaks out."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from markupsafe import Markup

from hlodiff._compare.result import Diff, Group, ModuleDiff
from hlodiff._compare.verdict import verdicts
from hlodiff._explain.finding import Finding
from hlodiff._inputs.build import Build
from hlodiff._ir.kernels import Program
from hlodiff._ir.model import Module
from hlodiff._report import summary, time_changes
from hlodiff._report.budget import Budget
from hlodiff._report.charts.flame import flame_graph
from hlodiff._report.charts.links import Links
from hlodiff._report.charts.memory import memory_chart
from hlodiff._report.diff import diff_report
from hlodiff._report.document import Column, Document, Row, Section, Text, numbers
from hlodiff._report.drawing.layout import DrawingFailure
from hlodiff._report.drawing.subjects import Drawn, draw, draw_group, subjects
from hlodiff._report.drawing.svg import sheet
from hlodiff._report.findings import finding_card
from hlodiff._report.listing import HASH_DIGITS
from hlodiff._report.memory import largest_modules
from hlodiff._report.quotes import Quotes
from hlodiff._report.writers.html import cell_html
from hlodiff._wording import clipped, counted, duration, size

_ROWS = 20  # of any list, so that a cell does not push the next one out of sight
_FRAMES = 200  # of the flame graph; a notebook saves its output, so this stays far below a page's
_LONGEST_SHAPE = 120  # characters; a result can be a tuple of thousands


def render(obj: object) -> str:
    if isinstance(obj, ModuleDiff):
        return _diff(_alone(obj))
    if isinstance(obj, Diff):
        return _diff(obj)
    if isinstance(obj, Finding):
        return cell_html([Section([finding_card(obj, None, summary.kind(obj))])], Budget(".effects"))
    if isinstance(obj, Group):
        return _group(obj)
    if isinstance(obj, Module):
        return cell_html(_module(obj), Budget("`hlodiff show`"))
    if isinstance(obj, Build):
        return _build(obj)
    raise TypeError(f"{type(obj).__name__} has no notebook form")


def _alone(module: ModuleDiff) -> Diff:
    """A diff of just this module. It counts as main, or else the totals would leave it out."""
    module = replace(module, role="main")
    return Diff(
        before="",
        after="",
        identical=module.status == "same" and not module.partial,
        modules=(module,),
        findings=module.findings,
        notes=(),
        errors=(),
        verdicts=verdicts([module]) if summary.has_hlo(module) else (),
    )


def _diff(diff: Diff) -> str:
    notes = Section([Text(note, "quiet", backticks=True) for note in diff.notes], noun="note", most=_ROWS)
    quotes = Quotes(diff)
    figures: list[str] = []
    if flame := flame_graph(diff, quotes, Links(), _FRAMES):
        figures.append(flame)
    figures += [memory_chart(module, quotes, Links()) for module in largest_modules(diff)[:1]]
    if subject := next(subjects(diff, []), None):
        figures.append(_drawing(subject.title, draw([(subject.excerpt, subject.most_boxes)])[0]))
    return cell_html([*diff_report(diff), notes], Budget("`.findings`, `.modules`, `.to_records()`"), figures)


def _group(group: Group) -> str:
    title = f"{group.status} {time_changes.group_kernels(group)}"
    lines = [
        Text(f"{title} in {group.module} {group.scope}", "strong"),
        *(Text(change, bullet=True) for change in group.changes),
        Text(
            f"Estimated time {summary.arrow(group.before_estimated_ns, group.after_estimated_ns, duration)}",
            "quiet",
        ),
        Text(f"Estimated traffic {summary.arrow(group.before_bytes, group.after_bytes, size)}", "quiet"),
    ]
    if measured := summary.times(group.times):
        lines.append(Text(f"Measured {measured}"))
    return cell_html([Section(lines)], Budget("`.changes`"), [_drawing(title, draw_group(group))])


def _module(module: Module) -> Document:
    kinds = Counter(kernel.instruction.opcode for kernel in Program(module).kernels)
    counts = (
        (module.size, "instruction"),
        (len(module.computations), "computation"),
        (kinds.total(), "kernel"),
    )
    result = clipped(module.entry.root.shape.logical, _LONGEST_SHAPE)
    lines = [
        Text(f"Module {module.name} {module.hash}", "strong"),
        Text(f"{', '.join(counted(*count) for count in counts)}; yields {result}"),
        *(Text(f"Partial: {line}", "quiet") for line in module.damage),
    ]
    rows = [Row([opcode, f"{count:,}"]) for opcode, count in kinds.most_common()]
    return [
        Section(lines, most=_ROWS),
        Section(rows, columns=[Column("kernel"), *numbers("count")], noun="more kind", most=_ROWS),
    ]


def _build(build: Build) -> str:
    budget = Budget("`hlodiff ls`")
    # Cut before parsing: showing a build must not read all of a large dump.
    first = replace(build, entries=tuple(budget.take(build.entries, _ROWS, "more module")))
    rows = [
        Row([e.module.hash[:HASH_DIGITS], e.module.name, e.stage, f"{e.module.size:,}"])
        for e in first.parsed[0]
    ]
    columns = [Column("hash", "name"), Column("module", "name"), Column("stage"), *numbers("instructions")]
    document = [
        Section([Text(f"Build {build.source}: {counted(len(build.entries), 'module')}", "strong")]),
        Section(rows, columns=columns),
        Section([Text(line, "quiet") for line in (*first.errors, *build.notes)], noun="note", most=_ROWS),
    ]
    return cell_html(document, budget)


def _drawing(title: str, drawn: Drawn) -> Markup | str:
    if isinstance(drawn, DrawingFailure):
        return f"Not drawn. {drawn.reason}"
    return sheet(title, list(zip(("before", "after"), drawn)))
