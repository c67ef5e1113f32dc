"""PyTorch/XLA metrics reports, alone, one after another, or pasted into other text."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from hlodiff._errors import TextError

Unit = Literal["s", "bytes", "count"]

_TOKEN = re.compile(
    r"\[MetricsData; step=(?P<step>\d{1,9})\]"
    r"|\b(?P<kind>Metric|Counter): *(?P<name>[A-Za-z_][\w:.<>\-]*)"
    # Old releases print a metric's total as `Counter`.
    r"|\b(?P<field>TotalSamples|Accumulator|Value|Counter(?=: *\d)): *(?P<value>[\w.,+\-]*\w|)"
    r"|\bPercentiles:(?P<percentiles>(?: *[\d.e+\-]+%=[\w.]+;?)*)"
    r"|^[ \t>]*(?P<gap>\[?\.\.\.)",
    re.M,
)
_DECORATION = re.compile(r"\x1b\[[\d;]*m|[\u200b\ufeff]|\*\*")  # colours, invisible marks, bold type
_OLD_NAME = re.compile(r"(?<=Transfer)(To|From)Server")
_FIELD_NS = {"d": 86400 * 10**9, "h": 3600 * 10**9, "m": 60 * 10**9, "s": 10**9, "ms": 10**6}
_UPPER_FIELDS = "".join(rf"(?:(?P<{unit}>\d{{1,9}}){unit})?" for unit in _FIELD_NS)
_TIME = re.compile(rf"{_UPPER_FIELDS}(?P<us>\d{{1,9}}\.\d+)us")
_WHOLE_TOTAL = re.compile(r"(?:us|B|\.\d\d)$")
_NUMBER = re.compile(r"(-?\d{1,30}(?:\.\d+)?(?:e[+-]?\d{1,2})?)([KMGTP]?B)?")
_SECTIONS = 4  # of metrics and of counters, in a whole report
_BYTE_UNITS = ("B", "KB", "MB", "GB", "TB", "PB")
# All that short_metrics_report() prints.
_IN_SHORT_REPORT = re.compile(
    r"CachedCompile|MarkStep|(?:Compile|\w*Execute\w*|Transfer\w+Device)Time|aten::.*"
)


@dataclass
class Measure:
    """A metric or a counter."""

    printed_name: str
    is_counter: bool = False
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
        if self.abridged:
            return True
        if all(map(_IN_SHORT_REPORT.fullmatch, self.measures)):
            return not _IN_SHORT_REPORT.fullmatch(name)
        # Any tensor leaves both metrics and counters behind, so this is an excerpt if it lacks either.
        return len({measure.is_counter for measure in self.measures.values()}) < 2

    def total(self, name: str) -> float | None:
        if name in self.measures:
            return self.measures[name].total
        return None if self.lacks(name) else 0


def plain_text(text: str) -> str:
    """Without what a terminal, a web page or an editor adds. Each line keeps its number."""
    return unicodedata.normalize("NFKC", _DECORATION.sub("", text))


def decode(printed: str) -> tuple[float, Unit] | None:
    """A printed value as seconds, bytes or a count."""
    if time := _TIME.fullmatch(printed):
        # Each field prints all that remains, rounded. So it is one too high when the rest is over a half.
        rest = round(float(time["us"]) * 1000)
        for unit, ns in reversed(_FIELD_NS.items()):
            if time[unit] is not None:
                rounded_up = 1 if 2 * rest > ns else 0
                rest += max(0, int(time[unit]) - rounded_up) * ns
        return rest / 1e9, "s"
    if number := _NUMBER.fullmatch(printed):
        value = float(number[1])
        if number[2]:
            return value * 1024 ** _BYTE_UNITS.index(number[2]), "bytes"
        return int(value) if value.is_integer() else value, "count"
    return None


def read_reports(text: str, source: str) -> list[Report]:
    """In the order of the text; none if it holds no metrics."""
    # A notebook shows a string, and JSON stores one, with its line ends escaped.
    text = plain_text(text).replace("\\n", "  ")
    reports, measure = [Report()], Measure("")
    for token in _TOKEN.finditer(text):
        if token["step"]:
            reports.append(Report(int(token["step"])))
        elif token["gap"] and reports[-1].measures:
            reports[-1].abridged = True
        elif token["name"]:
            name = _OLD_NAME.sub(r"\1Device", token["name"])
            if name in reports[-1].measures:
                reports.append(_split_off(reports[-1]))
            measure = Measure(token["name"], is_counter=token["kind"] == "Counter")
            reports[-1].measures[name] = measure
        elif token["percentiles"]:
            values = filter(None, map(decode, re.findall(r"=([\w.]+)", token["percentiles"])))
            measure.largest = max((value for value, unit in values if unit == measure.unit), default=None)
        elif token["field"] and measure.printed_name and measure.total is None:
            _fill(measure, token, source)
    for report in reports:
        _drop_bare_names(report)
    return [report for report in reports if report.measures]


def _split_off(report: Report) -> Report:
    """The start of the next report, which showed only when a name came again.

    A report lists metrics, counters, metrics and counters, so a third section of metrics is not its own.
    """
    named = [name for name, measure in report.measures.items() if measure.total is not None]
    sections = [list(section) for _, section in groupby(named, lambda name: report.measures[name].is_counter)]
    if len(sections) != _SECTIONS + 1 or report.measures[sections[-1][0]].is_counter:
        return Report()
    return Report(measures={name: report.measures.pop(name) for name in sections[-1]})


def _drop_bare_names(report: Report) -> None:
    """A name without a value is prose, or else the text breaks off there."""
    measures = list(report.measures.values())
    if measures and measures[-1].total is None:
        report.abridged = True
    report.measures = {name: m for name, m in report.measures.items() if m.total is not None}


def _fill(measure: Measure, token: re.Match[str], source: str) -> None:
    decoded = decode(token["value"])
    lost_unit = token["field"] == "Accumulator" and not _WHOLE_TOTAL.search(token["value"])
    if token.string[token.end() : token.end() + 2] in ("", ".") and (decoded is None or lost_unit):
        return  # the text ends inside the value
    if decoded is None:
        problem = f"cannot read {token[0]!r} of {measure.printed_name}."
        line = token.string.count("\n", 0, token.start()) + 1
        raise TextError(f"{problem} Copy the report again, as it was printed.", line, 1, source)
    if token["field"] == "TotalSamples":
        measure.samples = int(decoded[0])
    else:
        measure.total, measure.unit = decoded
