"""The answer of `hlodiff metrics`, for the terminal."""

from __future__ import annotations

from hlodiff._recompiles.metrics.reports import MetricRow, ReportDiff
from hlodiff._recompiles.metrics.tables import Column, ModelRow, TableDiff
from hlodiff._report.screen import Screen
from hlodiff._report.sheet import Sheet
from hlodiff._wording import counted, duration, listed, size

_MOST_ROWS = 15
_REMARK_LINES = 16
_MOST_COLUMNS = 12
_MOST_NAMES = 8
_STEADY = 0.005  # a smaller change is neither better nor worse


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
    moved = sum(row.moved for row in result.rows)
    unknown = sum(None in (row.before, row.after) for row in result.rows)
    summary = f"{moved:,} of {counted(len(result.rows), 'measurement')} moved."
    screen.add(f"{summary} {unknown:,} cannot be compared." if unknown else summary, "bold")
    rows = list(result.rows) if show_all else [row for row in result.rows if row.is_notable][:_MOST_ROWS]
    if rows:
        screen.add()
        screen.table(("name", "before", "after", "change", "ratio"), list(map(_metric_cells, rows)), "<>>>>")
    _write_remarks(sheet, [f"{row.name}: {row.remark}" for row in rows if row.remark and row.is_notable])
    sheet.count(len(result.rows) - len(rows), "row")


def _write_tables(sheet: Sheet, result: TableDiff) -> None:
    screen, show_all = sheet.screen, sheet.show_all
    models = len({row.name for row in result.rows})
    screen.add(f"{counted(models, 'model')} with numbers in both tables. A ratio is after / before.", "bold")
    by_column = {c.name: [row for row in result.rows if row.column == c.name] for c in result.columns}
    shown = 0
    for column in result.columns if show_all else result.columns[:1]:
        rows = by_column[column.name] if show_all else by_column[column.name][:_MOST_ROWS]
        shown += len(rows)
        screen.add()
        screen.add(f"{column.name}, {'the worst' if column.better else 'the largest change'} first:")
        cells = [_model_cells(row, column) for row in rows]
        screen.table(("model", "before", "after", "ratio", ""), cells, "<>>><")
    if result.columns:
        screen.add()
        columns = result.columns if show_all else result.columns[:_MOST_COLUMNS]
        summaries = [_summary(column, by_column[column.name]) for column in columns]
        screen.table(("column", "better when", "geometric mean", "models", "worst"), summaries, "<<>><")
        sheet.count(len(result.columns) - len(columns), "column")
    lone = [
        f"Only {side}: {listed(names, len(names) if show_all else _MOST_NAMES)}"
        for side, names in (("before", result.only_before), ("after", result.only_after))
        if names
    ]
    _write_remarks(sheet, [*lone, *result.remarks])
    sheet.count(len(result.rows) - shown, "row")


def _metric_cells(row: MetricRow) -> tuple[str, ...]:
    change = ratio = ""
    if row.moved:
        change = _value((row.after or 0) - (row.before or 0), row.unit, signed=True)
    if row.moved and row.before and row.after:
        ratio = _ratio(row.after / row.before)
    return row.name, _value(row.before, row.unit), _value(row.after, row.unit), change, ratio


def _model_cells(row: ModelRow, column: Column) -> tuple[str, ...]:
    before, after = _value(row.before, row.unit), _value(row.after, row.unit)
    return row.name, before, after, _ratio(row.ratio), _judged(row, column)


def _summary(column: Column, rows: list[ModelRow]) -> tuple[str, ...]:
    worst = ""
    if rows and rows[0].worsening > 0:
        worst = f"{rows[0].name} {_ratio(rows[0].ratio) or _judged(rows[0], column)}"
    return column.name, column.better or "unknown", _ratio(column.geometric_mean), str(column.models), worst


def _judged(row: ModelRow, column: Column) -> str:
    if row.ratio is None and row.worsening and row.unit != "count":
        return f"no result {'after' if row.before else 'before'}"
    if column.better is None or abs(row.worsening) < _STEADY:
        return ""
    return "worse" if row.worsening > 0 else "better"


def _value(value: float | None, unit: str, signed: bool = False) -> str:
    if value is None:
        return "?"
    if unit == "bytes":
        return size(value, signed)
    sign = "+" if signed else ""
    if unit == "s" and abs(value) >= 1:
        return f"{value:{sign},.2f} s"
    if unit == "s" and value:
        return duration(value * 1e9, signed)
    decimals = 0 if value == int(value) else 3
    return f"{value:{sign},.{decimals}f}"


def _ratio(ratio: float | None) -> str:
    if ratio is None:
        return ""
    if ratio >= 100:
        return f"{ratio:,.0f}x"
    return f"{ratio:.3f}x" if ratio >= 0.01 else f"{ratio:.2g}x"
