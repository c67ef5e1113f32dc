"""Compares two PyTorch/XLA metrics reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from hlodiff._inputs.torch_metrics import Measure, Report, Unit
from hlodiff._wording import counted, duration

# How much a doubling of each matters, next to a change as long as the longest time in either report.
_WEIGHTS = {"TrimIrGraph": 0.9, "TensorsGraphSize": 0.8, "UncachedCompile": 0.5}
_FALLBACK_WEIGHT = 0.45
_BYTES_WEIGHT = 0.1
_OTHER_WEIGHT = 0.01
_ONE_SIDED_FACTOR = 0.5  # a measure that one report leaves out may not have moved
_TRACING_FACTOR = 0.95  # tracing time mostly repeats what the compile time says
_FEW_SAMPLES = 100  # below this, the 99th percentile is the largest sample
_MEANINGS = {
    "TrimIrGraph": (
        "A pending graph passed the size limit (100,000 nodes by default) and was run at an arbitrary line. "
        "A loop probably lacks a step barrier: add torch_xla.sync() or xm.mark_step()."
    ),
    "UncachedCompile": (
        "Graphs that were new, and so were compiled. "
        "After warm-up this should stay still; `hlodiff steps` says why it does not."
    ),
    "LazyTracing": "Includes the compiles that an operation forces, so do not add it to CompileTime.",
    "ExecuteTime": "Execution is asynchronous, so its time may land in the next report.",
    "aten::_local_scalar_dense": "Scalar reads (.item(), `if tensor`). Each runs the pending work.",
}
_FALLBACK_MEANING = "A CPU fallback: XLA cannot lower it, so each call splits the graph and copies data."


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

    @property
    def is_notable(self) -> bool:
        """A trim or a fallback is worth knowing of even when the other side is unknown."""
        alarming = self.name == "TrimIrGraph" or self.name.startswith("aten::")
        return self.moved or (alarming and None in (self.before, self.after))


@dataclass(frozen=True, slots=True)
class ReportDiff:
    rows: tuple[MetricRow, ...]  # most important first
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return {"rows": [asdict(row) for row in self.rows]}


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
    if not row.is_notable:
        return 0
    if row.before is None or row.after is None:
        return _ONE_SIDED_FACTOR * _weight(row)
    change = abs(row.after - row.before)
    if row.unit == "s":
        return change / longest * (_TRACING_FACTOR if row.name == "LazyTracing" else 1)
    return _weight(row) * change / max(abs(row.before), abs(row.after))


def _weight(row: MetricRow) -> float:
    if row.name in _WEIGHTS:
        return _WEIGHTS[row.name]
    if row.name.startswith("aten::"):
        return _FALLBACK_WEIGHT
    return _BYTES_WEIGHT if row.unit == "bytes" else _OTHER_WEIGHT


def _remark(name: str, before: Report, after: Report) -> str:
    was, now = before.measures.get(name, Measure("")), after.measures.get(name, Measure(""))
    parts = []
    if was.printed_name and now.printed_name and was.printed_name != now.printed_name:
        parts.append(f"Renamed: {was.printed_name} before, {now.printed_name} after.")
    if name == "TensorsGraphSize" and was.largest and now.largest:
        parts.append(f"The largest graph went from {was.largest:,.0f} to {now.largest:,.0f} lazy IR nodes.")
    elif name == "CompileTime":
        sides = (("Before", was), ("After", now))
        parts += [_compiles(side, measure) for side, measure in sides if measure.samples]
    elif name in _MEANINGS or name.startswith("aten::"):
        parts.append(_MEANINGS.get(name, _FALLBACK_MEANING))
    return " ".join(parts)


def _compiles(side: str, measure: Measure) -> str:
    samples = measure.samples or 0
    if measure.largest and 1 < samples < _FEW_SAMPLES:
        return f"{side}: {counted(samples, 'compile')}, the slowest {duration(1e9 * measure.largest)}."
    return f"{side}: {counted(samples, 'compile')}."
