"""The reports of `hlodiff history`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from hlodiff._report import summary
from hlodiff._report.document import Card, Column, Document, Row, Section, Source, Text, Tone, numbers
from hlodiff._series.history import BuildSummary, FindingLifetime, History
from hlodiff._wording import duration, size

_LONG_SERIES = 12  # beyond this many builds, repeats share a row
_CHARTS = ("Estimated time", "Kernels", "Estimated traffic", "Peak memory")
# The table and the findings each get about half of a first screen.
_MOST_ROWS = 20
_LEAST_FINDINGS, _MOST_FINDINGS = 3, 7


@dataclass(frozen=True)
class _BuildRow:
    """One build, or several in a row that are alike."""

    first: int
    last: int
    name: str  # of the first
    build: BuildSummary

    @property
    def numbers(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"

    @property
    def state(self) -> str:
        if self.build.partial:
            return "partial" if self.build.modules else "unread"
        if self.build.same_as is not None:
            return f"same as {self.build.same_as}"
        return "new" if self.first else "first"


class _LifetimeLane(NamedTuple):
    card: Card
    marks: list[str]  # one for each row


class _FigureBar(NamedTuple):
    label: str
    share: float  # of the tallest bar


def history_dict(history: History) -> dict[str, Any]:
    findings = [
        {**lifetime.finding.to_dict(), "appeared": lifetime.appeared, "resolved": lifetime.resolved}
        for lifetime in history.lifetimes
    ]
    return {
        "builds": [asdict(build) for build in history.builds],
        "findings": findings,
        "notes": list(history.notes),
        "errors": list(history.errors),
    }


def history_report(history: History) -> Document:
    """The warnings come first, and a first screen shows no other findings."""
    warnings = [lifetime for lifetime in history.lifetimes if lifetime.finding.severity == "warning"]
    leading = warnings[:_MOST_FINDINGS]
    which = "whole " if any(build.partial for build in history.builds) else ""
    all_clear = Text(f"No warning in any {which}build. Equal HLO does not mean equal speed.")
    cards = [_card(history, lifetime) for lifetime in history.lifetimes]
    return [
        replace(_builds(history, leading, merge=False), condensed=_builds(history, leading, merge=True)),
        Section([] if warnings else [all_clear]),
        Section(cards, least=_LEAST_FINDINGS, most=len(leading)),
    ]


def _card(history: History, lifetime: FindingLifetime) -> Card:
    finding = lifetime.finding
    body: list[Text | Source] = [*map(Source, finding.locations[:1]), Text(finding.message)]
    # One rule can find several things in a module, and their kernels tell them apart.
    kernels = summary.kernels(finding, 1)
    where = f"{finding.module}, {kernels}" if kernels else finding.module
    subject = f"{where}: {_span(history, lifetime)}"
    tone: Tone = "hint" if lifetime.resolved is None else "good"
    return Card(finding.severity, finding.rule, subject, tone=tone, body=body, noun=finding.severity)


def _builds(history: History, lifetimes: Sequence[FindingLifetime], merge: bool) -> Section:
    """Where not all fit, the first, the last and those in which a finding appears or goes are kept."""
    builds = _rows(history, merge)
    turns = {0, builds[-1].first, *_turning_points(lifetimes)}
    rows = [
        Row(
            [row.numbers, row.name, row.state, *(label for label, _ in _figures(row))],
            rank=row.first not in turns,
            count=row.last - row.first + 1,
        )
        for row in builds
    ]
    columns = [
        Column("#", "number"),
        Column("build", "name"),
        Column("HLO"),
        *numbers("time (est.)", "kernels", "traffic (est.)", "peak memory"),
    ]
    return Section(rows, columns=columns, noun="build", most=_MOST_ROWS)


def _turning_points(lifetimes: Sequence[FindingLifetime]) -> set[int]:
    return {n for lifetime in lifetimes for n in (lifetime.appeared, lifetime.resolved) if n is not None}


def _rows(history: History, merge: bool) -> list[_BuildRow]:
    merge = merge and len(history.builds) > _LONG_SERIES
    names = _short_names([build.source for build in history.builds])
    turns = _turning_points(history.lifetimes)
    rows: list[_BuildRow] = []
    for number, build in enumerate(history.builds):
        if merge and rows and number not in turns and _repeats(rows[-1], build):
            rows[-1] = replace(rows[-1], last=number)
        else:
            rows.append(_BuildRow(number, number, names[number], build))
    return rows


def _repeats(row: _BuildRow, build: BuildSummary) -> bool:
    same_hlo = build.same_as is not None and build.same_as in (row.first, row.build.same_as)
    return same_hlo and build.peak_memory_bytes == row.build.peak_memory_bytes


def _short_names(sources: list[str]) -> list[str]:
    """Without the start and end that all share, so that a narrow column keeps what tells them apart."""
    paths = [source.rstrip("/").split("/") for source in sources]
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    while len(paths) > 1 and all(len(path) > 1 and path[-1] == paths[0][-1] for path in paths):
        paths = [path[:-1] for path in paths]
    return ["/".join(path) for path in paths]


def _figures(row: _BuildRow) -> list[tuple[str, int]]:
    """Time, kernels, traffic and peak memory, each in words and as a number."""

    def figure(value: int | None, words: Callable[[int], str]) -> tuple[str, int]:
        return ("unknown", 0) if value is None or not row.build.modules else (words(value), value)

    return [
        figure(round(row.build.estimated_ns), duration),
        figure(row.build.kernels, "{:,}".format),
        figure(row.build.estimated_bytes, size),
        figure(row.build.peak_memory_bytes, size),
    ]


def _span(history: History, lifetime: FindingLifetime) -> str:
    if _is_first_whole(history, lifetime.appeared):
        start = f"already in build {lifetime.appeared}"
    else:
        start = f"appears in {_build_words(history, lifetime.appeared)}"
    if lifetime.resolved is None:
        return f"{start}, still there"
    return f"{start}, gone in {_build_words(history, lifetime.resolved)}"


def _is_first_whole(history: History, number: int) -> bool:
    return all(build.partial for build in history.builds[:number])


def _build_words(history: History, number: int) -> str:
    """What shows right after incomplete builds may have happened in one of those."""
    earliest = number
    while history.builds[earliest - 1].partial:
        earliest -= 1
    return f"build {number}" if earliest == number else f"one of builds {earliest} to {number}"


def history_page(history: History) -> str:
    from hlodiff._report.writers.html import render

    rows = _rows(history, merge=True)
    charts = {}
    for title, series in zip(_CHARTS, zip(*map(_figures, rows))):
        if tallest := max(value for _, value in series):
            charts[title] = [_FigureBar(label, value / tallest) for label, value in series]
    lanes = [
        _LifetimeLane(_card(history, e), [_mark(history, e, row) for row in rows]) for e in history.lifetimes
    ]
    return render("history.html", history=history, rows=rows, charts=charts, lanes=lanes)


def _mark(history: History, lifetime: FindingLifetime, row: _BuildRow) -> str:
    if row.build.partial or row.first < lifetime.appeared:
        return ""
    if lifetime.resolved is not None and row.first >= lifetime.resolved:
        return "gone" if row.first == lifetime.resolved else ""
    arrives = row.first == lifetime.appeared and not _is_first_whole(history, row.first)
    return "appears" if arrives else "present"
