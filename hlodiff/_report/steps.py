"""The answer of `hlodiff steps`, for the terminal and as a page."""

from __future__ import annotations

import math
from collections import Counter
from itertools import groupby
from typing import NamedTuple

from hlodiff._hunt.steps.findings import Row, StepFinding
from hlodiff._hunt.steps.timeline import Steps
from hlodiff._report.screen import Screen
from hlodiff._report.sheet import Sheet
from hlodiff._wording import counted, duration, listed

_LEAST_TABLE = 7  # lines kept for the timeline
_MOST_BARS = 1500
_MOST_PAGE_ROWS = 3000
_HEADER = ("step", "runs", "compiles", "compile time", "instructions", "graph", "dump line", "run by", "why")
_TEXT_COLUMNS = ("step", "module", "graph", "run by", "why")
_DISPENSABLE = ("graph", "runs", "dump line", "run by", "compile time", "compiles", "instructions")
_BASIS = {
    "barriers": "Steps are taken from the barriers.",
    "stacks": "No barrier ends the steps, so they are inferred from the stacks that repeat.",
    "none": "No stack repeats, so no loop shows, and each execution counts as a step.",
}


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
    _write_table(screen, *_table(steps, kept), show_all)
    sheet.count(len(stretches) - len(kept), "row")
    sheet.close()


def _write_table(screen: Screen, header: list[str], rows: list[list[str]], show_all: bool) -> None:
    """A row that is wider than the window takes two lines, so the least needed columns go."""
    columns = {title: [row[n] for row in rows] for n, title in enumerate(header)}

    def least_width(title: str) -> int:
        width = max(map(len, (title, *columns[title])))
        return min(width, 12) if title in _TEXT_COLUMNS else width

    for title in () if show_all else _DISPENSABLE:
        if sum(least_width(kept) + 2 for kept in columns) - 2 > screen.width:
            columns.pop(title, None)
    align = "".join("<" if title in _TEXT_COLUMNS else ">" for title in columns)
    screen.table(list(columns), list(zip(*columns.values())), align)


def _most_telling(stretches: list[_Stretch], most: int) -> list[_Stretch]:
    kept = sorted(stretches, key=lambda stretch: -_weight(stretch.shown))[:most]
    return sorted(kept, key=lambda stretch: stretch.shown.record.index)


def steps_page(steps: Steps) -> str:
    from hlodiff._report.html import render

    stretches = _each_record(steps) if len(steps.rows) <= _MOST_PAGE_ROWS else _stretches(steps)
    kept = _most_telling(stretches, _MOST_PAGE_ROWS)
    header, cells = _table(steps, kept)
    numbers = {row.record.index: n for n, f in reversed(list(enumerate(steps.findings, 1))) for row in f.rows}
    bars = _most_telling(kept, _MOST_BARS)
    largest = max(row.record.instructions for row in steps.rows)
    return render(
        "steps.html",
        steps=steps,
        summary=_summary(steps),
        verdict=f"{_verdict(steps)} {_basis(steps)}",
        findings=[(finding, _extent(steps, finding)) for finding in steps.findings],
        groups=[(label, list(group)) for label, group in groupby(bars, lambda s: _label(steps, s))],
        label_every=math.ceil(len(bars) / 60),
        height=lambda row: round(3 + 97 * math.sqrt(row.record.instructions / max(largest, 1)), 1),
        numbers=numbers,
        largest=largest,
        folded=len(stretches) < len(steps.rows),
        header=header,
        table=list(zip(kept, cells)),
        left_out=(len(stretches) - len(bars), len(stretches) - len(kept)),
    )


def _is_jax(steps: Steps) -> bool:
    return steps.rows[0].step is None


def _summary(steps: Steps) -> str:
    compiles = counted(sum(row.record.new for row in steps.rows), "compile")
    if _is_jax(steps):
        return (
            f"{steps.source}   {compiles} of {counted(len({r.record.name for r in steps.rows}), 'function')}"
        )
    executions = counted(sum(row.record.is_execution for row in steps.rows), "execution")
    count = len(steps.by_step.keys() - {steps.after_loop})
    return f"{steps.source}   {counted(count, 'step')}   {executions}   {compiles}"


def _verdict(steps: Steps) -> str:
    roles = Counter(row.verdict.role for row in steps.rows)
    found = counted(roles["recompile"], "recompile") if roles["recompile"] else "No recompile"
    warm = [row.step or 0 for row in steps.rows if row.verdict.role == "warm-up"]
    return f"Warm-up: {_step_list(steps, warm)}. {found} after it." if warm else f"{found}."


def _basis(steps: Steps) -> str:
    return "A JAX dump holds compiles only, so it has no steps." if _is_jax(steps) else _BASIS[steps.basis]


def _step_list(steps: Steps, numbers: list[int]) -> str:
    inside = sorted(set(numbers) - {steps.after_loop})
    spans = [[n for _, n in run] for _, run in groupby(enumerate(inside), lambda pair: pair[1] - pair[0])]
    text = listed((f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans), 5)
    parts = [f"step{'s' * (len(inside) > 1)} {text}"] * bool(inside) + ["after the loop"] * (
        steps.after_loop in numbers
    )
    return " and ".join(parts)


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


def _weight(row: Row) -> float:
    rank = {"recompile": 2, "cached": 0}.get(row.verdict.role, 1)
    return rank + row.record.instructions / (row.record.instructions + 1000)


def _why(row: Row) -> str:
    return listed(cause.kind.rule for cause in row.verdict.causes) or row.verdict.role


def _each_record(steps: Steps) -> list[_Stretch]:
    return [_Stretch(row.step, row.step, [row], row) for row in steps.rows]


def _stretches(steps: Steps) -> list[_Stretch]:
    if _is_jax(steps):
        return _each_record(steps)

    def course(rows: list[Row]) -> object:
        return [(r.record.frame, r.record.instructions, _why(r)) for r in rows if r.record.new]

    stretches = []
    for _, group in groupby(steps.by_step.values(), course):
        rows = [row for step in group for row in step]
        stretches.append(_Stretch(rows[0].step, rows[-1].step, rows, max(rows, key=_weight)))
    return stretches


def _label(steps: Steps, stretch: _Stretch) -> str:
    if stretch.first is None:
        return stretch.shown.record.name
    first, last = ("end" if step == steps.after_loop else str(step) for step in (stretch.first, stretch.last))
    return first if first == last else f"{first}-{last}"


def _table(steps: Steps, stretches: list[_Stretch]) -> tuple[list[str], list[list[str]]]:
    rows = [_cells(steps, stretch) for stretch in stretches]
    if _is_jax(steps):
        return ["module", "instructions", "graph", "why"], [[row[n] for n in (0, 4, 5, 8)] for row in rows]
    used = [n for n in range(len(_HEADER)) if any(row[n] for row in rows)]
    return [_HEADER[n] for n in used], [[row[n] for n in used] for row in rows]


def _cells(steps: Steps, stretch: _Stretch) -> list[str]:
    record = stretch.shown.record
    compiles = sum(row.record.new for row in stretch.rows)
    # A step's time stands beside its largest compile only.
    leading = {
        row.step for row in stretch.rows if row.record.new and row.record.index in steps.largest_compiles
    }
    seconds = [steps.compile_seconds.get(step) for step in leading if step is not None]
    measured = [s for s in seconds if s is not None]
    return [
        _label(steps, stretch),
        f"{sum(row.record.is_execution for row in stretch.rows):,}",
        f"{compiles:,}",
        duration(1e9 * sum(measured)) if measured and len(measured) == len(seconds) else "",
        f"{record.instructions:,}",
        (record.graph_hash or "")[:8],
        str(record.line),
        record.frame or "",
        _why(stretch.shown),
    ]
