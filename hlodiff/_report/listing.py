"""Reports on one build: `ls` and `check`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from hlodiff._compare.result import Diff
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, Entry
from hlodiff._report.screen import Screen
from hlodiff._wording import counted, size

_SHOWN = 45


def listing_dict(build: Build) -> dict[str, Any]:
    modules, notes, errors = [], list(build.notes), list(build.unread)
    for entry in build.entries:
        try:
            modules.append(_row(entry))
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
    if not show_all and len(modules) > _SHOWN:
        largest = {id(m) for m in sorted(modules, key=lambda m: -m["instructions"])[:_SHOWN]}
        shown = [m for m in modules if id(m) in largest]
    rows: list[tuple[str, ...]]
    if any(m["hash"] is None for m in modules):
        rows = [
            (
                m["torch_hash"] or m["hash"] or "-",
                f"{m['instructions']:,}",
                str(m["line"]),
                str(m["count"]),
                m["frame"] or "",
            )
            for m in shown
        ]
        screen.table(("graph hash", "instructions", "line", "count", "first run from"), rows, "<>>><")
    else:
        rows = [
            (
                m["hash"][:12],
                m["name"],
                f"{m['instructions']:,}",
                f"{m['kernels']:,}",
                m["stage"] + ", partial" * m["partial"],
                m["source"].replace("\\", "/").rpartition("/")[2],
            )
            for m in shown
        ]
        screen.table(("hash", "module", "instructions", "kernels", "stage", "file"), rows, "<<>><<")
    if len(shown) < len(modules):
        screen.add(f"{counted(len(modules) - len(shown), 'smaller module')} not shown (--all)", "dim")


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
    for side in sides if show_all else sides[:3]:
        totals = side.totals
        peak = f", peak memory {size(totals.peak_memory_bytes)}" if totals.peak_memory_bytes else ""
        screen.add(
            f"{side.name}   {counted(totals.kernels, 'kernel')}, estimated traffic "
            f"{size(totals.estimated_bytes)}{peak}",
            "bold",
        )
    if len(sides) > 3 and not show_all:
        screen.add(f"and {counted(len(sides) - 3, 'more module')} (--all)", "dim")
    for side in [side for side in sides if side.damage][:3]:
        screen.add(f"{side.name} is partial: {'; '.join(side.damage)}.", "yellow")
    screen.add()
    if result.findings:
        write_findings(screen, result.findings, show_all)
    elif not result.unproven:
        screen.add("No rule finds anything costly. Most causes show only in a comparison of two builds.")
