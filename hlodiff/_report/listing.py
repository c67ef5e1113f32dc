"""Reports on one build: `ls` and `check`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from hlodiff._compare.result import Diff
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, Entry
from hlodiff._inputs.files import File
from hlodiff._report.screen import Screen
from hlodiff._wording import counted, size

_MOST_LISTED = 45
_MOST_CHECKED = 3
_HASH_DIGITS = 12
_MODULE_COLUMNS = ("hash", "module", "instructions", "kernels", "stage", "file")
_GRAPH_COLUMNS = ("graph hash", "instructions", "line", "count", "first run from")


def listing_dict(build: Build) -> dict[str, Any]:
    modules, notes, errors = [], list(build.notes), list(build.unread)
    for entry in build.entries:
        try:
            modules.append(_row(entry))
            if entry.instructions is None:
                notes += entry.reading_notes
        except HloDiffError as error:
            errors.append(str(error))
    return {"modules": modules, "notes": notes, "errors": errors}


def _row(entry: Entry) -> dict[str, Any]:
    # The index of a PyTorch/XLA dump already tells enough, and parsing its graphs can take long.
    module = None if entry.instructions is not None else entry.module
    return {
        "name": module.name if module else entry.name,
        "hash": module and module.hash,
        "torch_hash": entry.torch_hash,
        "stage": entry.apparent_stage,
        "instructions": module.size if module else entry.instructions,
        "kernels": module and len(entry.program.kernels),
        "partial": module and module.partial,
        "source": entry.source,
        "line": entry.line,
        "count": entry.count,
        "frame": entry.frame,
    }


def write_listing(screen: Screen, listing: dict[str, Any], show_all: bool) -> None:
    modules = listing["modules"]
    shown = modules
    if not show_all and len(modules) > _MOST_LISTED:
        largest = {id(m) for m in sorted(modules, key=lambda m: -m["instructions"])[:_MOST_LISTED]}
        shown = [m for m in modules if id(m) in largest]
    if any(m["hash"] is None for m in modules):
        screen.table(_GRAPH_COLUMNS, [_graph_cells(m) for m in shown], "<>>><")
    else:
        screen.table(_MODULE_COLUMNS, [_module_cells(m) for m in shown], "<<>><<")
    if len(shown) < len(modules):
        screen.add(f"{counted(len(modules) - len(shown), 'smaller module')} not shown (--all)", "dim")


def _graph_cells(row: dict[str, Any]) -> list[str]:
    graph_hash = row["torch_hash"] or row["hash"] or "-"
    return [graph_hash, f"{row['instructions']:,}", str(row["line"]), str(row["count"]), row["frame"] or ""]


def _module_cells(row: dict[str, Any]) -> list[str]:
    stage = f"{row['stage']}, partial" if row["partial"] else row["stage"]
    counts = [f"{row['instructions']:,}", f"{row['kernels']:,}"]
    return [row["hash"][:_HASH_DIGITS], row["name"], *counts, stage, File(row["source"]).name]


def check_dict(result: Diff) -> dict[str, Any]:
    modules = [
        {
            "name": m.name,
            "hash": m.after.hash,
            "partial": m.partial,
            "totals": asdict(m.after.totals),
            "findings": [finding.to_dict() for finding in m.findings],
        }
        for m in result.modules
        if m.after
    ]
    findings = [finding.to_dict() for finding in result.findings]
    return {
        "modules": modules,
        "findings": findings,
        "notes": list(result.notes),
        "errors": list(result.errors),
    }


def write_check(screen: Screen, result: Diff, show_all: bool) -> None:
    from hlodiff._report.terminal import write_findings

    sides = [m.after for m in result.modules if m.after]
    for side in sides if show_all else sides[:_MOST_CHECKED]:
        totals = side.totals
        peak = f", peak memory {size(totals.peak_memory_bytes)}" if totals.peak_memory_bytes else ""
        figures = f"{counted(totals.kernels, 'kernel')}, estimated traffic {size(totals.estimated_bytes)}"
        screen.add(f"{side.name}   {figures}{peak}", "bold")
    if len(sides) > _MOST_CHECKED and not show_all:
        screen.add(f"and {counted(len(sides) - _MOST_CHECKED, 'more module')} (--all)", "dim")
    for side in [side for side in sides if side.damage][:_MOST_CHECKED]:
        screen.add(f"{side.name} is partial: {'; '.join(side.damage)}.", "yellow")
    screen.add()
    if result.findings:
        write_findings(screen, result.findings, show_all)
    elif not result.unproven:
        screen.add("No rule finds anything costly. Most causes show only in a comparison of two builds.")
