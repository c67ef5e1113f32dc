"""The answer of `hlodiff metrics`, for the terminal."""

from __future__ import annotations

from hlodiff._hunt.metrics.reports import MetricRow, ReportDiff
from hlodiff._hunt.metrics.tables import Column, ModelRow, TableDiff
from hlodiff._report.screen import Screen
from hlodiff._report.sheet import Sheet
from hlodiff._wording import counted, duration, listed, size

_MOST_ROWS = 15
_REMARK_LINES = 16
_MOST_COLUMNS = 12


def write_measurements(screen: Screen, result: ReportDiff | TableDiff, show_all: bool) -> None:
    sheet = Sheet(screen, show_all)
    if isinstance(result, ReportDiff):
        _write_reports(sheet, result)
    else:
        _write_tables(sheet, result)
    sheet.close()


def _write_remarks(sheet: Sheet, remarks: list[str]) -> None:
    if remarks:
        sheet.paragraphs(["", *remarks], _REMARK_LINES, hang=2)


def _write_reports(sheet: Sheet, result: ReportDiff) -> None:
    screen, show_all = sheet.screen, sheet.show_all
    moved = [row for row in result.rows if row.moved]
    unknown = sum(None in (row.before, row.after) for row in result.rows)
    summary = f"{len(moved):,} of {counted(len(result.rows), 'measurement')} moved."
    screen.add(f"{summary} {unknown:,} cannot be compared." if unknown else summary, "bold")
    rows = list(result.rows) if show_all else moved[:_MOST_ROWS]
    if rows:
        screen.add()
        cells = [
            (r.name, _value(r.before, r.unit), _value(r.after, r.unit), _change(r), _times(r)) for r in rows
        ]
        screen.table(("name", "before", "after", "change", "ratio"), cells, "<>>>>")
    _write_remarks(sheet, [f"{row.name}: {row.remark}" for row in rows if row.remark and row.moved])
    sheet.count(len(result.rows) - len(rows), "row")


def _write_tables(sheet: Sheet, result: TableDiff) -> None:
    screen, show_all = sheet.screen, sheet.show_all
    models = len({row.name for row in result.rows})
    screen.add(f"{counted(models, 'model')} with numbers in both tables. A ratio is after / before.", "bold")
    by_column = {c.name: [row for row in result.rows if row.column == c.name] for c in result.columns}
    shown = 0
    for column in result.columns if show_all else result.columns[:1]:
        rows = by_column[column.name][: None if show_all else _MOST_ROWS]
        shown += len(rows)
        screen.add()
        screen.add(f"{column.name}, {'the worst' if column.better else 'the largest change'} first:")
        cells = [
            (r.name, _value(r.before, r.unit), _value(r.after, r.unit), _ratio(r.ratio), _judged(r, column))
            for r in rows
        ]
        screen.table(("model", "before", "after", "ratio", ""), cells, "<>>><")
    if result.columns:
        screen.add()
        summaries = [
            _summary(c, by_column[c.name]) for c in result.columns[: None if show_all else _MOST_COLUMNS]
        ]
        screen.table(("column", "better when", "geometric mean", "models", "worst"), summaries, "<<>><")
    lone = [
        f"Only {side}: {listed(names, len(names) if show_all else 8)}"
        for side, names in (("before", result.only_before), ("after", result.only_after))
        if names
    ]
    _write_remarks(sheet, [*lone, *result.remarks])
    sheet.count(len(result.rows) - shown, "row")


def _summary(column: Column, rows: list[ModelRow]) -> tuple[str, ...]:
    worst = next(
        (f"{r.name} {_ratio(r.ratio) or _judged(r, column)}" for r in rows[:1] if r.worsening > 0), ""
    )
    return column.name, column.better or "unknown", _ratio(column.geometric_mean), str(column.models), worst


def _judged(row: ModelRow, column: Column) -> str:
    if row.ratio is None and row.worsening and row.unit != "count":
        return f"no result {'after' if row.before else 'before'}"
    if column.better is None or abs(row.worsening) < 0.005:
        return ""
    return "worse" if row.worsening > 0 else "better"


def _value(value: float | None, unit: str, signed: bool = False) -> str:
    if value is None:
        return "?"
    if unit == "s":
        sign = "+" if signed else ""
        return f"{value:{sign},.2f} s" if abs(value) >= 1 else duration(value * 1e9, signed) if value else "0"
    if unit == "bytes":
        return size(value, signed)
    return f"{value:{'+' if signed else ''},.{0 if value == int(value) else 3}f}"


def _change(row: MetricRow) -> str:
    return _value((row.after or 0) - (row.before or 0), row.unit, signed=True) if row.moved else ""


def _times(row: MetricRow) -> str:
    return _ratio(row.after / row.before) if row.moved and row.before and row.after else ""


def _ratio(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3f}x" if ratio >= 0.01 else f"{ratio:.2g}x"
