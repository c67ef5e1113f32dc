"""Whether a change in time stands out from the noise of the runs and the drift between two recordings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, quantiles
from typing import NamedTuple

from hlodiff._timing.result import Times

_ENOUGH_RUNS = 4  # for quartiles to mean something
_STANDARD_ERRORS = 4  # high, because a module has hundreds of kernels that could stand out by chance
Values = Sequence[float] | None


class Floors(NamedTuple):
    """The smallest changes that count. Runs of one recording share its luck, which their spread hides."""

    ns: float
    ratio: float
    few_runs_ratio: float
    same_ratio: float  # for unchanged HLO, where a false alarm sends the user on a hunt below it
    same_share: float  # of the module's time


ACCELERATOR = Floors(500, 1.03, 1.25, 1.10, 0.01)
# Threads of a CPU compete for cores and caches, and land differently in each process.
CPU = Floors(5000, 1.25, 3.0, 2.0, 0.05)
_CPU_MODULE_RATIO = 1.75


@dataclass(frozen=True, slots=True)
class _Spread:
    middle: float
    low: float  # the quartiles; with few runs, the extremes
    high: float
    fastest: float
    runs: int

    @classmethod
    def of(cls, values: Sequence[float]) -> _Spread:
        # A branch that is seldom taken has a median of zero, which would read as free.
        middle = median(values) or fmean(values)
        if len(values) < _ENOUGH_RUNS:
            return cls(middle, min(values), max(values), min(values), len(values))
        low, _, high = quantiles(values, method="inclusive")
        return cls(middle, low, high, min(values), len(values))

    @property
    def width(self) -> float | None:
        return round(self.high - self.low, 3) if self.runs >= _ENOUGH_RUNS else None

    @property
    def error(self) -> float:
        """The standard error of the median, as a share of it."""
        return 0.93 * (self.high - self.low) / self.middle / math.sqrt(self.runs)


class Judge:
    """Judges the kernels of one module, given its total and the unchanged kernels as pairs of series."""

    def __init__(
        self, total: tuple[Values, Values], unchanged: Sequence[tuple[Values, Values]], on_cpu: bool
    ) -> None:
        self._floors = CPU if on_cpu else ACCELERATOR
        self._total = total
        self._module_ns = max(median(values) if values else 0 for values in total)
        middles = [(median(before), median(after)) for before, after in unchanged if before and after]
        middles = [pair for pair in middles if min(pair) > 0]
        # The shortest kernels measure the clock more than the device.
        middles = [pair for pair in middles if min(pair) >= self._floors.ns] or middles
        self._shifts = [math.log(after / before) for before, after in middles]
        self.drift = math.exp(median(self._shifts)) if self._shifts else None
        enough = len(self._shifts) >= _ENOUGH_RUNS
        centre = math.log(self.drift or 1)
        self._scatter = 1.48 * median(abs(shift - centre) for shift in self._shifts) if enough else 0.0

    def total(self, same: bool, doubt: str, inferred: bool) -> Times:
        """Drift is not taken out here: when everything slows down, the module does."""
        floors = self._floors
        ratio = floors.ratio if not same else _CPU_MODULE_RATIO if floors is CPU else floors.same_ratio
        return self._times(*self._total, _Bar(ratio, floors.ns, 1.0), doubt, inferred)

    def kernels(self, before: Values, after: Values, same: bool, doubt: str, inferred: bool) -> Times:
        floors, drift = self._floors, self.drift or 1.0
        if same and before and after and len(self._shifts) < 3 and min(median(before), median(after)) > 0:
            own = math.log(median(after) / median(before))  # a kernel is no yardstick for itself
            drift = math.exp(
                next((shift for shift in self._shifts if shift != own), own if self._shifts[1:] else 0)
            )
        ratio = max(floors.same_ratio if same else floors.ratio, math.exp(min(3 * self._scatter, 10)))
        least = max(floors.ns, floors.same_share * self._module_ns if same else 0)
        return self._times(before, after, _Bar(ratio, least, drift), doubt, inferred)

    def lone(self, values: Values, added: bool, doubt: str, inferred: bool) -> Times:
        """Kernels without a counterpart: all their time is the change."""
        if not values:
            return Times()
        spread = _Spread.of(values)
        middle, real = round(spread.middle, 3), not doubt and spread.low >= self._floors.ns
        if added:
            return Times(None, middle, None, spread.width, None if doubt else middle, real, inferred, doubt)
        return Times(middle, None, spread.width, None, None if doubt else -middle, real, inferred, doubt)

    def _times(self, before: Values, after: Values, bar: _Bar, doubt: str, inferred: bool) -> Times:
        old, new = (_Spread.of(values) if values else None for values in (before, after))
        return Times(
            round(old.middle, 3) if old else None,
            round(new.middle, 3) if new else None,
            old.width if old else None,
            new.width if new else None,
            round(new.middle - old.middle, 3) if old and new else None,
            bool(not doubt and old and new and self._stands_out(old, new, bar)),
            inferred,
            doubt,
        )

    def _stands_out(self, old: _Spread, new: _Spread, bar: _Bar) -> bool:
        slow, fast, drift = (new, old, bar.drift) if new.middle > old.middle else (old, new, 1 / bar.drift)
        drift = max(drift, 1)  # drift may excuse a change, never make one
        if slow.middle - fast.middle < bar.ns or slow.low <= fast.high * drift:
            return False
        if not fast.middle:
            return True
        # A busy machine only ever adds time to a run, so on a CPU the fastest runs must differ too.
        if self._floors is CPU and slow.fastest < fast.fastest * drift * bar.ratio:
            return False
        if min(old.runs, new.runs) < _ENOUGH_RUNS:
            return slow.low >= fast.high * drift * max(bar.ratio, self._floors.few_runs_ratio)
        chance = _STANDARD_ERRORS * math.hypot(old.error, new.error)
        return math.log(slow.middle / fast.middle / drift) >= max(math.log(bar.ratio), chance)


class _Bar(NamedTuple):
    ratio: float
    ns: float
    drift: float
