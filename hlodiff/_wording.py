"""Numbers and lists as they appear in messages."""

from __future__ import annotations

import re
from collections.abc import Iterable

# Control characters, and the marks that reorder or break text on screen.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text from a dump, with whatever could steer a terminal written as an escape."""
    return _UNPRINTABLE.sub(lambda m: m[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def size(count: float, signed: bool = False) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB"), signed)


def duration(ns: float, signed: bool = False) -> str:
    return _scaled(ns, 1000, ("ns", "us", "ms", "s"), signed)


def quantity(count: float) -> str:
    return _scaled(count, 1000, ("", "k", "M", "G", "T", "P"), False).strip()


def _scaled(value: float, step: int, units: tuple[str, ...], signed: bool) -> str:
    sign = "-" if value < 0 else "+" if signed else ""
    value, index = min(abs(value), 1e30), 0
    while value >= step and index < len(units) - 1:
        value, index = value / step, index + 1
    digits = 0 if index == 0 or value >= 100 else 1 if value >= 10 else 2
    return f"{sign}{value:.{digits}f} {units[index]}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Iterable[str], most: int = 3) -> str:
    """`a, b, c and 4 more`, without repeats."""
    distinct = list(dict.fromkeys(items))
    if len(distinct) > most:
        return f"{', '.join(distinct[:most])} and {len(distinct) - most} more"
    return ", ".join(distinct)


def natural_key(text: str) -> list[tuple[int, str]]:
    """Sorts `layer2` before `layer10`."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split(r"(\d+)", text)]
