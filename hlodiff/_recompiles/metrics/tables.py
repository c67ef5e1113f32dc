"""Compares two benchmark tables, model by model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from statistics import geometric_mean
from typing import Any

from hlodiff._errors import HloDiffError
from hlodiff._inputs.torch_tables import ModelResult, Table
from hlodiff._recompiles.metrics.columns import RANKING_COLUMNS, SETTINGS, Better, better_when, unit_of
from hlodiff._wording import listed

_Pairs = dict[str, tuple[ModelResult, ModelResult]]  # each model's line before and after
_SMALLEST = 1e-100  # keeps every ratio finite
_MOST_COLUMNS, _MOST_MODELS = 8, 5  # that one note names


@dataclass(frozen=True, slots=True)
class ColumnSummary:
    name: str
    better: Better
    geometric_mean: float | None  # of after / before
    models: int  # that have a ratio

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "better": self.better, "geometric_mean": self.geometric_mean}


@dataclass(frozen=True, slots=True)
class ModelRow:
    name: str
    column: str
    unit: str
    before: float | None
    after: float | None

    @property
    def ratio(self) -> float | None:
        """None without two positive values: the runners write 0 for a model that failed."""
        if not self.before or not self.after or min(self.before, self.after) < _SMALLEST:
            return None
        return self.after / self.before

    @property
    def worsening(self) -> float:
        """Above 0 when worse. In a column of unknown direction, any change counts."""
        better = better_when(self.column)
        if self.ratio is not None:
            change = math.log(self.ratio)
            if better is None:
                return abs(change)
            return change if better == "lower" else -change
        if bool(self.before) == bool(self.after):
            return 0
        if self.unit == "count" and better == "lower" and None not in (self.before, self.after):
            return math.inf if self.after else -math.inf  # here 0 is a result, and the best one
        return -math.inf if self.after else math.inf


@dataclass(frozen=True, slots=True)
class TableDiff:
    columns: tuple[ColumnSummary, ...]  # the first ranks the models
    rows: tuple[ModelRow, ...]  # column by column, the worst first
    only_before: tuple[str, ...]
    only_after: tuple[str, ...]
    remarks: tuple[str, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return {
            "rows": [{**asdict(row), "ratio": row.ratio} for row in self.rows],
            "columns": [column.to_dict() for column in self.columns],
            "only_before": list(self.only_before),
            "only_after": list(self.only_after),
            "remarks": list(self.remarks),
        }


def compare_tables(before: Table, after: Table) -> TableDiff:
    notes = [*before.notes, *after.notes]
    settings = [s for s in SETTINGS if _tells_apart(s, before) or _tells_apart(s, after)]
    lines_before, lines_after = _by_model(before, settings, notes), _by_model(after, settings, notes)
    both = {name: (lines_before[name], lines_after[name]) for name in lines_before if name in lines_after}
    columns_before, columns_after = _measured(before), _measured(after)
    shared = [
        c
        for c in dict.fromkeys((*RANKING_COLUMNS, *columns_before))
        if c in columns_before and c in columns_after
    ]
    shared.sort(key=lambda column: better_when(column) is None)
    if lone := sorted(set(columns_before) ^ set(columns_after)):
        notes.append(f"Only one table has numbers for {listed(lone, _MOST_COLUMNS)}.")
    if not shared and not _share_a_column(both):
        sources = f"{before.source} and {after.source}"
        raise HloDiffError(f"{sources} share no measured column. Compare their headers.")
    rows = {column: _rows(column, both) for column in shared}
    return TableDiff(
        columns=tuple(_column(name, rows[name]) for name in shared),
        rows=tuple(row for name in shared for row in rows[name]),
        only_before=tuple(name for name in lines_before if name not in lines_after),
        only_after=tuple(name for name in lines_after if name not in lines_before),
        remarks=tuple(_remarks(both, numeric={*columns_before, *columns_after})),
        notes=tuple(notes),
    )


def _measured(table: Table) -> list[str]:
    return list(dict.fromkeys(c for line in table.lines for c in line.numbers if c not in SETTINGS))


def _share_a_column(both: _Pairs) -> bool:
    """An accuracy table has only words, such as `pass`."""
    return any(
        c in after.cells and c not in SETTINGS for before, after in both.values() for c in before.cells
    )


def _rows(column: str, both: _Pairs) -> list[ModelRow]:
    """The worst first."""
    unit = unit_of(column)

    def value(line: ModelResult) -> float | None:
        if column not in line.numbers:
            return None
        return float(f"{line.numbers[column] * unit.scale:.15g}")  # drops the noise of scaling

    rows = [
        ModelRow(name=model, column=column, unit=unit.name, before=value(before), after=value(after))
        for model, (before, after) in both.items()
        if column in before.numbers or column in after.numbers
    ]
    return sorted(rows, key=lambda row: (-row.worsening, row.name))


def _column(name: str, rows: list[ModelRow]) -> ColumnSummary:
    ratios = [row.ratio for row in rows if row.ratio is not None]
    mean = geometric_mean(ratios) if ratios else None
    return ColumnSummary(name=name, better=better_when(name), geometric_mean=mean, models=len(ratios))


def _tells_apart(setting: str, table: Table) -> bool:
    """Whether one model was run with several values of it."""
    runs = {(line.model, line.cells.get(setting)) for line in table.lines}
    return len(runs) > len({line.model for line in table.lines})


def _by_model(table: Table, settings: list[str], notes: list[str]) -> dict[str, ModelResult]:
    names = [_name(line, settings) for line in table.lines]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        notes.append(f"{table.source} has several rows for {listed(repeated)}; the last of each is compared.")
    return dict(zip(names, table.lines))


def _name(line: ModelResult, settings: list[str]) -> str:
    values = [_setting(line, setting) for setting in settings]
    return f"{line.model} ({', '.join(values)})" if values else line.model


def _setting(line: ModelResult, column: str) -> str:
    """A spreadsheet may save a batch size of 32 as 32.0 or 32,00."""
    return f"{line.numbers[column]:.15g}" if column in line.numbers else line.cells.get(column, "?")


def _remarks(both: _Pairs, numeric: set[str]) -> Iterator[str]:
    """Changes in settings, which make a ratio unfair, and in words such as `pass`."""
    changes: dict[str, list[str]] = {}
    for model, (before, after) in both.items():
        for column in before.cells:
            if column in numeric or column not in after.cells:
                continue
            was, now = _setting(before, column), _setting(after, column)
            if was != now:
                changes.setdefault(column, []).append(f"{model} ({was} -> {now})")
    for column, models in changes.items():
        yield f"{column} differs for {listed(models, _MOST_MODELS)}."
