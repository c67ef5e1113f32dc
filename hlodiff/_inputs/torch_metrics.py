"""PyTorch/XLA metrics reports, alone, one after another, or pasted into other text."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal

from hlodiff._errors import TextError

Unit = Literal["s", "bytes", "count"]

_TOKEN = re.compile(
    r"\[MetricsData; step=(?P<step>\d{1,9})\]"
    r"|\b(?P<kind>Metric|Counter): *(?P<name>[A-Za-z_][\w:.<>\-]*)"
    r"|\b(?P<field>TotalSamples|Accumulator|Value): *(?P<value>[\w.+\-]*)"
    r"|\bPercentiles:(?P<percentiles>(?: *[\d.e+\-]+%=[\w.]+;?)*)"
    r"|^[ \t>]*(?P<gap>\[?(?:\.\.\.|\u2026))",
    re.M,
)
_TIME = re.compile(
    "".join(rf"(?:(\d{{1,9}}){unit})?" for unit in ("d", "h", "m", "s", "ms")) + r"(\d{1,9}\.\d+)us"
)
_FIELD_NS = (86400 * 10**9, 3600 * 10**9, 60 * 10**9, 10**9, 10**6)
_NUMBER = re.compile(r"(-?\d{1,30}(?:\.\d+)?(?:e[+-]?\d{1,2})?)([KMGTP]?B)?")
_BYTE_UNITS = ("B", "KB", "MB", "GB", "TB", "PB")
# All that short_metrics_report() prints, besides the `aten::` counters.
_SHORT = re.compile(
    r"CachedCompile|MarkStep|(?:Compile|\w*Execute\w*|Transfer(?:To|From)Device)Time|aten::.*"
)


@dataclass
class Measure:
    """A metric or a counter."""

    printed_name: str
    unit: Unit = "count"
    total: float | None = None
    samples: int | None = None
    largest: float | None = None  # the highest percentile that is printed


@dataclass
class Report:
    step: int | None = None
    measures: dict[str, Measure] = field(default_factory=dict)  # by today's names
    abridged: bool = False

    def lacks(self, name: str) -> bool:
        """Whether a name that is absent is unknown. In a whole report, absent means zero."""
        short = all(map(_SHORT.fullmatch, self.measures))
        return self.abridged or (short and not _SHORT.fullmatch(name))

    def total(self, name: str) -> float | None:
        if name in self.measures:
            return self.measures[name].total
        return None if self.lacks(name) else 0


def decode(printed: str) -> tuple[float, Unit] | None:
    """A printed value as seconds, bytes or a count."""
    if time := _TIME.fullmatch(printed):
        # Each field prints all that remains, rounded. So it is one too high when the rest is over a half.
        rest = round(float(time[6]) * 1000)
        for text, unit in reversed(list(zip(time.groups(), _FIELD_NS))):
            if text is not None:
                rest += max(0, int(text) - (2 * rest > unit)) * unit
        return rest / 1e9, "s"
    if number := _NUMBER.fullmatch(printed):
        value = float(number[1])
        if number[2]:
            return value * 1024 ** _BYTE_UNITS.index(number[2]), "bytes"
        return int(value) if value.is_integer() else value, "count"
    return None


def read_reports(text: str, source: str) -> list[Report]:
    """In the order of the text; none if it holds no metrics."""
    reports, measure = [Report()], Measure("")
    for token in _TOKEN.finditer(text):
        report = reports[-1]
        if token["step"]:
            reports.append(Report(int(token["step"])))
        elif token["gap"]:
            report.abridged = report.abridged or bool(report.measures)
        elif token["name"]:
            name = re.sub(r"(?<=Transfer)(To|From)Server", r"\1Device", token["name"])
            if name in report.measures:
                reports.append(report := Report())
            measure = report.measures[name] = Measure(token["name"])
        elif token["percentiles"]:
            values = filter(None, map(decode, re.findall(r"=([\w.]+)", token["percentiles"])))
            measure.largest = max((value for value, unit in values if unit == measure.unit), default=None)
        elif token["field"] and measure.printed_name and measure.total is None:
            _fill(measure, token, source)
    for report in reports:
        # A name without a value: either the text breaks off here, or it is prose.
        report.abridged |= any(m.total is None for m in list(report.measures.values())[-1:])
        report.measures = {name: m for name, m in report.measures.items() if m.total is not None}
    return [report for report in reports if report.measures]


def _fill(measure: Measure, token: re.Match[str], source: str) -> None:
    decoded = decode(token["value"])
    lost_unit = token["field"] == "Accumulator" and not re.search(r"(?:us|B|\.\d\d)$", token["value"])
    if token.end() == len(token.string) and (decoded is None or lost_unit):
        return  # the text ends inside the value
    if decoded is None:
        problem = (
            f"cannot read {token[0]!r} of {measure.printed_name}. Copy the report again, as it was printed."
        )
        raise TextError(problem, token.string.count("\n", 0, token.start()) + 1, 1, source)
    if token["field"] == "TotalSamples":
        measure.samples = int(decoded[0])
    else:
        measure.total, measure.unit = decoded
