"""What the debug log and the metrics reports add to a dump."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from hlodiff._errors import HloDiffError
from hlodiff._hunt.steps.layout import Layout
from hlodiff._inputs.files import File, files_in
from hlodiff._inputs.torch_dump import Record
from hlodiff._inputs.torch_log import Log
from hlodiff._inputs.torch_metrics import Report, read_reports
from hlodiff._wording import counted, duration, listed, natural_key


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


def compile_times(path: str, records: Sequence[Record], layout: Layout) -> CompileTimes:
    """Reports either add up or are cleared after each step. The dump's count of compiles tells which."""
    reports = _reports(path, layout)
    compiles = Counter(layout.steps[r.index] for r in records if r.new)
    times, unplaced = CompileTimes(), []
    earlier = (0, 0.0, 0.0)  # compiles, seconds and trims of the last report that added up
    for step, name, report in sorted(reports, key=lambda item: (item[0] is None, item[0] or 0)):
        measure = report.measures.get("CompileTime")
        count, seconds = (measure.samples or 0, measure.total or 0.0) if measure else (0, 0.0)
        trims = report.total("TrimIrGraph") or 0
        if step is not None and count == sum(n for s, n in compiles.items() if s <= step):
            now = (count, seconds, trims)
            count, seconds, trims, earlier = count - earlier[0], seconds - earlier[1], trims - earlier[2], now
        if step is None or count != compiles[step] or seconds < 0:
            unplaced.append(_summary(name, report))
            continue
        times.seconds[step] = round(seconds, 9)
        if trims > 0:
            times.trimmed.add(step)
    if unplaced:
        more = f" The same goes for {counted(len(unplaced) - 1, 'more report')}." if unplaced[1:] else ""
        times.remarks.append(f"{unplaced[-1]}, which cannot be laid on one step.{more}")
    return times


def _summary(name: str, report: Report) -> str:
    measure = report.measures.get("CompileTime")
    if measure is None:
        return f"{name} has no compile time"
    return f"{name} has {duration((measure.total or 0) * 1e9)} for {counted(measure.samples or 0, 'compile')}"


def _reports(path: str, layout: Layout) -> list[tuple[int | None, str, Report]]:
    files = files_in(path)[0] if os.path.isdir(path) else [File.at(path)]
    found: list[tuple[int | None, str, Report]] = []
    for file in sorted(files, key=lambda f: natural_key(f.name)):
        reports = read_reports(file.text(), file.label)
        numbers = re.findall(r"\d{1,9}", file.name)
        for position, report in enumerate(reports):
            step = report.step
            if step is None and len(reports) > 1:
                step = position
            elif step is None:
                step = int(numbers[-1]) if numbers else layout.after_loop
            found.append((step, file.name, report))
    if not found:
        raise HloDiffError(
            f"{path}: holds no metrics report. Save met.metrics_report(), or set XLA_METRICS_FILE."
        )
    return found
