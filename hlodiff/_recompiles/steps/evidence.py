"""What the debug log and the metrics reports add to a dump."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File, files_in
from hlodiff._inputs.torch_log import Log
from hlodiff._inputs.torch_metrics import Measure, Report, read_reports
from hlodiff._inputs.torch_record import Record
from hlodiff._recompiles.steps.numbering import StepNumbering
from hlodiff._wording import counted, duration, listed, natural_key

_Counts = tuple[float | None, float | None]  # of new and of cached graphs
_STEP_IN_NAME = re.compile(r"(?:step|iter)\D{0,6}(\d{1,9})", re.I)


@dataclass
class CompileTimes:
    seconds: dict[int, float] = field(default_factory=dict)
    trimmed: set[int] = field(default_factory=set)  # steps in which TrimIrGraph rose
    remarks: list[str] = field(default_factory=list)


def log_remarks(log: Log, records: Sequence[Record]) -> Iterator[str]:
    hashes = {r.graph_hash: r for r in reversed(records) if r.graph_hash}
    logged = log.compiles + log.executions
    if not logged:
        yield f"{log.source} names no graph hash. Run with PT_XLA_DEBUG=1 (torch_xla 2.2 or later)."
        return
    if not hashes.keys() & logged.keys():
        yield (
            f"No hash in {log.source} is in the dump. Take both from one run: hashes depend on the build, "
            "XLA_FLAGS, XLA_IR_DEBUG and XLA_HLO_DEBUG."
        )
        return
    confirmed = len(hashes.keys() & log.compiles.keys())
    yield f"The log confirms {confirmed:,} of {counted(len(hashes), 'compile')}."
    if foreign := [h[:8] for h in logged if h not in hashes]:
        yield f"The log also names {listed(foreign)}, of another device or run."
    if again := [h[:8] for h, count in log.compiles.items() if count > 1 and h in hashes]:
        yield f"The log has {listed(again)} compiled again: by another thread or run, or after eviction."
    last = records[-1].graph_hash
    if last and log.executions and log.compiles[last] and not log.executions[last]:
        yield f"The log ends before {last[:8]} ran: it was probably still compiling."


class _CompileCounts(NamedTuple):
    """What one report says about compiles."""

    name: str  # of its file
    step: int | None
    compiles: int = 0
    seconds: float = 0
    trims: float = 0

    def since(self, earlier: _CompileCounts) -> _CompileCounts:
        return self._replace(
            compiles=self.compiles - earlier.compiles,
            seconds=self.seconds - earlier.seconds,
            trims=self.trims - earlier.trims,
        )


def compile_times(path: str, records: Sequence[Record], numbering: StepNumbering) -> CompileTimes:
    """Reports either add up or are cleared after each step. The dump's count of compiles tells which."""
    compiles = Counter(numbering.steps[r.index] for r in records if r.new)
    so_far = list(accumulate(compiles[step] for step in range(numbering.steps[-1] + 1)))
    readings = _readings(path, records, numbering)
    readings.sort(key=lambda reading: (reading.step is None, reading.step or 0))
    times, unplaced = CompileTimes(), []
    earlier = _CompileCounts("", None)  # the last report that added up
    for reading in readings:
        step, own = reading.step, reading
        if step is not None and reading.compiles == so_far[min(step, len(so_far) - 1)]:
            own, earlier = reading.since(earlier), reading
        if step in times.seconds and not own.compiles:
            continue  # from a barrier that had nothing to run
        if step is None or own.compiles != compiles[step] or own.seconds < 0:
            unplaced.append(reading)
            continue
        times.seconds[step] = round(own.seconds, 9)
        if own.trims > 0:
            times.trimmed.add(step)
    if unplaced:
        times.remarks.append(_unplaced_remark(unplaced))
    return times


def _unplaced_remark(readings: list[_CompileCounts]) -> str:
    last = readings[-1]
    content = "no compile time"
    if last.compiles:
        content = f"{duration(last.seconds * 1e9)} for {counted(last.compiles, 'compile')}"
    remark = f"{last.name} has {content}, which fits no single step of the dump."
    if len(readings) > 1:
        remark += f" The same goes for {counted(len(readings) - 1, 'more report')}."
    return remark


def _readings(path: str, records: Sequence[Record], numbering: StepNumbering) -> list[_CompileCounts]:
    files = files_in(path)[0] if os.path.isdir(path) else [File.at(path)]
    steps_by_counts = _steps_by_counts(records, numbering)
    readings = []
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
            readings.append(_reading(file.name, step, report))
    if not readings:
        advice = "Save met.metrics_report(), or set XLA_METRICS_FILE."
        raise HloDiffError(f"{path}: holds no metrics report. {advice}")
    return readings


def _steps_by_counts(records: Sequence[Record], numbering: StepNumbering) -> dict[_Counts, int]:
    """The step of each barrier, by the number of new and of cached graphs up to it."""
    steps: dict[_Counts, int] = {}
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


def _reading(name: str, step: int | None, report: Report) -> _CompileCounts:
    measure = report.measures.get("CompileTime", Measure(""))
    return _CompileCounts(
        name, step, measure.samples or 0, measure.total or 0, report.total("TrimIrGraph") or 0
    )
