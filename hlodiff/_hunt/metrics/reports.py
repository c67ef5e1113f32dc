"""Compares two PyTorch/XLA metrics reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hlodiff._inputs.torch_metrics import Measure, Report, Unit
from hlodiff._wording import counted, duration

# How much a doubling of each matters, next to a change as long as the longest time in either report.
_TELLING = {"TrimIrGraph": 0.9, "TensorsGraphSize": 0.8, "UncachedCompile": 0.5}
_FALLBACK, _BYTES, _OTHER = 0.45, 0.1, 0.01
_MEANINGS = {
    "TrimIrGraph": "A pending graph passed the size limit (100,000 nodes by default) and was run at "
    "an arbitrary line. A loop probably lacks a step barrier: add torch_xla.sync() or xm.mark_step().",
    "UncachedCompile": "Graphs that were new, and so were compiled. After warm-up this should stay still; "
    "`hlodiff steps` says why it does not.",
    "LazyTracing": "Includes the compiles that an operation forces, so do not add it to CompileTime.",
    "ExecuteTime": "Execution is asynchronous, so its time may land in the next report.",
    "aten::_local_scalar_dense": "Scalar reads (.item(), `if tensor`). Each runs the pending work.",
}
_FALLBACK_MEANING = (
    "A CPU fallback: XLA has no lowering for it, so each call splits the graph and copies data."
)


@dataclass(frozen=True, slots=True)
class MetricRow:
    name: str
    unit: Unit
    before: float | None  # None when an abridged report leaves it out
    after: float | None
    remark: str

    @property
    def moved(self) -> bool:
        return self.before is not None and self.after is not None and self.before != self.after


@dataclass(frozen=True, slots=True)
class ReportDiff:
    rows: tuple[MetricRow, ...]  # most important first
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        fields = ("name", "unit", "before", "after", "remark")
        return {"rows": [{name: getattr(row, name) for name in fields} for row in self.rows]}


def compare_reports(before: Report, after: Report, notes: Sequence[str]) -> ReportDiff:
    measures = {**before.measures, **after.measures}
    rows = [
        MetricRow(name, m.unit, before.total(name), after.total(name), _remark(name, before, after))
        for name, m in measures.items()
    ]
    longest = max((max(r.before or 0, r.after or 0) for r in rows if r.unit == "s"), default=0)
    rows.sort(key=lambda row: (-_importance(row, longest), row.before == row.after, row.name))
    return ReportDiff(tuple(rows), tuple(notes))


def _importance(row: MetricRow, longest: float) -> float:
    if row.before is None or row.after is None or not row.moved:
        return 0
    change = abs(row.after - row.before)
    if row.unit == "s":
        # Tracing time mostly repeats what the compile time says.
        return change / longest * (0.95 if row.name == "LazyTracing" else 1)
    weight = _FALLBACK if row.name.startswith("aten::") else _BYTES if row.unit == "bytes" else _OTHER
    return _TELLING.get(row.name, weight) * change / max(abs(row.before), abs(row.after))


def _remark(name: str, before: Report, after: Report) -> str:
    old, new = (report.measures.get(name, Measure("")) for report in (before, after))
    parts = []
    if old.printed_name and new.printed_name and old.printed_name != new.printed_name:
        parts.append(f"Renamed: {old.printed_name} before, {new.printed_name} after.")
    if name == "TensorsGraphSize" and old.largest and new.largest:
        parts.append(f"The largest graph went from {old.largest:,.0f} to {new.largest:,.0f} lazy IR nodes.")
    elif name == "CompileTime":
        sides = (("Before", old), ("After", new))
        parts += [_compiles(side, measure) for side, measure in sides if measure.samples]
    elif name in _MEANINGS or name.startswith("aten::"):
        parts.append(_MEANINGS.get(name, _FALLBACK_MEANING))
    return " ".join(parts)


def _compiles(side: str, measure: Measure) -> str:
    # Of 100 samples or more, the 99th percentile is no longer the largest.
    known = measure.largest and 1 < (measure.samples or 0) < 100
    slowest = f", the slowest {duration(1e9 * (measure.largest or 0))}" if known else ""
    return f"{side}: {counted(measure.samples or 0, 'compile')}{slowest}."
