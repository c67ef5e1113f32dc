"""Decodes the ARRAY and LAYOUT terminals of the grammar."""

from __future__ import annotations

import re
from functools import lru_cache

from hlodiff._ir.shape import Shape, array_shape

_MOST_DIMENSIONS = 1024
_BLANK = re.compile(r"\s+|/\*[^*]*\*/")
_DIMENSION = re.compile(r"(?:<=)?[0-9]{1,19}|\?")
_ARRAY = re.compile(r"(?<![a-z0-9_])([a-z][a-z0-9_]*\[[\d,<=?]*\])(\{[\d:][^{}]*\})?")


@lru_cache(maxsize=1 << 14)
def decode_array(array: str, layout: str) -> Shape:
    """Raises ValueError for a malformed dimension or layout."""
    element_type, _, inside = _BLANK.sub("", array)[:-1].partition("[")
    dimensions = inside.split(",") if inside else []
    if len(dimensions) > _MOST_DIMENSIONS or not all(map(_DIMENSION.fullmatch, dimensions)):
        raise ValueError(f"the dimensions of {array[:60]} are malformed")
    if not layout:
        return array_shape(element_type, dimensions)
    return array_shape(element_type, dimensions, *_decode_layout(layout))


@lru_cache(maxsize=1 << 10)  # shapes are many, and their layouts few
def _decode_layout(layout: str) -> tuple[tuple[int, ...], str]:
    """The order of dimensions, and what follows the colon."""
    order, _, details = _BLANK.sub("", layout)[1:-1].partition(":")
    numbers = order.split(",") if order else []
    if not all(n.isdecimal() and len(n) <= len(str(_MOST_DIMENSIONS)) for n in numbers):
        raise ValueError(f"the layout {layout[:60]} is malformed")
    return tuple(map(int, numbers)), details


def with_layouts(compact_text: str) -> str:
    """Writes out the default layout of each shape in an attribute value."""
    try:
        return _ARRAY.sub(lambda m: decode_array(m[1], m[2] or "").text, compact_text)
    except ValueError:
        return compact_text
