"""The time account, summed by source line and by name scope."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple, Protocol

from hlodiff._ir.sources import Phase

_LINE, _LIBRARY_LINE = attrgetter("location"), attrgetter("library_location")


class LocatedRow(Protocol):
    """A time row, with its place in the user's program."""

    @property
    def location(self) -> str | None: ...
    @property
    def library_location(self) -> str | None: ...
    @property
    def scope(self) -> str: ...
    @property
    def phase(self) -> Phase: ...
    @property
    def before_estimated_ns(self) -> float: ...
    @property
    def after_estimated_ns(self) -> float: ...
    @property
    def before_ns(self) -> float | None: ...
    @property
    def after_ns(self) -> float | None: ...


class RowPart(NamedTuple):
    """Of a row whose kernels belong to several passes. A measurement stays whole, with the first."""

    location: str | None
    library_location: str | None
    scope: str
    phase: Phase
    before_estimated_ns: float
    after_estimated_ns: float
    before_ns: float | None = None
    after_ns: float | None = None


class Amount(NamedTuple):
    before_estimated_ns: float
    after_estimated_ns: float
    before_ns: float | None  # measured
    after_ns: float | None
    groups: int


@dataclass(frozen=True, slots=True)
class Subtotal:
    """One line or one scope."""

    label: str | None  # None for what has none
    amount: Amount
    phases: Mapping[Phase, Amount]
    libraries: Mapping[str, Amount]  # the library lines that it calls, the greatest change first


def by_line(rows: Iterable[LocatedRow]) -> tuple[Subtotal, ...]:
    return _subtotals(rows, _LINE)


def by_scope(rows: Iterable[LocatedRow]) -> tuple[Subtotal, ...]:
    return _subtotals(rows, lambda row: row.scope or None)


def _subtotals(rows: Iterable[LocatedRow], label: Callable[[LocatedRow], str | None]) -> tuple[Subtotal, ...]:
    """The greatest change first, and among equal changes the costliest."""
    subtotals = []
    for name, own in _grouped(rows, label).items():
        whole = _amount(own)
        subtotals.append(Subtotal(name, whole, _by_phase(own, whole), _by_library(own)))
    return tuple(sorted(subtotals, key=lambda subtotal: _rank(subtotal.amount)))


def _by_phase(rows: Sequence[LocatedRow], whole: Amount) -> dict[Phase, Amount]:
    phases = dict.fromkeys([row.phase for row in rows], whole)
    if len(phases) == 1:
        return phases
    return {phase: _amount([row for row in rows if row.phase == phase]) for phase in phases}


def _by_library(rows: Sequence[LocatedRow]) -> dict[str, Amount]:
    calling = [row for row in rows if row.library_location]
    if not calling:
        return {}
    amounts = ((line, _amount(some)) for line, some in _grouped(calling, _LIBRARY_LINE).items() if line)
    return dict(sorted(amounts, key=lambda item: _rank(item[1])))


def _grouped(
    rows: Iterable[LocatedRow], key: Callable[[LocatedRow], str | None]
) -> dict[str | None, list[LocatedRow]]:
    found: dict[str | None, list[LocatedRow]] = {}
    for row in rows:
        found.setdefault(key(row), []).append(row)
    return found


def _amount(rows: Sequence[LocatedRow]) -> Amount:
    before = [ns for row in rows if (ns := row.before_ns) is not None]
    after = [ns for row in rows if (ns := row.after_ns) is not None]
    return Amount(
        sum([row.before_estimated_ns for row in rows]),
        sum([row.after_estimated_ns for row in rows]),
        sum(before) if before else None,
        sum(after) if after else None,
        len(rows),
    )


def _rank(amount: Amount) -> tuple[float, ...]:
    measured = amount.after_ns - amount.before_ns if amount.after_ns and amount.before_ns else None
    change = amount.after_estimated_ns - amount.before_estimated_ns if measured is None else measured
    return -round(abs(change)), -(amount.after_ns or amount.after_estimated_ns)
