"""The answer of `hlodiff steps`, for the terminal and as a page."""

from __future__ import annotations

import math
from collections import Counter
from itertools import groupby
from typing import NamedTuple

from hlodiff._hunt.steps import Steps
from hlodiff._hunt.steps_findings import Row, StepFinding
from hlodiff._report.screen import Screen
from hlodiff._wording import counted, duration, listed

_SCREEN = 50
_LEAST_TABLE = 10  # lines kept for the timeline
_MOST_BARS = 1500
_MOST_PAGE_ROWS = 3000
_HEADER = ("step", "runs", "compiles", "instructions", "graph", "dump line", "run by", "why")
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


def write_steps(screen: Screen, steps: Steps, show_all: bool) -> Screen:
    screen.add(_summary(steps), "bold")
    screen.add(" ".join((_verdict(steps), _basis(steps))))
    for remark in steps.remarks:
        screen.add(remark, "dim")
    shown = 0
    for number, finding in enumerate(steps.findings, 1):
        start = len(screen.lines)
        _write_finding(screen, steps, number, finding)
        if not show_all and shown and len(screen.lines) > _SCREEN - _LEAST_TABLE:
            del screen.lines[start:]
            break
        shown += 1
    stretches = _each_record(steps) if show_all else _stretches(steps)
    room = len(stretches) if show_all else max(3, _SCREEN - len(screen.lines) - 4)
    kept = sorted(sorted(range(len(stretches)), key=lambda n: -_weight(stretches[n].shown))[:room])
    screen.add()
    header, cells = _table(steps, [stretches[n] for n in kept])
    screen.table(
        header,
        cells,
        "".join("<" if h in ("step", "module", "graph", "run by", "why") else ">" for h in header),
    )
    hidden = [
        counted(n, noun)
        for n, noun in ((len(steps.findings) - shown, "finding"), (len(stretches) - len(kept), "row"))
        if n
    ]
    if hidden:
        screen.add(f"{' and '.join(hidden)} not shown (--all)", "dim")
    return screen


def steps_page(steps: Steps) -> str:
    from hlodiff._report.html import render

    stretches = _each_record(steps) if len(steps.rows) <= _MOST_PAGE_ROWS else _stretches(steps)
    kept = sorted(stretches, key=lambda s: -_weight(s.shown))[:_MOST_PAGE_ROWS]
    kept.sort(key=lambda s: s.shown.record.index)
    header, cells = _table(steps, kept)
    numbers = {row.record.index: n for n, f in reversed(list(enumerate(steps.findings, 1))) for row in f.rows}
    bars = sorted(kept, key=lambda s: -_weight(s.shown))[:_MOST_BARS]
    bars.sort(key=lambda s: s.shown.record.index)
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
    header = [*_HEADER[:3], "compile time", *_HEADER[3:]]
    if _is_jax(steps):
        return ["module", "instructions", "graph", "why"], [[row[n] for n in (0, 4, 5, 8)] for row in rows]
    used = [n for n in range(len(header)) if any(row[n] for row in rows)]
    return [header[n] for n in used], [[row[n] for n in used] for row in rows]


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
