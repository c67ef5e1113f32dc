"""A module's totals, as the rows that the terminal, Markdown and the page all show."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from hlodiff._compare.result import ModuleDiff
from hlodiff._report import summary
from hlodiff._report.document import Column, Row, Section, numbers
from hlodiff._wording import duration, size

HEADER = ("total", "before", "after")
_QUANTITIES: tuple[tuple[str, str, Callable[[float], str]], ...] = (
    ("estimated time", "estimated_ns", duration),
    ("launches", "launches", "{:,}".format),
    ("estimated traffic", "estimated_bytes", size),
    ("estimated flops", "estimated_flops", "{:.3g}".format),
    ("collective bytes", "collective_bytes", size),
    ("peak memory", "peak_memory_bytes", size),
    ("temporary memory", "temp_memory_bytes", size),
)


def sections(modules: Sequence[ModuleDiff]) -> Iterator[Section]:
    for module in (module for module in modules if module.status == "changed"):
        columns = [Column(HEADER[0]), *numbers(*HEADER[1:])]
        title = f"Totals of {summary.title(module)}"
        yield Section([Row(cells) for cells in rows(module)], title, columns, "", most=0, folded=True)


def rows(module: ModuleDiff) -> list[tuple[str, ...]]:
    """A quantity that is zero or unknown on both sides is left out."""
    if not summary.has_hlo(module):
        return []
    sides = [side.totals if side else None for side in (module.before, module.after)]
    found = []
    for label, name, show in _QUANTITIES:
        values = [getattr(totals, name, None) for totals in sides]
        if any(values):
            found.append((label, *("n/a" if value is None else show(value) for value in values)))
    for kind in sorted({kind for totals in sides if totals for kind in totals.kernels_by_kind}):
        counts = (f"{totals.kernels_by_kind.get(kind, 0):,}" if totals else "n/a" for totals in sides)
        found.append((f"kernels: {kind}", *counts))
    return found
