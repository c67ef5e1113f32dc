"""Measured times, for each module run and device. What was not measured is None, never zero."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Times:
    """One kernel group, or one module, on the two sides."""

    before_ns: float | None = None  # the median over runs
    after_ns: float | None = None
    before_spread_ns: float | None = None  # the interquartile range; None with too few runs
    after_spread_ns: float | None = None
    delta_ns: float | None = None  # also for an added or removed group, whose other side has no kernel
    real: bool = False  # whether the change stands out from the noise and the drift
    inferred: bool = False  # joined by kernel name and order, not by instruction
    doubt: str = ""  # why the two traces cannot be compared here, whatever the noise


@dataclass(frozen=True, slots=True)
class ModuleTiming:
    total: Times
    groups: tuple[Times, ...]  # one for each group of the alignment, in its order
    before_runs: int
    after_runs: int
    drift: float | None  # after over before, for the unchanged kernels
    before_attributed: float | None  # the share of this module's device time that found a kernel
    after_attributed: float | None
    notes: tuple[str, ...] = ()
