"""Each step's compile time, from PyTorch/XLA's metrics reports."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File, files_in
from hlodiff._inputs.torch_metrics import Measure, Report, read_reports
from hlodiff._inputs.torch_record import Record
from hlodiff._recompiles.steps.numbering import StepNumbering
from hlodiff._wording import counted, duration, natural_key

_GraphCounts = tuple[float | None, float | None]  # of new and of cached graphs
_STEP_IN_NAME = re.compile(r"(?:step|iter)\D{0,6}(\d{1,9})", re.I)


@dataclass
class CompileTimes:
    seconds: dict[int, float] = field(default_factory=dict)
    trimmed: set[int] = field(default_factory=set)  # steps in which TrimIrGraph rose
    remarks: list[str] = field(default_factory=list)


class _ReportTotals(NamedTuple):
    """What one report says about compiles."""

    name: str  # of its file
    step: int | None
    compiles: int = 0
    seconds: float = 0
    trims: float = 0

    def since(self, earlier: _ReportTotals) -> _ReportTotals:
        return self._replace(
            compiles=self.compiles - earlier.compiles,
            seconds=self.seconds - earlier.seconds,
            trims=self.trims - earlier.trims,
        )


def compile_times(path: str, records: Sequence[Record], numbering: StepNumbering) -> CompileTimes:
    """Reports either add up or are cleared after each step. The dump's count of compiles tells which."""
    compiles = Counter(numbering.steps[r.index] for r in records if r.new)
    so_far = list(accumulate(compiles[step] for step in range(numbering.steps[-1] + 1)))
    all_totals = _read_totals(path, records, numbering)
    all_totals.sort(key=lambda totals: (totals.step is None, totals.step or 0))
    times, unplaced = CompileTimes(), []
    earlier = _ReportTotals("", None)  # the last report that added up
    for totals in all_totals:
        step, own = totals.step, totals
        if step is not None and totals.compiles == so_far[min(step, len(so_far) - 1)]:
            own, earlier = totals.since(earlier), totals
        if step in times.seconds and not own.compiles:
            continue  # from a barrier that had nothing to run
        if step is None or own.compiles != compiles[step] or own.seconds < 0:
            unplaced.append(totals)
            continue
        times.seconds[step] = round(own.seconds, 9)
        if own.trims > 0:
            times.trimmed.add(step)
    if unplaced:
        times.remarks.append(_unplaced_remark(unplaced))
    return times


def _unplaced_remark(all_totals: list[_ReportTotals]) -> str:
    last = all_totals[-1]
    content = "no compile time"
    if last.compiles:
        content = f"{duration(last.seconds * 1e9)} for {counted(last.compiles, 'compile')}"
    remark = f"{last.name} has {content}, which fits no single step of the dump."
    if len(all_totals) > 1:
        remark += f" The same goes for {counted(len(all_totals) - 1, 'more report')}."
    return remark


def _read_totals(path: str, records: Sequence[Record], numbering: StepNumbering) -> list[_ReportTotals]:
    files = files_in(path)[0] if os.path.isdir(path) else [File.at(path)]
    steps_by_counts = _steps_by_counts(records, numbering)
    all_totals = []
    for file in sorted(files, key=lambda f: natural_key(f.name)):
        reports = read_reports(file.text(), file.label)
        for position, report in enumerate(reports):
            if report.step is not None:
                # XLA_METRICS_FILE also numbers the barriers that had nothing to run, which a dump omits.
                counts = report.total("UncachedCompile"), report.total("CachedCompile")
                step: int | None = steps_by_counts.get(counts, report.step)
            elif len(reports) > 1:
                step = position
            else:
                step = _step_in_name(file.name, numbering)
            all_totals.append(_totals_of(file.name, step, report))
    if not all_totals:
        advice = "Save met.metrics_report(), or set XLA_METRICS_FILE."
        raise HloDiffError(f"{path}: holds no metrics report. {advice}")
    return all_totals


def _steps_by_counts(records: Sequence[Record], numbering: StepNumbering) -> dict[_GraphCounts, int]:
    """The step of each barrier, by the number of new and of cached graphs up to it."""
    steps: dict[_GraphCounts, int] = {}
    seen: Counter[bool] = Counter()
    for record in records:
        if record.kind != "dynamo":  # these calls go past the counters
            seen[record.new] += 1
        if record.is_barrier:
            steps[seen[True], seen[False]] = numbering.steps[record.index]
    return steps


def _step_in_name(name: str, numbering: StepNumbering) -> int | None:
    numbers = _STEP_IN_NAME.findall(name) or re.findall(r"\d{1,9}", name)
    return int(numbers[-1]) if numbers else numbering.after_loop


def _totals_of(name: str, step: int | None, report: Report) -> _ReportTotals:
    measure = report.measures.get("CompileTime", Measure(""))
    return _ReportTotals(
        name, step, measure.samples or 0, measure.total or 0, report.total("TrimIrGraph") or 0
    )
