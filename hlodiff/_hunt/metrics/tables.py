"""Compares two benchmark tables, model by model."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any, Literal

from hlodiff._errors import HloDiffError
from hlodiff._inputs.torch_tables import Line, Table
from hlodiff._wording import listed

Better = Literal["higher", "lower"] | None

_SETTINGS = ("dev", "device", "test", "mode", "backend", "dtype", "batch_size")
_LEADING = ("abs_latency", "speedup")
_HIGHER = re.compile(r"speedup|compression_ratio|throughput|per_sec|flops|accuracy|calls_captured")
_LOWER = re.compile(r"latency|time|mem|graph_breaks|unique_graphs|skips|autograd_c|(?:^|_)m?s$")
# The runners' own units, and what turns each into seconds or bytes.
_UNITS = {"abs_latency": ("s", 1e-3), "compilation_latency": ("s", 1.0)}
_GIGABYTES = ("bytes", 1e9)


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    unit: str
    better: Better
    geometric_mean: float | None  # of after / before
    models: int  # that have a ratio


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
        if not self.before or not self.after or min(self.before, self.after) < 1e-100:
            return None
        return self.after / self.before

    @property
    def worsening(self) -> float:
        """Above 0 when worse. In a column of unknown direction, any change counts."""
        better = _better(self.column)
        if self.ratio is not None:
            change = math.log(self.ratio)
            return abs(change) if better is None else change if better == "lower" else -change
        if bool(self.before) == bool(self.after):
            return 0
        counts = self.unit == "count" and better == "lower" and None not in (self.before, self.after)
        return math.inf if bool(self.after) == counts else -math.inf


@dataclass(frozen=True, slots=True)
class TableDiff:
    columns: tuple[Column, ...]  # the first ranks the models
    rows: tuple[ModelRow, ...]  # column by column, the worst first
    only_before: tuple[str, ...]
    only_after: tuple[str, ...]
    remarks: tuple[str, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        fields = ("name", "column", "unit", "before", "after", "ratio")
        return {
            "rows": [{name: getattr(row, name) for name in fields} for row in self.rows],
            "columns": [
                {"name": c.name, "better": c.better, "geometric_mean": c.geometric_mean} for c in self.columns
            ],
            "only_before": list(self.only_before),
            "only_after": list(self.only_after),
            "remarks": list(self.remarks),
        }


def compare_tables(before: Table, after: Table) -> TableDiff:
    notes = [*before.notes, *after.notes]
    settings = [s for s in _SETTINGS if _tells_apart(s, before) or _tells_apart(s, after)]
    old, new = _by_model(before, settings, notes), _by_model(after, settings, notes)
    both = {name: (old[name], new[name]) for name in old if name in new}
    measured = [
        dict.fromkeys(c for line in t.lines for c in line.numbers if c not in _SETTINGS)
        for t in (before, after)
    ]
    names = [c for c in dict.fromkeys((*_LEADING, *measured[0])) if c in measured[0] and c in measured[1]]
    names.sort(key=lambda name: _better(name) is None)
    if lone := sorted(measured[0].keys() ^ measured[1].keys()):
        notes.append(f"Only one table has numbers for {listed(lone, 8)}.")
    remarks = tuple(_remarks(both, set(names) | set(lone)))
    if not names and not any(a.cells.keys() & b.cells.keys() - set(_SETTINGS) for a, b in both.values()):
        raise HloDiffError(
            f"{before.source} and {after.source} share no measured column. Compare their headers."
        )
    columns, rows = [], []
    for name in names:
        found = sorted(
            (_row(model, name, *pair) for model, pair in both.items()), key=lambda r: (-r.worsening, r.name)
        )
        ratios = [row.ratio for row in found if row.ratio is not None]
        columns.append(
            Column(
                name, _unit(name)[0], _better(name), geometric_mean(ratios) if ratios else None, len(ratios)
            )
        )
        rows += [row for row in found if (row.before, row.after) != (None, None)]
    only = [tuple(name for name in side if name not in both) for side in (old, new)]
    return TableDiff(tuple(columns), tuple(rows), only[0], only[1], remarks, tuple(notes))


def _better(column: str) -> Better:
    return "higher" if _HIGHER.search(column) else "lower" if _LOWER.search(column) else None


def _unit(column: str) -> tuple[str, float]:
    if column.endswith("peak_mem"):
        return _GIGABYTES
    if re.search(r"speedup|ratio(?!n)", column):
        return "ratio", 1.0
    counts = re.search(r"graph|calls|skips|autograd_c", column)
    return _UNITS.get(column, ("count" if counts else "unknown", 1.0))


def _row(model: str, column: str, before: Line, after: Line) -> ModelRow:
    unit, scale = _unit(column)
    old, new = (
        float(f"{s.numbers[column] * scale:.15g}") if column in s.numbers else None for s in (before, after)
    )
    return ModelRow(model, column, unit, old, new)


def _tells_apart(setting: str, table: Table) -> bool:
    """Whether one model was run with several values of it."""
    return len({(line.model, line.cells.get(setting)) for line in table.lines}) > len(
        {line.model for line in table.lines}
    )


def _by_model(table: Table, settings: list[str], notes: list[str]) -> dict[str, Line]:
    names = [
        f"{line.model} ({', '.join(line.cells.get(s, '?') for s in settings)})" if settings else line.model
        for line in table.lines
    ]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        notes.append(f"{table.source} has several rows for {listed(repeated)}; the last of each is compared.")
    return dict(zip(names, table.lines))


def _remarks(both: dict[str, tuple[Line, Line]], numeric: set[str]) -> Iterator[str]:
    """Changes in settings, which make a ratio unfair, and in words such as `pass`."""
    changes: dict[str, list[str]] = {}
    for model, (old, new) in both.items():
        for column in (c for c in old.cells if c in new.cells and c not in numeric):
            if old.numbers.get(column, old.cells[column]) != new.numbers.get(column, new.cells[column]):
                changes.setdefault(column, []).append(f"{model} ({old.cells[column]} -> {new.cells[column]})")
    for column, models in changes.items():
        yield f"{column} differs for {listed(models, 5)}."
