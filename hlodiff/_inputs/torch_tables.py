"""Result tables of PyTorch's benchmark runners, also after a trip through a spreadsheet."""

from __future__ import annotations

import csv
import io
import re
from typing import NamedTuple

from hlodiff._errors import HloDiffError

_NAME_COLUMNS = ("name", "model", "model_name")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?[\d.]*\d,(?:\d{1,2}|\d{4,})(?:[eE][+-]?\d+)?|[+-]?0,\d+")
_DECIMAL_POINT = re.compile(r"[+-]?[\d,]*\d\.(?:\d{1,2}|\d{4,})(?:[eE][+-]?\d+)?|[+-]?0\.\d+")


class Line(NamedTuple):
    model: str
    cells: dict[str, str]  # by column
    numbers: dict[str, float]


class Table(NamedTuple):
    source: str
    lines: list[Line]
    notes: list[str]


def read_table(text: str, source: str) -> Table | None:
    """None if no line looks like the header of such a table."""
    for delimiter in ",;\t":
        if re.search(
            rf'(?im)(?:^|{delimiter})[ "]*(?:{"|".join(_NAME_COLUMNS)})[ "]*(?:{delimiter}|$)', text
        ):
            try:
                table = _read(text, delimiter, source)
            except csv.Error as error:
                raise HloDiffError(f"{source}: cannot be read as CSV ({error}). Save it again.") from None
            if table:
                return table
    return None


def _read(text: str, delimiter: str, source: str) -> Table | None:
    header: list[str] = []
    rows, odd = [], []
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        names = [cell.lower().replace(" ", "_") for cell in cells]
        filled = sum(map(bool, cells))
        if filled > 1 and set(names) & set(_NAME_COLUMNS) and not any(map(_NUMBER.fullmatch, cells)):
            header = names
        elif header and filled:
            named = {name: cell for name, cell in zip(header, cells) if name}
            model = next((named.pop(column) for column in _NAME_COLUMNS if column in named), "")
            if model and filled > 1 and not any(cells[len(header) :]):
                rows.append((model, named))
            else:
                odd.append(reader.line_num)
    if not header:
        return None
    if not rows:
        raise HloDiffError(f"{source}: no row fits the table's header. Check that the benchmark finished.")
    comma = _has_decimal_commas([cell for _, named in rows for cell in named.values()], delimiter)
    notes = [f"{source}:{n}: this row does not fit the header, and is left out." for n in odd[:3]]
    if odd[3:]:
        notes.append(f"{source}: so are {len(odd) - 3} more.")
    lines = []
    for model, named in rows:
        numbers = {name: value for name, cell in named.items() if (value := _number(cell, comma)) is not None}
        lines.append(Line(model, named, numbers))
    return Table(source, lines, notes)


def _has_decimal_commas(cells: list[str], delimiter: str) -> bool:
    """`1,234` could be either, so the cells that leave no doubt decide."""
    commas = sum(bool(_DECIMAL_COMMA.fullmatch(cell)) for cell in cells)
    points = sum(bool(_DECIMAL_POINT.fullmatch(cell)) for cell in cells)
    if commas != points:
        return commas > points
    return delimiter != "," and any(re.fullmatch(r"\d+,\d+", cell) for cell in cells)


def _number(cell: str, decimal_comma: bool) -> float | None:
    text = re.sub(r"[\s']|x$", "", cell)
    if not _DECIMAL_POINT.fullmatch(text) and (decimal_comma or _DECIMAL_COMMA.fullmatch(text)):
        text = text.replace(".", "").replace(",", ".")
    else:
        text = text.replace(",", "")
    return float(text) if _NUMBER.fullmatch(text) and abs(float(text)) < 1e100 else None
