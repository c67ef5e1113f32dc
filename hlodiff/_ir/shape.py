"""Shapes and layouts."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest

from hlodiff._ir.quick_constructor import quick_constructor

HOST_MEMORY = 5
_TILE = re.compile(r"T\(([\d,]{1,40})\)")
_PACKED_BITS = re.compile(r"E\((\d{1,3})\)")
_SPACE = re.compile(r"S\((\d{1,3})\)")
_MOST_ELEMENTS = 1 << 80  # keeps absurd shapes within what a float can hold


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Shape:
    """An array or tuple shape. `str(shape)` is XLA's spelling, with the layout written out."""

    element_type: str  # "tuple" for tuples
    dimensions: tuple[int, ...]  # a bounded dimension counts as its bound, an unbounded one as 1
    minor_to_major: tuple[int, ...]
    layout_details: str  # what follows the colon: tiles, memory space and so on
    elements: tuple[Shape, ...]
    text: str
    logical: str  # the text without layouts
    count: int  # of array elements
    bytes: int

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Shape {self.text}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shape) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    @property
    def is_tuple(self) -> bool:
        return self.element_type == "tuple"

    def leaves(self) -> Iterator[tuple[tuple[int, ...], Shape]]:
        """Each array in the shape, with its tuple index."""
        stack: list[tuple[tuple[int, ...], Shape]] = [((), self)]
        while stack:
            path, shape = stack.pop()
            if shape.is_tuple:
                stack.extend(((*path, i), e) for i, e in reversed(list(enumerate(shape.elements))))
            else:
                yield path, shape

    @property
    def first(self) -> Shape:
        """The first array in the shape: the result of a library call, without its workspace."""
        shape = self
        while shape.elements:
            shape = shape.elements[0]
        return shape

    @property
    def physical_order(self) -> tuple[int, ...]:
        """The layout without dimensions of size 1, whose place moves no data."""
        rank = len(self.dimensions)
        return tuple(d for d in self.minor_to_major if d < rank and self.dimensions[d] != 1)


_new_shape = quick_constructor(Shape)


@lru_cache(maxsize=1 << 8)
def element_bits(element_type: str) -> int:
    if element_type == "pred":
        return 8
    width = re.match(r"[a-z]+(\d{1,3})", element_type)
    return int(width[1]) if width else 0


def padded_bytes(shape: Shape) -> int:
    """The size in memory. A TPU stores whole tiles, so the minor dimensions round up to the first tile."""
    if shape.elements:
        return sum(map(padded_bytes, shape.elements))
    tile = _TILE.search(shape.layout_details) if shape.layout_details else None
    if tile is None or not shape.count:
        return shape.bytes
    minor_first = [shape.dimensions[d] for d in shape.minor_to_major if d < len(shape.dimensions)]
    steps = [int(n) or 1 for n in reversed(tile[1].split(",")) if n]
    sizes = zip_longest(minor_first, steps, fillvalue=1)
    return (
        min(math.prod(-(-n // step) * step for n, step in sizes), _MOST_ELEMENTS) * shape.bytes // shape.count
    )


def memory_space(shape: Shape) -> int:
    """0 is the device's main memory, and `HOST_MEMORY` the host's. The others depend on the back end."""
    space = _SPACE.search(shape.layout_details) if shape.layout_details else None
    return int(space[1]) if space else 0


def array_shape(
    element_type: str, dimensions: Sequence[str], order: Sequence[int] | None = None, details: str = ""
) -> Shape:
    """Dimensions are spelled as in HLO: `8`, `<=8` or `?`. No order means the default one."""
    sizes = tuple([1 if d == "?" else int(d.removeprefix("<=")) for d in dimensions])
    order = tuple(reversed(range(len(sizes))) if order is None else order)
    logical = f"{element_type}[{','.join(dimensions)}]"
    layout = ",".join(map(str, order)) + (f":{details}" if details else "")
    count = min(math.prod(sizes), _MOST_ELEMENTS)
    packed = _PACKED_BITS.search(details) if details else None
    bits = int(packed[1]) if packed else -(-element_bits(element_type) // 8) * 8
    text = f"{logical}{{{layout}}}" if layout else logical
    return _new_shape(element_type, sizes, order, details, (), text, logical, count, -(-count * bits // 8))


def tuple_shape(elements: Sequence[Shape]) -> Shape:
    text = f"({', '.join([e.text for e in elements])})"
    logical = f"({', '.join([e.logical for e in elements])})"
    count, size = sum(e.count for e in elements), sum(e.bytes for e in elements)
    return _new_shape("tuple", (), (), "", tuple(elements), text, logical, count, size)


def buffer_shape(inner: Shape) -> Shape:
    text, logical = f"b({inner.text})", f"b({inner.logical})"
    return _new_shape("buffer", inner.dimensions, (), "", (), text, logical, inner.count, inner.bytes)


# For hand-written text that leaves out a shape which is not simply that of an operand.
UNKNOWN_SHAPE = Shape("unknown", (), (), "", (), "", "", 0, 0)
