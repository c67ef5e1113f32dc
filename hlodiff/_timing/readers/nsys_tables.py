"""Finds the tables in the CSV or TSV output of `nsys stats`, also after a trip through a spreadsheet."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File

# Each report by the columns that only it has; the most informative first.
REPORTS = {
    "cuda_gpu_trace": {"Start", "Duration", "Name", "CorrId"},
    "nvtx_kern_sum": {"NVTX Range", "Kern Inst", "Total Time", "Kernel Name"},
    "cuda_gpu_kern_sum": {"Total Time", "Instances", "Name"},
    "cuda_gpu_sum": {"Total Time", "Instances", "Operation"},
    "nvtx_gpu_proj_sum": {"Range", "Total Proj Time", "Range Instances"},
}
_COUNTS = ("Instances", "Kern Inst", "Range Instances")
_PS = {
    **dict.fromkeys(("", "ns", "nsec"), 10**3),
    **dict.fromkeys(("us", "μs", "µs", r"\xb5s", "usec"), 10**6),  # the fourth as Excel saves it
    **dict.fromkeys(("ms", "msec"), 10**9),
    **dict.fromkeys(("s", "sec"), 10**12),
}
_BETWEEN_REPORTS = ("Generating ", "Processing ", "NOTICE", "SKIPPED", " **", "```")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_TIME_COLUMN = re.compile(r"\b(Total (Proj )?Time|Duration)\b")
_LONGEST_HEADER = 2000  # characters; the sniffer is slow on long lines
_TOO_LARGE = 1e30  # sums of smaller numbers stay within a float
_AGAIN = "Export it again with --format csv."


@dataclass
class NsysTable:
    source: str
    report: str
    delimiter: str
    columns: dict[str, tuple[int, str]]  # position and unit
    rows: list[tuple[int, list[str]]] = field(default_factory=list)  # each with its line

    def read(self, *columns: str) -> Iterator[tuple[int, int, list[str]]]:
        """Two numbers and some text from each row; times in picoseconds."""
        scales = [self._scale(column) for column in columns[:2]]
        commas_group = [self._commas_group(column) for column in columns[:2]]
        for line, row in self.rows:
            try:
                cells = [self._cell(row, column) for column in columns]
                first, second = map(self._number, cells, scales, commas_group)
            except (IndexError, ValueError, OverflowError):
                problem = f"this row is cut off, or lacks plain numbers for {columns[0]} and {columns[1]}"
                raise HloDiffError(f"{self.source}:{line}: {problem}. {_AGAIN}") from None
            yield first, second, cells[2:]

    def _commas_group(self, column: str) -> bool:
        """Whether 1,234 is surely over a thousand: in counts and nanoseconds, or beside decimal points."""
        at = self.columns[column][0]
        whole = self._scale(column) <= _PS["ns"]
        return self.delimiter != ";" and (
            whole or any("." in "".join(row[at : at + 1]) for _, row in self.rows)
        )

    def _cell(self, row: list[str], column: str) -> str:
        return row[self.columns[column][0]].strip() if column in self.columns else ""

    def _scale(self, column: str) -> int:
        if column in _COUNTS:
            return 1
        unit = self.columns[column][1]
        if unit not in _PS:
            raise HloDiffError(f"{self.source}: {column} is in {unit}, not in ns, us, ms or s. {_AGAIN}")
        return _PS[unit]

    def _number(self, text: str, scale: int, commas_group: bool) -> int:
        value = int(text) * scale if text.isdecimal() else round(self._fraction(text, commas_group) * scale)
        if not 0 <= value < _TOO_LARGE:
            raise ValueError
        return value

    def _fraction(self, text: str, commas_group: bool) -> float:
        if commas_group:
            return float(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text)
        # Where a comma may be the decimal mark, 1,234 could mean either, and beside semicolons 1.234 too.
        if self.delimiter == ";":
            if _THOUSANDS.fullmatch(text.replace(".", ",")) and "." in text:
                raise ValueError
        elif _THOUSANDS.fullmatch(text) or (self.delimiter == "," and "," in text):
            raise ValueError
        return float(text.replace(",", "."))


def tables_in(file: File) -> list[NsysTable]:
    """`nsys stats` prints progress lines and may print several reports, one after the other."""
    tables: list[NsysTable] = []
    table = None
    for number, line in enumerate(file.text().split("\n"), 1):
        try:
            if line.startswith(_BETWEEN_REPORTS):
                table = None
            elif _TIME_COLUMN.search(line) and (header := _header(file.label, line)):
                table = header
                tables.append(header)
            elif line.startswith(("Time (%)", "Start (ns)")):  # a report of something else
                table = None
            elif table and line.strip(" \t,;"):
                table.rows.append((number, _cells(line, table.delimiter)))
        except csv.Error as error:
            raise HloDiffError(f"{file.label}:{number}: {error}. {_AGAIN}") from None
    # cuda_api_trace looks like cuda_gpu_trace, but holds the host's calls.
    return [t for t in tables if not (t.report == "cuda_gpu_trace" and "Tid" in t.columns)]


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _header(source: str, line: str) -> NsysTable | None:
    try:
        delimiter = csv.Sniffer().sniff(line[:_LONGEST_HEADER], delimiters=",;\t").delimiter
    except csv.Error:  # a title, or a sentence
        return None
    parts = (re.fullmatch(r"(.*?)(?: ?\((.*)\))?", cell.strip()) for cell in _cells(line, delimiter))
    columns = {part[1]: (number, part[2] or "") for number, part in enumerate(parts) if part}
    report = next((name for name, needed in REPORTS.items() if needed <= columns.keys()), None)
    return NsysTable(source, report, delimiter, columns) if report else None
