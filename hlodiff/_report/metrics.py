"""The answer of `hlodiff metrics`."""

from __future__ import annotations

from hlodiff._recompiles.metrics.reports import MetricRow, ReportDiff
from hlodiff._recompiles.metrics.tables import ColumnSummary, ModelRow, TableDiff
from hlodiff._report.document import Column, Document, Row, Section, Text, numbers
from hlodiff._wording import counted, duration, listed, size

_MOST_ROWS, _MOST_COLUMNS, _LEAST_REMARKS = 15, 12, 5  # they share the lines of a first screen
_STEADY = 0.005  # relative; a smaller change is neither better nor worse
_LARGE_RATIO = 100  # from here on, and below its inverse, three decimals no longer suit a ratio


def measurements_report(result: ReportDiff | TableDiff) -> Document:
    return _reports(result) if isinstance(result, ReportDiff) else _tables(result)


def _remarks(remarks: list[str]) -> Section:
    return Section([Text(remark, backticks=True) for remark in remarks], noun="remark", least=_LEAST_REMARKS)


def _reports(result: ReportDiff) -> Document:
    moved = sum(row.moved for row in result.rows)
    unknown = sum(None in (row.before, row.after) for row in result.rows)
    summary = f"{moved:,} of {counted(len(result.rows), 'measurement')} moved."
    notable = [row for row in result.rows if row.is_notable][:_MOST_ROWS]
    rows = [Row(_metric_cells(row), rank=not row.is_notable) for row in result.rows]
    columns = [Column("name", "name"), *numbers("before", "after", "change", "ratio")]
    return [
        Section([Text(f"{summary} {unknown:,} cannot be compared." if unknown else summary, "strong")]),
        Section(rows, columns=columns, noun="row", most=len(notable)),
        _remarks([f"{row.name}: {row.remark}" for row in result.rows if row.remark and row.is_notable]),
    ]


def _tables(result: TableDiff) -> Document:
    models = counted(len({row.name for row in result.rows}), "model")
    by_column = {c.name: [row for row in result.rows if row.column == c.name] for c in result.columns}
    rankings = [
        Section(
            [Row(_model_cells(row, column)) for row in by_column[column.name]],
            f"{column.name}, {'the worst' if column.better else 'the largest change'} first",
            [Column("model", "name"), *numbers("before", "after", "ratio"), Column("")],
            "row",
            most=0 if number else _MOST_ROWS,
        )
        for number, column in enumerate(result.columns)
    ]
    summaries = [Row(_summary(column, by_column[column.name])) for column in result.columns]
    heads = [Column("column"), Column("better when"), *numbers("geometric mean", "models"), Column("worst")]
    unpaired = [
        f"Only {side}: {listed(names, len(names))}"
        for side, names in (("before", result.only_before), ("after", result.only_after))
        if names
    ]
    return [
        Section([Text(f"{models} with numbers in both tables. A ratio is after / before.", "strong")]),
        *rankings,
        Section(summaries, columns=heads, noun="column", most=_MOST_COLUMNS),
        _remarks([*unpaired, *result.remarks]),
    ]


def _metric_cells(row: MetricRow) -> tuple[str, ...]:
    change = ratio = ""
    if row.moved:
        change = _value((row.after or 0) - (row.before or 0), row.unit, signed=True)
    if row.moved and row.before and row.after:
        ratio = _ratio(row.after / row.before)
    return row.name, _value(row.before, row.unit), _value(row.after, row.unit), change, ratio


def _model_cells(row: ModelRow, column: ColumnSummary) -> tuple[str, ...]:
    before, after = _value(row.before, row.unit), _value(row.after, row.unit)
    return row.name, before, after, _ratio(row.ratio), _judged(row, column)


def _summary(column: ColumnSummary, rows: list[ModelRow]) -> tuple[str, ...]:
    worst = ""
    if rows and rows[0].worsening > 0:
        worst = f"{rows[0].name} {_ratio(rows[0].ratio) or _judged(rows[0], column)}"
    return column.name, column.better or "unknown", _ratio(column.geometric_mean), str(column.models), worst


def _judged(row: ModelRow, column: ColumnSummary) -> str:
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
    if ratio >= _LARGE_RATIO:
        return f"{ratio:,.0f}x"
    return f"{ratio:.3f}x" if ratio >= 1 / _LARGE_RATIO else f"{ratio:.2g}x"
