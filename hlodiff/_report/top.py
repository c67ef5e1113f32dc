"""The output of `hlodiff top`."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, replace
from typing import Any

from hlodiff._report.document import ALL, Column, Document, Row, Section, Text, numbers
from hlodiff._timing.events import PS_PER_NS
from hlodiff._timing.result import Split
from hlodiff._timing.top import Top
from hlodiff._wording import clipped, counted, duration, listed

# On a first screen, most of which goes to the instructions.
_MOST_ROWS, _MOST_MODULES, _MOST_NAMES = 30, 3, 3
_WHOLE_RATE = 100  # GB/s; from here on, a decimal would claim more than an estimate knows
_LONGEST_NAME = 40  # characters; a mangled C++ name can fill lines


def top_dict(top: Top) -> dict[str, Any]:
    return {
        "rows": [
            {
                "module": row.origin.module or None,
                "program_id": row.origin.program_id or None,
                "instruction": row.instruction,
                "count": row.count,
                "total_ns": _ns(row.ps),
                "inferred": row.inferred,
                "estimated_bytes_per_second": row.bytes_per_second and round(row.bytes_per_second),
                "location": row.location,
            }
            for row in top.rows
        ],
        "unattributed_ns": _ns(top.unattributed_ps) if top.rows or top.unattributed else None,
        "unattributed": [
            {"name": name, "count": t.events, "total_ns": _ns(t.ps)} for name, t in top.unattributed
        ],
        "modules": [
            {
                "module": step.module,
                "runs": step.runs,
                "wall_ns": step.wall_ns,
                "split": step.split and asdict(step.split),
                "straggler": step.straggler and asdict(step.straggler),
            }
            for step in top.steps
        ],
        "notes": list(top.notes),
    }


def _ns(ps: int) -> float:
    """A whole number where it is one."""
    return ps / PS_PER_NS if ps % PS_PER_NS else ps // PS_PER_NS


def _time(ps: int) -> str:
    return duration(ps / PS_PER_NS)


def top_report(top: Top) -> Document:
    whole = top.total_ps
    if not whole and top.steps:
        return [
            Section([Text("No per-op events: only whole runs were measured.", "strong")]),
            *_steps(top, ALL),
        ]
    if not whole:
        return [Section([Text("No per-op events: nothing was measured.", "strong")])]
    where = f" on {counted(top.devices, 'device')}" if top.devices else ""
    share = f"{1 - top.unattributed_ps / whole:.1%} attributed"
    found = "" if top.in_hlo is None else f", {top.in_hlo:.1%} found in the given HLO"
    return [
        Section([Text(f"{_time(whole)} of device time{where}, over all runs; {share}{found}", "strong")]),
        *_steps(top, _MOST_MODULES),
        _table(top),
        replace(_remarks(top, ALL), condensed=_remarks(top, _MOST_NAMES)),
    ]


def _steps(top: Top, most: int) -> list[Section]:
    columns = [
        *numbers("a run", "compute", "exposed comm.", "transfers", "idle", "runs"),
        Column("module", "name"),
    ]
    rows = [
        Row([duration(step.wall_ns), *_parts(step.split), f"{step.runs:,}", step.module])
        for step in top.steps
    ]
    stragglers = [
        Text(f"Straggler in {step.module}: the others wait {duration(late.wait_ns)} a run for {late.device}.")
        for step in top.steps
        if (late := step.straggler)
    ]
    return [
        Section(rows, columns=columns, noun="more module", least=_MOST_MODULES, most=most),
        Section(stragglers, noun="more straggler", most=most, attached=True),
    ]


def _parts(split: Split | None) -> list[str]:
    parts = (
        (split.compute_ns, split.communication_ns, split.transfer_ns, split.idle_ns)
        if split
        else (0, 0, 0, 0)
    )
    return [duration(ns) if ns else "" for ns in parts]


def _remarks(top: Top, most_names: int) -> Section:
    remarks = []
    if top.unattributed:
        names = listed((clipped(name, _LONGEST_NAME) for name, _ in top.unattributed), most_names)
        remarks.append(f"Not attributed: {_time(top.unattributed_ps)} in {names}")
    if any(row.inferred for row in top.rows):
        remarks.append("~ known only by the kernel's name")
    if any(row.bytes_per_second for row in top.rows):
        remarks.append("GB/s is bytes estimated from shapes, over measured time.")
    return Section([Text(remark, "quiet") for remark in remarks], least=len(remarks))


def _table(top: Top) -> Section:
    whole = top.total_ps
    programs = Counter(origin.module for origin in {row.origin for row in top.rows})
    columns = [
        *numbers("time", "share", "events", "GB/s"),
        *(Column(title, "name") for title in ("instruction", "module", "source")),
    ]
    cells = [
        [
            _time(row.ps),
            f"{row.ps / whole:.1%}",
            f"{row.count:,}",
            _rate(row.bytes_per_second),
            f"~{row.instruction}" if row.inferred else row.instruction,
            str(row.origin) if programs[row.origin.module] > 1 else row.origin.module,
            (row.location or "").rpartition("/")[2],
        ]
        for row in top.rows
    ]
    rows = [Row(texts, ns=row.ps / PS_PER_NS) for row, texts in zip(top.rows, cells)]
    return Section(rows, columns=columns, noun="more row", most=_MOST_ROWS)


def _rate(bytes_per_second: float | None) -> str:
    if not bytes_per_second:
        return ""
    gigabytes = bytes_per_second / 1e9
    return f"{gigabytes:,.0f}" if gigabytes >= _WHOLE_RATE else f"{gigabytes:.1f}"
