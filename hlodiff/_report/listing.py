"""The report of `hlodiff ls`."""

from __future__ import annotations

from typing import Any

from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, BuildEntry
from hlodiff._inputs.files import File
from hlodiff._report.document import Column, Document, Row, Section, numbers

_MOST_LISTED = 45  # what a first screen holds below the heading
HASH_DIGITS = 12  # enough to pick a module with --module
_MODULE_COLUMNS = (
    Column("hash", "name"),
    Column("module", "name"),
    *numbers("instructions", "kernels"),
    Column("stage"),
    Column("file", "name"),
)
_GRAPH_COLUMNS = (
    Column("graph hash", "name"),
    *numbers("instructions", "line", "count"),
    Column("first run from"),
)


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


def _row(entry: BuildEntry) -> dict[str, Any]:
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


def listing_report(listing: dict[str, Any]) -> Document:
    modules = listing["modules"]
    graphs = any(module["hash"] is None for module in modules)
    cells, columns = (_graph_cells, _GRAPH_COLUMNS) if graphs else (_module_cells, _MODULE_COLUMNS)
    rows = [Row(cells(module), rank=-module["instructions"]) for module in modules]
    return [Section(rows, columns=columns, noun="smaller module", most=_MOST_LISTED)]


def _graph_cells(row: dict[str, Any]) -> list[str]:
    graph_hash = row["torch_hash"] or row["hash"] or "-"
    return [graph_hash, f"{row['instructions']:,}", str(row["line"]), str(row["count"]), row["frame"] or ""]


def _module_cells(row: dict[str, Any]) -> list[str]:
    stage = f"{row['stage']}, partial" if row["partial"] else row["stage"]
    counts = [f"{row['instructions']:,}", f"{row['kernels']:,}"]
    return [row["hash"][:HASH_DIGITS], row["name"], *counts, stage, File(row["source"]).name]
