"""Reads the reports of `nsys stats` as device time."""

from __future__ import annotations

import re
from collections.abc import Iterable

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File
from hlodiff._timing.events import GRAPH, NOWHERE, Event, Label, Profile, Total, add_total
from hlodiff._timing.readers.devices import in_order
from hlodiff._timing.readers.nsys_tables import REPORTS, Table, tables_in
from hlodiff._timing.readers.nvtx import range_label

# A report has no nesting levels, so ranges that hold other ranges are known only by their names.
_ENCLOSING = re.compile(r"(while|call|cond|conditional)([._]\d+)*(\.clone.*)?$")


def read(*files: File) -> Profile:
    """Several reports describe the same time, so only the most telling one is used."""
    tables = [table for file in files for table in tables_in(file)]
    if not tables:
        advice = "Export one with `nsys stats --report cuda_gpu_trace --format csv`."
        raise HloDiffError(f"{files[0].label}: this holds no Nsight Systems report of GPU time. {advice}")
    table = min(tables, key=lambda t: (not t.rows, list(REPORTS).index(t.report)))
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


def _timeline(table: Table) -> dict[str, list[Event]]:
    devices: dict[str, list[Event]] = {}
    labels: dict[str, Label] = {}
    for start, ps, (name, device) in table.read("Start", "Duration", "Name", "Device"):
        label = labels.get(name) or labels.setdefault(name, Label(NOWHERE, "", name or "[unnamed]"))
        devices.setdefault(device or "GPU", []).append((start, ps, label, None))
    return {device: in_order(events) for device, events in devices.items()}


def _ranges(rows: Iterable[tuple[str, int, int]]) -> dict[str, Total]:
    """A range has one row for each thread that opened it."""
    ranges: dict[str, Total] = {}
    for name, count, ps in rows:
        add_total(ranges, name, count, ps)
    return ranges


def _kernels_in_ranges(table: Table) -> dict[Label, Total]:
    rows: dict[str, list[tuple[str, int, int]]] = {}
    for count, ps, (kernel, name) in table.read("Kern Inst", "Total Time", "Kernel Name", "NVTX Range"):
        rows.setdefault(kernel or "[unnamed]", []).append((name, count, ps))
    return {label: total for k, own in rows.items() for label, total in _once(_ranges(own), k).items()}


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
