"""Result tables of PyTorch's benchmark runners, also after a trip through a spreadsheet."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._wording import clipped

_DELIMITERS = "\t|;,"  # a title may hold a comma, so that comes last
_LONGEST_HEADER = 4096  # characters that are sniffed; the sniffer is quadratic
_NAME_COLUMNS = ("name", "model", "model_name")
# What the runners measure in. People add it to a title or a cell.
_UNITS = {"abs_latency": "ms", "compilation_latency": "s", "eager_peak_mem": "gb", "dynamo_peak_mem": "gb"}
_NOTES_OF_A_KIND = 3  # further ones are only counted
_CELL_WIDTH = 40  # characters of a cell that a note quotes
_LARGEST = 1e100  # keeps every ratio finite

_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?[\d.]*\d,(?:\d{1,2}|\d{4,})(?:[eE][+-]?\d+)?|[+-]?0,\d+")
_DECIMAL_POINT = re.compile(r"[+-]?[\d,]*\d\.(?:\d{1,2}|\d{4,})(?:[eE][+-]?\d+)?|[+-]?0\.\d+")
_NAME_CELL = re.compile(
    rf'(?i)(?:^|[{_DELIMITERS}])[ "]*(?:name|model(?:[ _]name)?)[ "]*(?:[{_DELIMITERS}]|$)'
)
_CELL = re.compile(rf"[^{_DELIMITERS}]+")
_TITLE_WITH_UNIT = re.compile(r"(\w+?)_*[(\[](\w+)[)\]]")
_SUMMARY = re.compile(r"(?:geo(?:metric)?[ ._]?mean|gmean|mean|average|avg|median|total|sum):?", re.I)
_EMPTY_OR_RULE = re.compile(r"[-: ]*")  # an empty row, or the one under a Markdown header


class ModelResult(NamedTuple):
    model: str
    cells: dict[str, str]  # by column
    numbers: dict[str, float]


class Table(NamedTuple):
    source: str
    lines: list[ModelResult]
    notes: list[str]


class _CsvRow(NamedTuple):
    line: int
    model: str
    cells: dict[str, str]


def read_table(text: str, source: str) -> Table | None:
    """None if no line looks like the header of such a table."""
    # A title above the table may say `model` too, but it has fewer cells.
    header = max(filter(_NAME_CELL.search, text.splitlines()), key=_width, default="")
    if _width(header) < 2:
        return None
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        delimiter = sniffer.sniff(header[:_LONGEST_HEADER], _DELIMITERS).delimiter
        named, bad_lines = _rows(text, delimiter)
    except csv.Error as error:
        raise HloDiffError(f"{source}: cannot be read as CSV ({error}). Save it again.") from None
    rows = [row for row in named if not _SUMMARY.fullmatch(row.model)]
    if not rows:
        raise HloDiffError(
            f"{source}: no row names a model and fits the header. Check that the run finished."
        )
    cells = [cell for row in rows for cell in row.cells.values()]
    comma, doubtful = _has_decimal_commas(cells, delimiter)
    lines = [ModelResult(row.model, row.cells, _numbers(row, comma)) for row in rows]
    bad_rows = [(line, "this row does not fit the header, and is left out.") for line in bad_lines]
    summaries = [
        (row.line, f"the row {row.model!r} is no model, and is left out.")
        for row in named
        if _SUMMARY.fullmatch(row.model)
    ]
    problems = (bad_rows, summaries, list(_unreadable(rows, lines)))
    notes = [note for alike in problems for note in _first_few(source, alike)]
    if doubtful:
        meaning = "a decimal comma" if comma else "a thousands separator"
        notes.append(
            f"{source}: the comma in {clipped(doubtful, _CELL_WIDTH)} is taken for {meaning}, by a guess."
        )
    return Table(source, lines, notes)


def _width(line: str) -> int:
    return len(_CELL.findall(line))


def _rows(text: str, delimiter: str) -> tuple[list[_CsvRow], list[int]]:
    """The rows that fit the header above them, and the line numbers of those that do not."""
    header: list[str] = []
    rows, bad_rows = [], []
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip().rstrip("\0") for cell in row]
        if _is_header(cells):
            header = [_title(cell) for cell in cells]
        elif header and not all(map(_EMPTY_OR_RULE.fullmatch, cells)):
            named = {title: cell for title, cell in zip(header, cells) if title}
            model = named.pop(next(column for column in _NAME_COLUMNS if column in header), "")
            if model and sum(map(bool, cells)) > 1 and not any(cells[len(header) :]):
                rows.append(_CsvRow(reader.line_num, model, named))
            else:
                bad_rows.append(reader.line_num)
    return rows, bad_rows


def _is_header(cells: list[str]) -> bool:
    named = any(_title(cell) in _NAME_COLUMNS for cell in cells)
    return named and sum(map(bool, cells)) > 1 and not any(map(_NUMBER.fullmatch, cells))


def _title(cell: str) -> str:
    title = cell.lower().replace(" ", "_")
    found = _TITLE_WITH_UNIT.fullmatch(title)
    return found[1] if found and _UNITS.get(found[1]) == found[2] else title


def _has_decimal_commas(cells: list[str], delimiter: str) -> tuple[bool, str | None]:
    """`1,234` could be either, so the cells that leave no doubt decide. Without any, also a doubtful cell."""
    commas = sum(bool(_DECIMAL_COMMA.fullmatch(cell)) for cell in cells)
    points = sum(bool(_DECIMAL_POINT.fullmatch(cell)) for cell in cells)
    doubtful = next((cell for cell in cells if re.fullmatch(r"\d+,\d+", cell)), None)
    if commas != points or doubtful is None:
        return commas > points, None
    if delimiter in ",;":  # a spreadsheet that writes semicolons does so because of its decimal commas
        return delimiter == ";", None
    return delimiter == "\t" and not any(re.fullmatch(r"\d+\.\d+", cell) for cell in cells), doubtful


def _numbers(row: _CsvRow, decimal_comma: bool) -> dict[str, float]:
    numbers = {}
    for column, cell in row.cells.items():
        text = re.sub(r"[\s'\u2019]", "", cell).lower().removesuffix(_UNITS.get(column, "x"))
        if not _DECIMAL_POINT.fullmatch(text) and (decimal_comma or _DECIMAL_COMMA.fullmatch(text)):
            text = text.replace(".", "").replace(",", ".")
        else:
            text = text.replace(",", "")
        if _NUMBER.fullmatch(text) and abs(float(text)) < _LARGEST:
            numbers[column] = float(text)
    return numbers


def _unreadable(rows: list[_CsvRow], lines: list[ModelResult]) -> Iterator[tuple[int, str]]:
    """Cells that hold something else in a column of measurements."""
    numeric = {column for line in lines for column, value in line.numbers.items() if value}
    for row, line in zip(rows, lines):
        for column, cell in row.cells.items():
            if cell and column in numeric and column not in line.numbers:
                yield (
                    row.line,
                    f"{clipped(cell, _CELL_WIDTH)!r} in {column} is no number, so it counts as no result.",
                )


def _first_few(source: str, problems: list[tuple[int, str]]) -> list[str]:
    notes = [f"{source}:{line}: {problem}" for line, problem in problems[:_NOTES_OF_A_KIND]]
    if len(problems) > _NOTES_OF_A_KIND:
        notes.append(f"{source}: the same goes for {len(problems) - _NOTES_OF_A_KIND:,} more.")
    return notes
