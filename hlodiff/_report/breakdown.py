"""The cost of each source line or name scope, as a table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import get_args

from hlodiff._compare.result import Diff
from hlodiff._compare.sums import total_amount
from hlodiff._ir.sources import Phase
from hlodiff._ledger.sums import Amount, Subtotal
from hlodiff._report.document import Column, Row, Section, numbers
from hlodiff._report.quotes import Quotes
from hlodiff._wording import duration, percent

BREAKDOWN_ROWS = 30  # with --by, where the table gets most of a first screen
_CROWDED = 8  # groups; a source line with so many is split by the library lines that it calls
_LIBRARY_LINES = 3  # under one source line; further ones give way to other source lines


def is_measured(diff: Diff) -> bool:
    """Whether lines and scopes go by the traces. A trace of whole runs has no time for either."""
    timings = [module.timing for module in diff.modules if module.timing and module.role == "main"]
    by_kernel = bool(timings) and not any(timing.from_spans for timing in timings)
    return by_kernel and all(verdict.measured for verdict in diff.verdicts)


def both_sides(amount: Amount, measured: bool) -> tuple[float, float]:
    if measured:
        return amount.before_ns or 0, amount.after_ns or 0
    return amount.before_estimated_ns, amount.after_estimated_ns


def breakdown(diff: Diff, by: str, quotes: Quotes, most: int, two_builds: bool = True) -> Section:
    """`by` is `line` or `scope`. For one build the cells are times, and for two they are changes."""
    measured = is_measured(diff)
    subtotals = [
        s for s in (diff.lines if by == "line" else diff.scopes) if any(both_sides(s.amount, measured))
    ]
    phases = _phases(subtotals)
    whole = both_sides(total_amount(subtotals), measured)[1]

    def cells(amount: Amount) -> list[str]:
        before, after = both_sides(amount, measured)
        if two_builds:
            return [_change(after - before), duration(before), duration(after)]
        return [duration(after), percent(after / whole) if whole else ""]

    def in_phase(amount: Amount | None) -> str:
        before, after = both_sides(amount, measured) if amount else (0, 0)
        return _change(after - before) if two_builds else duration(after) if after else ""

    def rows(subtotal: Subtotal) -> Iterator[Row]:
        split = [in_phase(subtotal.phases.get(phase)) for phase in phases]
        text = quotes.line(subtotal.label) if by == "line" else ""
        yield Row([*cells(subtotal.amount), *split, subtotal.label or f"(no {by})", text])
        crowded = by == "line" and subtotal.amount.groups >= _CROWDED
        for number, (line, amount) in enumerate(subtotal.libraries.items() if crowded else ()):
            row = [*cells(amount), *[""] * len(phases), f"  in {line}", ""]
            yield Row(row, tone="quiet", rank=number >= _LIBRARY_LINES, noun="library line")

    columns = [
        *(numbers("change", "before", "after") if two_builds else numbers("time", "share")),
        *(Column(phase, "number", optional=1) for phase in phases),
        Column(by, "place"),
        Column("source", "name", optional=2),
    ]
    how = "Measured" if measured else "Estimated"
    title = f"{how} time by {by}, the {'greatest change' if two_builds else 'costliest'} first"
    blocks = [row for subtotal in subtotals for row in rows(subtotal)]
    return Section(blocks, title, columns, f"more {by}", least=most // 2, most=most)


def _phases(subtotals: Sequence[Subtotal]) -> list[Phase]:
    """Empty for a program without gradients."""
    found = {phase for subtotal in subtotals for phase in subtotal.phases}
    return [phase for phase in get_args(Phase) if phase in found] if len(found) > 1 else []


def _change(ns: float) -> str:
    return duration(ns, signed=True) if round(ns) else ""
