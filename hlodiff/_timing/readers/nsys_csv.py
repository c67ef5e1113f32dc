"""Reads the reports of `nsys stats` as device time."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File
from hlodiff._timing.events import (
    AUTOTUNING,
    GRAPH,
    NOWHERE,
    UNNAMED,
    Event,
    Label,
    Profile,
    Total,
    add_total,
)
from hlodiff._timing.readers.nsys_tables import REPORTS, NsysTable, tables_in
from hlodiff._timing.readers.nvtx import range_label
from hlodiff._wording import listed

# A report has no nesting levels, so ranges that hold other ranges are known only by their names.
_ENCLOSING = re.compile(r"(while|call|cond|conditional)([._]\d+)*(\.clone.*)?$")


class _Launch(NamedTuple):
    call: int  # the correlation id, which counts the host's calls
    stream: str
    event: Event


def read(*files: File) -> Profile:
    """Different reports describe the same time, so each host's file gives only its best one."""
    tables = [table for file in files for table in tables_in(file)]
    if not tables:
        advice = "Export one with `nsys stats --report cuda_gpu_trace --format csv`."
        raise HloDiffError(f"{files[0].label}: this holds no Nsight Systems report of GPU time. {advice}")
    best = min(tables, key=lambda table: (not table.rows, list(REPORTS).index(table.report)))
    hosts = {best.source: best}
    for table in tables:
        if table.report == best.report and table.rows:
            hosts.setdefault(table.source, table)
    notes = []
    if len(tables) > len(hosts):
        notes.append(f"Of {len(tables)} Nsight reports, {best.report} in {listed(hosts)} is used.")
    if len(hosts) > 1:
        notes.append(f"{listed(hosts)} are read as the hosts of one profile.")
    profile = Profile.of_hosts([_profile(table) for table in hosts.values()])
    return replace(profile, notes=(*notes, *profile.notes))


def _profile(table: NsysTable) -> Profile:
    if table.report == "cuda_gpu_trace":
        timeline = _timeline(table)
        chip = re.sub(r" ?\(\d+\)$|^GPU.*", "", next(iter(timeline), ""))  # from `NVIDIA H100 (0)`
        return Profile(table.source, timeline, chip=chip)
    if table.report == "nvtx_kern_sum":
        note = (
            f"{table.source} lists a kernel under every range around it. "
            "Each is counted once, under XLA's ranges or else under its largest, so totals may be too low."
        )
        return Profile(table.source, summary=_kernels_in_ranges(table), notes=(note,))
    if table.report == "nvtx_gpu_proj_sum":
        note = f"{table.source} has projected times, which include the gaps between kernels."
        return Profile(table.source, summary=_projected_ranges(table), notes=(note,))
    return Profile(table.source, summary=_kernels(table))


def _timeline(table: NsysTable) -> dict[str, list[Event]]:
    devices: dict[str, list[_Launch]] = {}
    labels: dict[str, Label] = {}
    rows = table.read("Start", "Duration", "Name", "Device", "CorrId", "Strm")
    for start, ps, (name, device, call, stream) in rows:
        if name not in labels:
            labels[name] = Label(NOWHERE, "", name or UNNAMED)
        launch = _Launch(int(call) if call.isdecimal() else -1, stream, (start, ps, labels[name], None))
        devices.setdefault(device or "GPU", []).append(launch)
    return {device: _in_launch_order(launches) for device, launches in devices.items()}


def _in_launch_order(launches: list[_Launch]) -> list[Event]:
    """A collective on a stream of its own may start long after later kernels; the calls keep the order."""
    launches.sort(key=lambda launch: launch.event[0])
    latest: dict[str, int] = {}
    for call, stream, _ in launches:
        if call < latest.get(stream, 0):  # a stream runs in order, so these are not the numbers of calls
            return [launch.event for launch in launches]
        if stream:
            latest[stream] = call
    if latest or len({launch.call for launch in launches}) == len(launches):
        launches.sort(key=lambda launch: launch.call)
    return [launch.event for launch in launches]


def _kernels(table: NsysTable) -> dict[Label, Total]:
    summary: dict[Label, Total] = {}
    for count, ps, (name, operation) in table.read("Instances", "Total Time", "Name", "Operation"):
        add_total(summary, Label(NOWHERE, "", name or operation or UNNAMED), count, ps)
    return summary


def _projected_ranges(table: NsysTable) -> dict[Label, Total]:
    ranges: dict[str, Total] = {}
    for count, ps, (name,) in table.read("Range Instances", "Total Proj Time", "Range"):
        if _program_label(name):
            add_total(ranges, name, count, ps)
    return _innermost(ranges, kernel="")


def _kernels_in_ranges(table: NsysTable) -> dict[Label, Total]:
    # A range has one row for each kernel and each thread that opened it.
    kernels: dict[str, dict[str, Total]] = {}
    for count, ps, (kernel, name) in table.read("Kern Inst", "Total Time", "Kernel Name", "NVTX Range"):
        add_total(kernels.setdefault(kernel or UNNAMED, {}), name, count, ps)
    summary: dict[Label, Total] = {}
    for kernel, ranges in kernels.items():
        outside = ranges.pop("", None)
        summary.update(_innermost(ranges, kernel))
        if outside and outside.events:
            add_total(summary, Label(NOWHERE, "", kernel), *outside)
    return summary


def _program_label(name: str) -> Label | None:
    # A report has no nesting, and the modules that the autotuner runs have ranges of their own.
    label = range_label(name)
    return None if label is None or label.origin == AUTOTUNING else label


def _innermost(ranges: dict[str, Total], kernel: str) -> dict[Label, Total]:
    """Splits the time of one kernel among the innermost ranges, given its time under all of them."""
    labelled = [(label, total) for name, total in ranges.items() if (label := _program_label(name))]
    modules = [(label, total) for label, total in labelled if not label.op]
    graphs = [(label, total) for label, total in labelled if label.op.startswith(GRAPH)]
    instructions = [
        (label, total) for label, total in labelled if label.exact and not _ENCLOSING.match(label.op)
    ]
    origins = {label.origin for label, _ in modules}
    origin = origins.pop() if len(origins) == 1 else NOWHERE
    found: dict[Label, Total] = {}
    # While a graph is being recorded, the ranges of its instructions lie inside its own.
    for label, total in instructions or graphs or modules:
        add_total(found, Label(label.origin if label.origin.module else origin, label.op, kernel), *total)
    counted = Total.of(found.values())
    if labelled:
        outer = [Total.of([total for _, total in level]) for level in (modules, graphs)]
    else:
        outer = list(ranges.values())
    whole = max(outer, key=lambda total: total.ps, default=counted)
    if whole.ps > counted.ps:
        rest = Label(origin, GRAPH if graphs else "", kernel or "[between instructions]")
        add_total(found, rest, max(whole.events - counted.events, 1), whole.ps - counted.ps)
    return found
