"""The answer of `hlodiff steps`, for the terminal and as a page."""

from __future__ import annotations

import math
from collections import Counter
from itertools import groupby
from typing import NamedTuple

from hlodiff._recompiles.steps.findings import Row, StepFinding
from hlodiff._recompiles.steps.timeline import Steps
from hlodiff._report.screen import Screen
from hlodiff._report.sheet import Sheet
from hlodiff._wording import counted, duration, listed

_LEAST_TABLE = 7  # lines kept for the timeline
_MOST_BARS = 1500
_MOST_PAGE_ROWS = 3000
_MOST_LABELS = 60  # under the bars; beyond that, only some steps get one
_LEAST_BAR = 3  # percent of the full height
_LEAST_TEXT_WIDTH = 12
_LOG_PREAMBLE = "most likely user code trying to "
_ROLE_RANKS = {"cached": 0, "warm-up": 1, "first run": 1, "recompile": 2}
_TEXT_COLUMNS = ("step", "module", "graph", "run by", "why")
_DISPENSABLE = ("runs", "dump line", "graph", "run by", "compile time", "compiles", "instructions")
_BASIS = {
    "barriers": "Steps are taken from the barriers.",
    "stacks": "No barrier ends the steps, so they are inferred from the stacks that repeat.",
    "none": "No stack repeats, so no loop shows, and each execution counts as a step.",
}

Columns = dict[str, list[str]]  # the cells under each title


class _Stretch(NamedTuple):
    """Steps in a row that went alike, shown by their most telling record."""

    first: int | None
    last: int | None
    rows: list[Row]
    shown: Row


def write_steps(screen: Screen, steps: Steps, show_all: bool) -> None:
    sheet = Sheet(screen, show_all)
    sheet.paragraphs([_summary(steps)], 4, "bold")
    sheet.paragraphs([f"{_verdict(steps)} {_basis(steps)}"], 6)
    sheet.paragraphs(steps.remarks, 8, "dim")
    for number, finding in enumerate(steps.findings, 1):
        draft = sheet.draft()
        _write_finding(draft, steps, number, finding)
        if number > 1 and len(draft.lines) > sheet.room - _LEAST_TABLE:
            sheet.count(len(steps.findings) - number + 1, "finding")
            break
        sheet.put(draft, sheet.room - _LEAST_TABLE)
    stretches = _each_record(steps) if show_all else _stretches(steps)
    kept = _most_telling(stretches, sheet.room - 2)
    screen.add()
    _write_table(screen, _columns(steps, kept), show_all)
    sheet.count(len(stretches) - len(kept), "row")
    sheet.close()


def _write_table(screen: Screen, columns: Columns, show_all: bool) -> None:
    """A row that is wider than the window takes two lines, so the least needed columns go."""
    if "run by" in columns:  # a long path would be clipped at its line number
        columns["run by"] = [frame.rpartition("/")[2] for frame in columns["run by"]]

    def least_width(title: str) -> int:
        width = max(map(len, (title, *columns[title])))
        return min(width, _LEAST_TEXT_WIDTH) if title in _TEXT_COLUMNS else width

    for title in _DISPENSABLE:
        if not show_all and sum(least_width(kept) + 2 for kept in columns) - 2 > screen.width:
            columns.pop(title, None)
    align = "".join("<" if title in _TEXT_COLUMNS else ">" for title in columns)
    screen.table(list(columns), list(zip(*columns.values())), align)


def _most_telling(stretches: list[_Stretch], most: int) -> list[_Stretch]:
    kept = sorted(stretches, key=lambda stretch: _weight(stretch.shown), reverse=True)[:most]
    return sorted(kept, key=lambda stretch: stretch.shown.record.index)


def steps_page(steps: Steps) -> str:
    from hlodiff._report.html import render

    stretches = _each_record(steps) if len(steps.rows) <= _MOST_PAGE_ROWS else _stretches(steps)
    kept = _most_telling(stretches, _MOST_PAGE_ROWS)
    columns = _columns(steps, kept)
    log_causes = [(stretch.shown.log_cause or "").removeprefix(_LOG_PREAMBLE) for stretch in kept]
    if any(log_causes):
        columns["the log says"] = log_causes
    bars = _most_telling(kept, _MOST_BARS)
    largest = max(row.record.instructions for row in steps.rows)
    return render(
        "steps.html",
        steps=steps,
        summary=_summary(steps),
        verdict=f"{_verdict(steps)} {_basis(steps)}",
        findings=[(finding, _extent(steps, finding)) for finding in steps.findings],
        groups=[(label, list(group)) for label, group in groupby(bars, lambda s: _label(steps, s))],
        label_every=1 if len(bars) <= _MOST_LABELS else 2 * math.ceil(len(bars) / _MOST_LABELS),
        height=lambda row: _bar_height(row, largest),
        numbers=_finding_numbers(steps),
        largest=largest,
        folded=len(stretches) < len(steps.rows),
        header=list(columns),
        table=list(zip(kept, zip(*columns.values()))),
        bars_left_out=len(stretches) - len(bars),
        rows_left_out=len(stretches) - len(kept),
    )


def _bar_height(row: Row, largest: int) -> float:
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
        functions = sum(row.verdict.role == "first run" for row in steps.rows)
        return f"{steps.source}   {compiles} of {counted(functions, 'function')}"
    executions = counted(sum(row.record.is_execution for row in steps.rows), "execution")
    count = len(steps.by_step.keys() - {steps.after_loop})
    return f"{steps.source}   {counted(count, 'step')}   {executions}   {compiles}"


def _verdict(steps: Steps) -> str:
    roles = Counter(row.verdict.role for row in steps.rows)
    found = counted(roles["recompile"], "recompile") if roles["recompile"] else "No recompile"
    warm = [row.step or 0 for row in steps.rows if row.verdict.role == "warm-up"]
    return f"Warm-up: {_step_list(steps, warm)}. {found} after it." if warm else f"{found}."


def _basis(steps: Steps) -> str:
    return "A JAX dump holds compiles only, so it has no steps." if steps.is_jax else _BASIS[steps.basis]


def _step_list(steps: Steps, numbers: list[int]) -> str:
    inside = sorted(set(numbers) - {steps.after_loop})
    parts = []
    if inside:
        parts.append(f"{'steps' if len(inside) > 1 else 'step'} {listed(_spans(inside), 5)}")
    if steps.after_loop in numbers:
        parts.append("after the loop")
    return " and ".join(parts)


def _spans(numbers: list[int]) -> list[str]:
    """`3-5` and `7` for 3, 4, 5 and 7."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][-1] == number - 1:
            spans[-1].append(number)
        else:
            spans.append([number])
    return [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]


def _extent(steps: Steps, finding: StepFinding) -> str:
    when = _step_list(steps, [row.step for row in finding.rows if row.step is not None])
    if not finding.instructions:
        return when
    size = f"{counted(len(finding.rows), 'compile')}, {counted(finding.instructions, 'instruction')}"
    return f"{size}: {when}" if when else size


def _write_finding(screen: Screen, steps: Steps, number: int, finding: StepFinding) -> None:
    screen.add()
    title = f"{number}. {finding.severity}  {finding.rule}  {listed(finding.locations)}"
    screen.add(title, "red" if finding.severity == "warning" else "yellow", hang=3)
    screen.add(_extent(steps, finding), "dim", 3)
    screen.add(finding.message, indent=3)
    screen.add(f"Try: {finding.advice}", indent=3)


def _weight(row: Row) -> tuple[int, int]:
    return _ROLE_RANKS[row.verdict.role], row.record.instructions


def _why(row: Row) -> str:
    return listed(cause.kind.rule for cause in row.verdict.causes) or row.verdict.role


def _each_record(steps: Steps) -> list[_Stretch]:
    return [_Stretch(row.step, row.step, [row], row) for row in steps.rows]


def _stretches(steps: Steps) -> list[_Stretch]:
    if steps.is_jax:
        return _each_record(steps)

    def course(rows: list[Row]) -> object:
        timed = rows[0].step in steps.compile_seconds
        return [(r.record.frame, r.record.instructions, _why(r), timed) for r in rows if r.record.new]

    stretches = []
    for _, group in groupby(steps.by_step.values(), course):
        rows = [row for step in group for row in step]
        stretches.append(_Stretch(rows[0].step, rows[-1].step, rows, max(rows, key=_weight)))
    return stretches


def _label(steps: Steps, stretch: _Stretch) -> str:
    if stretch.first is None:
        return stretch.shown.record.name
    if stretch.first == stretch.last:
        return _step_name(steps, stretch.first)
    return f"{_step_name(steps, stretch.first)}-{_step_name(steps, stretch.last)}"


def _step_name(steps: Steps, step: int | None) -> str:
    return "end" if step == steps.after_loop else str(step)


def _columns(steps: Steps, stretches: list[_Stretch]) -> Columns:
    """Those that have something to say."""
    columns: Columns = {}
    for stretch in stretches:
        for title, cell in _cells(steps, stretch).items():
            columns.setdefault(title, []).append(cell)
    return {title: cells for title, cells in columns.items() if any(cells)}


def _cells(steps: Steps, stretch: _Stretch) -> dict[str, str]:
    record = stretch.shown.record
    graph = {"instructions": f"{record.instructions:,}", "graph": (record.graph_hash or "")[:8]}
    if steps.is_jax:
        return {"module": record.name, **graph, "why": _why(stretch.shown)}
    return {
        "step": _label(steps, stretch),
        "runs": f"{sum(row.record.is_execution for row in stretch.rows):,}",
        "compiles": f"{sum(row.record.new for row in stretch.rows):,}",
        "compile time": _compile_time(steps, stretch),
        **graph,
        "dump line": str(record.line),
        "run by": record.frame or "",
        "why": _why(stretch.shown),
    }


def _compile_time(steps: Steps, stretch: _Stretch) -> str:
    """A step's time stands beside its largest compile only."""
    measured = []
    for row in stretch.rows:
        leads = row.record.new and row.record.index in steps.largest_compiles
        if leads and row.step is not None and row.step in steps.compile_seconds:
            measured.append(steps.compile_seconds[row.step])
    return duration(1e9 * sum(measured)) if measured else ""
