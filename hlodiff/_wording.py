"""Numbers and lists as they appear in messages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

# Control characters, and the marks that reorder or break text on screen.
_UNPRINTABLE = "[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_LARGEST_NUMBER = 1e30  # a damaged dump can claim any size, and its digits must not fill a screen
_LEAST_WHOLE_PERCENT = 0.0095  # a smaller share would not round to 1%


def printable(text: str) -> str:
    """Text from a dump, with whatever could steer a terminal written as an escape."""
    if text.isprintable():  # nearly always, which spares compiling the pattern
        return text
    return re.sub(_UNPRINTABLE, lambda m: m[0].encode("unicode_escape").decode(), text)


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
    """With three significant digits, in the largest of the units that leaves a whole part."""
    sign = "-" if value < 0 else "+" if signed else ""
    value, index = min(abs(value), _LARGEST_NUMBER), 0
    while value >= step and index < len(units) - 1:
        value, index = value / step, index + 1
    digits = 0 if index == 0 or value >= 100 else 1 if value >= 10 else 2
    return f"{sign}{value:.{digits}f} {units[index]}"


def percent(share: float, signed: bool = False) -> str:
    """With a decimal only where it would round to nothing."""
    decimals = 0 if abs(share) >= _LEAST_WHOLE_PERCENT else 1
    return f"{share:{'+' if signed else ''},.{decimals}%}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Iterable[str], most: int = 3) -> str:
    """`a, b, c and 4 more`, without repeats."""
    distinct = list(dict.fromkeys(items))
    if len(distinct) > most:
        return f"{', '.join(distinct[:most])} and {len(distinct) - most} more"
    return ", ".join(distinct)


def joined(parts: Sequence[str]) -> str:
    """`a, b and c`."""
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def natural_key(text: str) -> list[tuple[int, str]]:
    """Sorts `layer2` before `layer10`."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split(r"(\d+)", text)]
