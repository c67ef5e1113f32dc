"""The output of `hlodiff top`."""

from __future__ import annotations

from collections import Counter
from typing import Any

from hlodiff._report.screen import Screen
from hlodiff._report.sheet import Sheet
from hlodiff._timing.events import PS_PER_NS
from hlodiff._timing.top import Row, Top
from hlodiff._wording import clipped, counted, duration, listed

_ROWS = 30
_REMARK_LINES = 12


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
        "notes": list(top.notes),
    }


def _ns(ps: int) -> float:
    """A whole number where it is one."""
    return ps / PS_PER_NS if ps % PS_PER_NS else ps // PS_PER_NS


def _time(ps: int) -> str:
    return duration(ps / PS_PER_NS)


def write_top(screen: Screen, top: Top, show_all: bool) -> None:
    whole = top.total_ps
    if not whole:
        screen.add("No per-op events: nothing was measured.", "bold")
        return
    where = f" on {counted(top.devices, 'device')}" if top.devices else ""
    share = f"{1 - top.unattributed_ps / whole:.1%} attributed"
    found = "" if top.in_hlo is None else f", {top.in_hlo:.1%} found in the given HLO"
    screen.add(f"{_time(whole)} of device time{where}, over all runs; {share}{found}", "bold")
    rows = top.rows if show_all else top.rows[:_ROWS]
    if rows:
        screen.add()
        _table(screen, top, rows)
    if remarks := _remarks(top, rows, show_all):
        Sheet(screen, show_all).paragraphs(["", *remarks], _REMARK_LINES, "dim")


def _remarks(top: Top, rows: tuple[Row, ...], show_all: bool) -> list[str]:
    remarks = []
    if hidden := top.rows[len(rows) :]:
        hidden_ps = sum(row.ps for row in hidden)
        remarks.append(f"{counted(len(hidden), 'more row')} with {_time(hidden_ps)} (--all)")
    if top.unattributed:
        names = [clipped(name, 40) for name, _ in top.unattributed]
        shown = listed(names, len(names)) if show_all else listed(names)
        remarks.append(f"Not attributed: {_time(top.unattributed_ps)} in {shown}")
    if any(row.inferred for row in rows):
        remarks.append("~ known only by the kernel's name")
    if any(row.bytes_per_second for row in rows):
        remarks.append("GB/s is bytes estimated from shapes, over measured time.")
    return remarks


def _table(screen: Screen, top: Top, rows: tuple[Row, ...]) -> None:
    whole = top.total_ps
    programs = Counter(origin.module for origin in {row.origin for row in top.rows})
    columns = {
        ("time", ">"): [_time(row.ps) for row in rows],
        ("share", ">"): [f"{row.ps / whole:.1%}" for row in rows],
        ("events", ">"): [f"{row.count:,}" for row in rows],
        ("GB/s", ">"): [_rate(row.bytes_per_second) for row in rows],
        ("instruction", "<"): [f"~{row.instruction}" if row.inferred else row.instruction for row in rows],
        ("module", "<"): [str(r.origin) if programs[r.origin.module] > 1 else r.origin.module for r in rows],
        ("source", "<"): [(row.location or "").rpartition("/")[2] for row in rows],
    }
    used = {head: cells for head, cells in columns.items() if any(cells)}
    screen.table([title for title, _ in used], list(zip(*used.values())), "".join(side for _, side in used))


def _rate(bytes_per_second: float | None) -> str:
    if not bytes_per_second:
        return ""
    gigabytes = bytes_per_second / 1e9
    return f"{gigabytes:,.0f}" if gigabytes >= 100 else f"{gigabytes:.1f}"
