"""Whether a change in time stands out from the noise of the runs and the drift between two recordings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median, quantiles
from typing import NamedTuple

from hlodiff._timing.result import Times

_ENOUGH_RUNS = 4  # for quartiles to mean something
_STANDARD_ERRORS = 4  # high, because a module has hundreds of kernels that could stand out by chance
_ENOUGH_UNCHANGED = 3  # unchanged kernels, for their median to ignore one that changed
_SCATTERS = 3  # how many standard deviations of the unchanged kernels' ratios a change must pass
_NOTABLE_SHARE = 0.01  # of the module's time; a smaller unconfirmed change is not worth a mention
_MOST_LOG_RATIO = 10  # keeps `exp` finite
# For normal noise:
_ERROR_PER_QUARTILE_RANGE = 0.93  # of a median, times the root of the number of runs
_DEVIATION_PER_MEDIAN_DEVIATION = 1.48
Series = Sequence[float] | None  # nanoseconds in each run; None if not measured


class NoiseFloors(NamedTuple):
    """The smallest changes that count.

    All runs of one recording share its clock speed and thread placement. So two recordings of one program
    differ by more than the spread of their runs suggests.
    """

    ns: float
    ratio: float
    few_runs_ratio: float  # with too few runs for quartiles
    same_ratio: float  # for unchanged HLO, where a false alarm sends the user on a hunt below it
    same_share: float  # of the module's time
    same_module_ratio: float  # for the total of a module whose HLO is unchanged
    unconfirmed_ratio: float  # from here on, a change that fails the tests is not called noise


ACCELERATOR = NoiseFloors(
    ns=500,
    ratio=1.03,
    few_runs_ratio=1.25,
    same_ratio=1.1,
    same_share=0.01,
    same_module_ratio=1.1,
    unconfirmed_ratio=1.1,
)
# Threads of a CPU compete for cores and caches, and land differently in each process.
CPU = NoiseFloors(
    ns=5000,
    ratio=1.25,
    few_runs_ratio=3,
    same_ratio=2,
    same_share=0.05,
    same_module_ratio=1.75,
    unconfirmed_ratio=1.25,
)


class _Threshold(NamedTuple):
    """What one change must pass."""

    ratio: float
    ns: float
    drift: float


@dataclass(frozen=True, slots=True)
class _Spread:
    typical: float
    low: float  # the quartiles; with few runs, the extremes
    high: float
    fastest: float
    runs: int

    @classmethod
    def of(cls, values: Sequence[float]) -> _Spread:
        # A branch that is seldom taken has a median of zero, which would read as free.
        typical = median(values) or fmean(values)
        low, high = min(values), max(values)
        if len(values) >= _ENOUGH_RUNS:
            low, _, high = quantiles(values, method="inclusive")
        return cls(typical, low, high, fastest=min(values), runs=len(values))

    @property
    def width(self) -> float | None:
        return round(self.high - self.low, 3) if self.runs >= _ENOUGH_RUNS else None

    @property
    def error(self) -> float:
        """The standard error of the median, as a share of it."""
        return _ERROR_PER_QUARTILE_RANGE * (self.high - self.low) / self.typical / math.sqrt(self.runs)


class NoiseTest:
    """Tells real changes in one module's times from noise.

    It is given the module's total and its unchanged kernels, each as a series before and a series after.
    The unchanged kernels measure the drift: how much slower the second recording is as a whole.
    """

    def __init__(
        self, total: tuple[Series, Series], unchanged: Sequence[tuple[Series, Series]], on_cpu: bool
    ) -> None:
        self._floors = CPU if on_cpu else ACCELERATOR
        self._total = total
        self._module_ns = max(median(values) if values else 0 for values in total)
        medians = [(median(before), median(after)) for before, after in unchanged if before and after]
        medians = [pair for pair in medians if min(pair) > 0]
        # The shortest kernels measure the clock more than the device.
        medians = [pair for pair in medians if min(pair) >= self._floors.ns] or medians
        self._log_ratios = [math.log(after / before) for before, after in medians]
        self.drift = math.exp(median(self._log_ratios)) if self._log_ratios else None
        self._scatter = 0.0
        if len(self._log_ratios) > _ENOUGH_UNCHANGED:
            centre = median(self._log_ratios)
            deviation = median(abs(shift - centre) for shift in self._log_ratios)
            self._scatter = _DEVIATION_PER_MEDIAN_DEVIATION * deviation

    def total(self, *, same: bool, doubt: str, inferred: bool) -> Times:
        """Drift is not taken out here: when everything slows down, the module does."""
        ratio = self._floors.same_module_ratio if same else self._floors.ratio
        return self._times(*self._total, _Threshold(ratio, self._floors.ns, drift=1), doubt, inferred)

    def wall(self, before: Series, after: Series, *, same: bool, doubt: str, inferred: bool) -> Times:
        """On a CPU, whole runs hold whatever else the machine did, so changed HLO lowers no floor."""
        floors = self._floors
        ratio = floors.same_module_ratio if same or floors is CPU else floors.ratio
        return self._times(before, after, _Threshold(ratio, floors.ns, drift=1), doubt, inferred)

    def part(self, before: Series, after: Series, wall: Times, *, doubt: str) -> Times:
        """One part of the wall time, which counts only if it matters to the whole."""
        floors = self._floors
        least = max(floors.ns, (floors.ratio - 1) * min(wall.before_ns or 0, wall.after_ns or 0))
        return self._times(
            before, after, _Threshold(floors.same_module_ratio, least, drift=1), doubt, wall.inferred
        )

    def joint_change(self, before: Series, after: Series, others: Sequence[tuple[Series, Series]]) -> float:
        """The change in some unchanged kernels together, if it is real beside the others; else zero."""
        floors = self._floors
        drift = NoiseTest(self._total, others, floors is CPU).drift or 1
        threshold = _Threshold(
            floors.same_module_ratio, max(floors.ns, floors.same_share * self._module_ns), drift
        )
        times = self._times(before, after, threshold, doubt="", inferred=False)
        return (times.delta_ns or 0) if times.real else 0

    def kernels(self, before: Series, after: Series, *, same: bool, doubt: str, inferred: bool) -> Times:
        floors = self._floors
        scatter = math.exp(min(_SCATTERS * self._scatter, _MOST_LOG_RATIO))
        if same:
            least = max(floors.ns, floors.same_share * self._module_ns)
            threshold = _Threshold(
                max(floors.same_ratio, scatter), least, self._drift_of_others(before, after)
            )
        else:
            threshold = _Threshold(max(floors.ratio, scatter), floors.ns, self.drift or 1)
        return self._times(before, after, threshold, doubt, inferred)

    def lone(self, values: Series, *, added: bool, doubt: str, inferred: bool) -> Times:
        """Kernels without a counterpart: all their time is the change."""
        if not values:
            return Times()
        spread = _Spread.of(values)
        ns = round(spread.typical, 3)
        if added:
            times = Times(after_ns=ns, after_spread_ns=spread.width, delta_ns=ns, inferred=inferred)
        else:
            times = Times(before_ns=ns, before_spread_ns=spread.width, delta_ns=-ns, inferred=inferred)
        if doubt:
            return replace(times, delta_ns=None, doubt=doubt)
        return replace(times, real=spread.low >= self._floors.ns)

    def _drift_of_others(self, before: Series, after: Series) -> float:
        """Among few unchanged kernels, one must not excuse its own change as drift."""
        if len(self._log_ratios) >= _ENOUGH_UNCHANGED or not before or not after:
            return self.drift or 1
        before_ns, after_ns = median(before), median(after)
        if not before_ns or not after_ns:
            return self.drift or 1
        others, own = list(self._log_ratios), math.log(after_ns / before_ns)
        if own in others:
            others.remove(own)
        return math.exp(others[0]) if others else 1

    def _times(
        self, before: Series, after: Series, threshold: _Threshold, doubt: str, inferred: bool
    ) -> Times:
        before_runs = _Spread.of(before) if before else None
        after_runs = _Spread.of(after) if after else None
        delta_ns, real, unconfirmed = None, False, False
        if before_runs and after_runs:
            delta_ns = round(after_runs.typical - before_runs.typical, 3)
            if not doubt:
                real = self._stands_out(before_runs, after_runs, threshold)
                unconfirmed = not real and self._is_large(before_runs, after_runs, threshold)
        return Times(
            before_ns=round(before_runs.typical, 3) if before_runs else None,
            after_ns=round(after_runs.typical, 3) if after_runs else None,
            before_spread_ns=before_runs.width if before_runs else None,
            after_spread_ns=after_runs.width if after_runs else None,
            delta_ns=delta_ns,
            real=real,
            unconfirmed=unconfirmed,
            inferred=inferred,
            doubt=doubt,
        )

    def _is_large(self, before: _Spread, after: _Spread, threshold: _Threshold) -> bool:
        fast, slow = sorted((before.typical, after.typical))
        least = max(threshold.ns, _NOTABLE_SHARE * self._module_ns)
        return slow - fast >= least and slow >= fast * self._floors.unconfirmed_ratio

    def _stands_out(self, before: _Spread, after: _Spread, threshold: _Threshold) -> bool:
        if after.typical > before.typical:
            slow, fast, drift = after, before, threshold.drift
        else:
            slow, fast, drift = before, after, 1 / threshold.drift
        drift = max(drift, 1)  # drift may excuse a change, never make one
        if slow.typical - fast.typical < threshold.ns or slow.low <= fast.high * drift:
            return False
        if not fast.typical:
            return True
        # A busy machine only ever adds time to a run, so on a CPU the fastest runs must differ too.
        if self._floors is CPU and slow.fastest < fast.fastest * drift * threshold.ratio:
            return False
        if min(before.runs, after.runs) < _ENOUGH_RUNS:
            return slow.low >= fast.high * drift * max(threshold.ratio, self._floors.few_runs_ratio)
        chance = _STANDARD_ERRORS * math.hypot(before.error, after.error)
        return math.log(slow.typical / fast.typical / drift) >= max(math.log(threshold.ratio), chance)
