"""How much a piece of emitted code executes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

MATH_CALL = 40  # simple instructions that take as long as one call of sin, pow and the like
_MOST = 1e30  # keeps absurd call trees within what a float can hold


class Count(NamedTuple):
    instructions: float = 0  # a slow one, or one on a vector wider than a register, counts as several
    calls: float = 0  # of the kernel's own functions
    math_calls: float = 0  # of the C library's sin, pow and the like, each for one element
    stored_bytes: float = 0
    data_operations: float = 0  # loads, stores and floating-point arithmetic
    data_elements: float = 0  # what those work on
    uncounted_loops: float = 0  # whose bounds are data; the rest is then a lower limit

    def times(self, factor: float) -> Count:
        return Count(*[min(value * factor, _MOST) for value in self])

    @property
    def lanes(self) -> float:
        """The mean vector width. 1 is scalar code."""
        return self.data_elements / self.data_operations if self.data_operations else 1


def total(counts: Iterable[Count]) -> Count:
    return Count(*map(sum, zip(*counts)))
