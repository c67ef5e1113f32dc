"""Reads the CSV reports of `nsys stats`."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File
from hlodiff._timing.events import GRAPH, NOWHERE, Event, Label, Profile, Total, add_total, in_order
from hlodiff._timing.nvtx import range_label

_PS = {
    "ns": 1e3,
    "nsec": 1e3,
    "us": 1e6,
    "μs": 1e6,
    "µs": 1e6,
    "usec": 1e6,
    "ms": 1e9,
    "msec": 1e9,
    "s": 1e12,
    "sec": 1e12,
}
# Each report by the columns that only it has; the most telling first.
_REPORTS = {
    "cuda_gpu_trace": {"Start", "Duration", "Name", "CorrId"},
    "nvtx_kern_sum": {"NVTX Range", "Kern Inst", "Total Time", "Kernel Name"},
    "cuda_gpu_kern_sum": {"Total Time", "Instances", "Name"},
    "cuda_gpu_sum": {"Total Time", "Instances", "Operation"},
    "nvtx_gpu_proj_sum": {"Range", "Total Proj Time", "Range Instances"},
}
# A report has no nesting levels, so ranges that hold other ranges are known only by their names.
_ENCLOSING = re.compile(r"(while|call|cond|conditional)([._]\d+)*(\.clone.*)?$")


@dataclass
class _Table:
    source: str
    report: str
    columns: dict[str, tuple[int, str]]  # position and unit
    rows: list[tuple[int, list[str]]] = field(default_factory=list)

    def read(self, *columns: str) -> Iterator[tuple[int, int, list[str]]]:
        """Two numbers and some text from each row; times in picoseconds."""
        for line, row in self.rows:
            try:
                first, second = (self._number(row, column) for column in columns[:2])
                yield (
                    first,
                    second,
                    [row[self.columns[c][0]] if c in self.columns else "" for c in columns[2:]],
                )
            except (IndexError, ValueError, OverflowError):
                problem = f"this row is cut off, or lacks numbers for {columns[0]} and {columns[1]}"
                raise HloDiffError(
                    f"{self.source}:{line}: {problem}. Export it again with --format csv."
                ) from None

    def _number(self, row: list[str], column: str) -> int:
        position, unit = self.columns[column]
        text, scale = row[position].replace(",", ""), _PS.get(unit, 1e3 if "Inst" not in column else 1)
        value = int(text) * int(scale) if text.isdecimal() else round(float(text) * scale)
        if not 0 <= value < 1e30:
            raise ValueError
        return value


def _header(source: str, row: list[str]) -> _Table | None:
    parts = (re.fullmatch(r"(.*?)(?: ?\((.*)\))?", cell.strip(), re.DOTALL) for cell in row)
    columns = {part[1]: (number, part[2] or "") for number, part in enumerate(parts) if part}
    report = next((name for name, needed in _REPORTS.items() if needed <= columns.keys()), None)
    if report == "cuda_gpu_trace" and "Tid" in columns:  # cuda_api_trace: the host's calls
        return None
    return _Table(source, report, columns) if report else None


def _tables(file: File) -> list[_Table]:
    """`nsys stats` prints progress lines and may print several reports, one after the other."""
    tables: list[_Table] = []
    table = None
    for number, line in enumerate(file.text().split("\n"), 1):
        if line.startswith(("Generating ", "Processing ", "NOTICE", "SKIPPED", " **")):
            table = None
        elif line.strip():
            try:
                row = next(csv.reader([line]))
            except csv.Error as error:
                raise HloDiffError(
                    f"{file.label}:{number}: {error}. Export it again with --format csv."
                ) from None
            if "Time" in line or "Duration" in line:
                header = _header(file.label, row)
                if header or row[0] in ("Time (%)", "Start (ns)"):
                    table = header
                    tables += [header] if header else []
                    continue
            if table:
                table.rows.append((number, row))
    return tables


def read(*files: File) -> Profile:
    """Several reports describe the same time, so only the most telling one is used."""
    tables = [table for file in files for table in _tables(file)]
    if not tables:
        advice = "Export one with `nsys stats --report cuda_gpu_trace --format csv`."
        raise HloDiffError(f"{files[0].label}: this holds no Nsight Systems report of GPU time. {advice}")
    table = min(tables, key=lambda t: (not t.rows, list(_REPORTS).index(t.report)))
    notes = (
        [f"Of {len(tables)} Nsight reports, {table.report} in {table.source} is used."] if tables[1:] else []
    )
    if table.report == "cuda_gpu_trace":
        return Profile(table.source, _timeline(table), notes=tuple(notes))
    summary: dict[Label, Total] = {}
    if table.report == "nvtx_kern_sum":
        summary = _kernels_in_ranges(table)
        notes.append(
            f"{table.source} lists a kernel under every range around it. Each is counted once, under XLA's "
            "ranges or else under its largest, so totals may be too low."
        )
    elif table.report == "nvtx_gpu_proj_sum":
        ranges = _ranges(
            (name, count, ps)
            for count, ps, (name,) in table.read("Range Instances", "Total Proj Time", "Range")
        )
        summary = _once({name: total for name, total in ranges.items() if range_label(name)}, "")
        notes.append(f"{table.source} has projected times, which include the gaps between kernels.")
    else:
        for count, ps, names in table.read("Instances", "Total Time", "Name", "Operation"):
            add_total(summary, Label(NOWHERE, "", "".join(names) or "[unnamed]"), count, ps)
    return Profile(table.source, summary=summary, notes=tuple(notes))


def _timeline(table: _Table) -> dict[str, list[Event]]:
    devices: dict[str, list[Event]] = {}
    labels: dict[str, Label] = {}
    for start, ps, (name, device) in table.read("Start", "Duration", "Name", "Device"):
        label = labels.get(name) or labels.setdefault(name, Label(NOWHERE, "", name or "[unnamed]"))
        devices.setdefault(device or "GPU", []).append((start, ps, label, None))
    return {device: in_order(events) for device, events in devices.items()}


def _ranges(rows: Iterator[tuple[str, int, int]]) -> dict[str, Total]:
    """A range has one row for each thread that opened it."""
    ranges: dict[str, Total] = {}
    for name, count, ps in rows:
        ranges[name] = _sum([ranges.get(name, Total(0, 0)), Total(count, ps)])
    return ranges


def _kernels_in_ranges(table: _Table) -> dict[Label, Total]:
    rows: dict[str, list[tuple[str, int, int]]] = {}
    for count, ps, (kernel, name) in table.read("Kern Inst", "Total Time", "Kernel Name", "NVTX Range"):
        rows.setdefault(kernel or "[unnamed]", []).append((name, count, ps))
    return {label: total for k, own in rows.items() for label, total in _once(_ranges(iter(own)), k).items()}


def _once(ranges: dict[str, Total], kernel: str) -> dict[Label, Total]:
    """Splits the time of one kernel among the innermost ranges, given its time under all of them."""
    outside = ranges.pop("", Total(0, 0))
    labelled = [(label, total) for name, total in ranges.items() if (label := range_label(name))]
    modules = [(label, total) for label, total in labelled if not label.op]
    origin = modules[0][0].origin if len({label.origin for label, _ in modules}) == 1 else NOWHERE
    leaves = [(label, total) for label, total in labelled if label.exact and not _ENCLOSING.match(label.op)]
    graphs = [(label, total) for label, total in labelled if label.op.startswith(GRAPH)]
    # While a graph is being recorded, the ranges of its instructions lie inside its own.
    inner = leaves or graphs or modules
    found: dict[Label, Total] = {}
    for label, total in inner:
        add_total(found, Label(label.origin if label.origin.module else origin, label.op, kernel), *total)
    counted = _sum(list(found.values()))
    sums = [_sum([total for _, total in rows]) for rows in (modules, graphs)]
    whole = max(counted, *sums, *([] if labelled else ranges.values()), key=lambda total: total.ps)
    if whole.ps > counted.ps:
        rest = Label(origin, GRAPH if graphs else "", kernel or "[between instructions]")
        add_total(found, rest, max(whole.events - counted.events, 1), whole.ps - counted.ps)
    if outside.events:
        add_total(found, Label(NOWHERE, "", kernel), *outside)
    return found


def _sum(totals: list[Total]) -> Total:
    return Total(sum(total.events for total in totals), sum(total.ps for total in totals))
