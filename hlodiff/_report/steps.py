"""The answer of `hlodiff steps`, for the terminal and as a page."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from hlodiff._recompiles.steps.findings import DiagnosedRecord, RecompileFinding
from hlodiff._recompiles.steps.timeline import Steps
from hlodiff._report import limits
from hlodiff._report.budget import Budget
from hlodiff._report.document import Card, Column, Document, Row, Section, Text
from hlodiff._wording import counted, duration, listed

_LEAST_ROWS, _LEAST_FINDINGS, _MOST_REMARKS = 5, 3, 4  # on a first screen
_MOST_RANGES = 5  # of steps, in a sentence
_HASH_DIGITS = 8  # enough to find a graph with --module
_MOST_LABELS = 60  # under the bars; beyond that, only some steps get one
_LEAST_BAR = 3  # percent of the full height, so that the smallest can be clicked
_LOG_PREFIX = "most likely user code trying to "
_ROLE_RANKS = {"cached": 0, "warm-up": 1, "first run": 1, "recompile": 2}
_TEXT_COLUMNS = ("step", "module", "graph", "run by", "why")
_DISPENSABLE = ("runs", "dump line", "graph", "run by", "compile time", "compiles", "instructions")
_BASIS = {
    "barriers": "Steps are taken from the barriers.",
    "stacks": "No barrier ends the steps, so they are inferred from the stacks that repeat.",
    "none": "No stack repeats, so no loop shows, and each execution counts as a step.",
}

_CellsByTitle = dict[str, list[str]]


class _StepRange(NamedTuple):
    """Consecutive steps with the same compiles, shown by their most important record."""

    first: int | None
    last: int | None
    rows: list[DiagnosedRecord]
    shown: DiagnosedRecord


def steps_report(steps: Steps) -> Document:
    by_record = _timeline(steps, _each_record(steps), dispensable=())
    cards = [_card(steps, number, finding) for number, finding in enumerate(steps.findings, 1)]
    return [
        Section([Text(_summary(steps), "strong"), Text(f"{_verdict(steps)} {_basis(steps)}")], least=2),
        Section(
            [Text(remark, "quiet") for remark in steps.remarks],
            noun="remark",
            most=_MOST_REMARKS,
            attached=True,
        ),
        Section(cards, noun="finding", least=_LEAST_FINDINGS),
        replace(by_record, condensed=_timeline(steps, _step_ranges(steps), _DISPENSABLE)),
    ]


def _timeline(steps: Steps, ranges: list[_StepRange], dispensable: Sequence[str]) -> Section:
    """A narrow window drops the `dispensable` columns, in their order."""
    columns = _columns(steps, ranges)
    if "run by" in columns:  # a long path would be clipped at its line number
        columns["run by"] = [frame.rpartition("/")[2] for frame in columns["run by"]]
    optional = {title: n for n, title in enumerate(reversed(dispensable), 1)}
    heads = [
        Column(title, "text" if title in _TEXT_COLUMNS else "number", optional.get(title, 0))
        for title in columns
    ]
    by_importance = sorted(ranges, key=_rank)
    ranks = {id(step_range): rank for rank, step_range in enumerate(by_importance)}
    rows = [Row(cells, rank=ranks[id(s)]) for s, cells in zip(ranges, zip(*columns.values()))]
    return Section(rows, columns=heads, noun="row", least=_LEAST_ROWS)


def _rank(step_range: _StepRange) -> tuple[int, int]:
    """Recompiles go before warm-up, and large graphs before small ones."""
    role, instructions = _importance(step_range.shown)
    return -role, -instructions


def steps_page(steps: Steps) -> str:
    from hlodiff._report.writers.html import render

    ranges = _each_record(steps) if len(steps.rows) <= limits.STEP_ROWS else _step_ranges(steps)
    row_budget, bar_budget = Budget("`--json`"), Budget()
    kept = row_budget.take(ranges, limits.STEP_ROWS, "row", _rank)
    columns = _columns(steps, kept)
    log_causes = [(step_range.shown.log_cause or "").removeprefix(_LOG_PREFIX) for step_range in kept]
    if any(log_causes):
        columns["the log says"] = log_causes
    bars = bar_budget.take(ranges, limits.STEP_BARS, "smaller bar", _rank)
    largest = max(row.record.instructions for row in steps.rows)
    return render(
        "steps.html",
        steps=steps,
        summary=_summary(steps),
        verdict=f"{_verdict(steps)} {_basis(steps)}",
        findings=[(each.finding, _extent(steps, each)) for each in steps.findings],
        groups=[(label, list(group)) for label, group in groupby(bars, lambda s: _label(steps, s))],
        label_every=1 if len(bars) <= _MOST_LABELS else 2 * math.ceil(len(bars) / _MOST_LABELS),
        height=lambda row: _bar_height(row, largest),
        numbers=_finding_numbers(steps),
        largest=largest,
        folded=len(ranges) < len(steps.rows),
        header=list(columns),
        table=list(zip(kept, zip(*columns.values()))),
        bar_budget=bar_budget,
        row_budget=row_budget,
    )


def _bar_height(row: DiagnosedRecord, largest: int) -> float:
    share = math.sqrt(row.record.instructions / max(largest, 1))
    return round(_LEAST_BAR + (100 - _LEAST_BAR) * share, 1)


def _finding_numbers(steps: Steps) -> dict[int, int]:
    """The first finding about each record, by the record's index."""
    numbers: dict[int, int] = {}
    for number, finding in enumerate(steps.findings, 1):
        for row in finding.rows:
            numbers.setdefault(row.record.index, number)
    return numbers


def _summary(steps: Steps) -> str:
    compiles = counted(sum(row.record.new for row in steps.rows), "compile")
    if steps.is_jax:
        functions = sum(row.diagnosis.role == "first run" for row in steps.rows)
        return f"{steps.source}   {compiles} of {counted(functions, 'function')}"
    executions = counted(sum(row.record.is_execution for row in steps.rows), "execution")
    count = len(steps.by_step.keys() - {steps.after_loop})
    return f"{steps.source}   {counted(count, 'step')}   {executions}   {compiles}"


def _verdict(steps: Steps) -> str:
    roles = Counter(row.diagnosis.role for row in steps.rows)
    found = counted(roles["recompile"], "recompile") if roles["recompile"] else "No recompile"
    warm = [row.step or 0 for row in steps.rows if row.diagnosis.role == "warm-up"]
    return f"Warm-up: {_step_list(steps, warm)}. {found} after it." if warm else f"{found}."


def _basis(steps: Steps) -> str:
    return "A JAX dump holds compiles only, so it has no steps." if steps.is_jax else _BASIS[steps.basis]


def _step_list(steps: Steps, numbers: list[int]) -> str:
    inside = sorted(set(numbers) - {steps.after_loop})
    parts = []
    if inside:
        parts.append(
            f"{'steps' if len(inside) > 1 else 'step'} {listed(_number_ranges(inside), _MOST_RANGES)}"
        )
    if steps.after_loop in numbers:
        parts.append("after the loop")
    return " and ".join(parts)


def _number_ranges(numbers: list[int]) -> list[str]:
    """`3-5` and `7` for 3, 4, 5 and 7."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][-1] == number - 1:
            spans[-1].append(number)
        else:
            spans.append([number])
    return [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]


def _extent(steps: Steps, finding: RecompileFinding) -> str:
    when = _step_list(steps, [row.step for row in finding.rows if row.step is not None])
    if not finding.instructions:
        return when
    size = f"{counted(len(finding.rows), 'compile')}, {counted(finding.instructions, 'instruction')}"
    return f"{size}: {when}" if when else size


def _card(steps: Steps, number: int, recompiles: RecompileFinding) -> Card:
    finding = recompiles.finding
    body = [
        Text(_extent(steps, recompiles), "quiet"),
        Text(finding.message),
        Text(f"Try: {finding.advice}", "advice", backticks=True),
    ]
    return Card(
        f"{number}. {finding.severity}", finding.rule, listed(finding.locations), "", finding.severity, body
    )


def _importance(row: DiagnosedRecord) -> tuple[int, int]:
    return _ROLE_RANKS[row.diagnosis.role], row.record.instructions


def _why(row: DiagnosedRecord) -> str:
    return listed(cause.kind.rule for cause in row.diagnosis.causes) or row.diagnosis.role


def _each_record(steps: Steps) -> list[_StepRange]:
    return [_StepRange(row.step, row.step, [row], row) for row in steps.rows]


def _step_ranges(steps: Steps) -> list[_StepRange]:
    if steps.is_jax:
        return _each_record(steps)

    def compiles(rows: list[DiagnosedRecord]) -> object:
        timed = rows[0].step in steps.compile_seconds
        return [(r.record.frame, r.record.instructions, _why(r), timed) for r in rows if r.record.new]

    ranges = []
    for _, group in groupby(steps.by_step.values(), compiles):
        rows = [row for step in group for row in step]
        ranges.append(_StepRange(rows[0].step, rows[-1].step, rows, max(rows, key=_importance)))
    return ranges


def _label(steps: Steps, step_range: _StepRange) -> str:
    if step_range.first is None:
        return step_range.shown.record.name
    if step_range.first == step_range.last:
        return _step_name(steps, step_range.first)
    return f"{_step_name(steps, step_range.first)}-{_step_name(steps, step_range.last)}"


def _step_name(steps: Steps, step: int | None) -> str:
    return "end" if step == steps.after_loop else str(step)


def _columns(steps: Steps, ranges: list[_StepRange]) -> _CellsByTitle:
    """Without the empty ones."""
    columns: _CellsByTitle = {}
    for step_range in ranges:
        for title, cell in _cells(steps, step_range).items():
            columns.setdefault(title, []).append(cell)
    return {title: cells for title, cells in columns.items() if any(cells)}


def _cells(steps: Steps, step_range: _StepRange) -> dict[str, str]:
    record = step_range.shown.record
    graph = {"instructions": f"{record.instructions:,}", "graph": (record.graph_hash or "")[:_HASH_DIGITS]}
    if steps.is_jax:
        return {"module": record.name, **graph, "why": _why(step_range.shown)}
    return {
        "step": _label(steps, step_range),
        "runs": f"{sum(row.record.is_execution for row in step_range.rows):,}",
        "compiles": f"{sum(row.record.new for row in step_range.rows):,}",
        "compile time": _compile_time(steps, step_range),
        **graph,
        "dump line": str(record.line),
        "run by": record.frame or "",
        "why": _why(step_range.shown),
    }


def _compile_time(steps: Steps, step_range: _StepRange) -> str:
    """A step's time stands beside its largest compile only."""
    measured = []
    for row in step_range.rows:
        is_largest = row.record.new and row.record.index in steps.largest_compiles
        if is_largest and row.step is not None and row.step in steps.compile_seconds:
            measured.append(steps.compile_seconds[row.step])
    return duration(1e9 * sum(measured)) if measured else ""
