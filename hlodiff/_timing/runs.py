"""Cuts the events of one module into its runs. Most GPU traces do not mark where a run begins."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Sample = tuple[Key, int, object]  # what ran, for how many picoseconds, and in which run if the trace tells
_FEW_KERNELS = 5


def likely_runs(counts: Iterable[int]) -> int:
    """How often a module ran, from how often each of its kernels did. Kernels in loops run more often."""
    kernels = Counter(counts)  # how many ran so often
    enough = 2 if kernels.total() > _FEW_KERNELS else 1  # among many, a lone rare kernel is set-up work
    least = min([count for count in kernels if kernels[count] >= enough] or kernels, default=1)
    if least > 1 and kernels[least + 1] > kernels[least]:  # the last run is cut off
        least += 1
    return max(least, 1)


def split_runs(
    samples: Sequence[Sample[Key]], once: set[Key], outer: set[Key]
) -> tuple[list[dict[Key, int]], int]:
    """The time of each key in each whole run on one device, and how many runs were incomplete.

    Keys in `once` are known to occur once a run. Those in `outer`, in no loop or branch, probably do.
    """
    marked: dict[object, list[Sample[Key]]] = {}
    for sample in samples:
        marked.setdefault(sample[2], []).append(sample)
    runs: list[dict[Key, int]] = []
    for run, some in marked.items():
        counts = Counter([key for key, _, _ in some])
        markers = _without_repeaters(once.intersection(counts), counts, is_marked=run is not None)
        if not markers and run is None and (outer_counts := [counts[key] for key in counts if key in outer]):
            number = likely_runs(outer_counts)
            markers = {key for key in counts if key in outer and counts[key] == number}
        runs += _dealt(some, counts, markers) or _cut(some, markers)
    expected = once or outer
    seen = Counter([key for run in runs for key in run if key in expected])
    usual = {key for key, count in seen.items() if 2 * count >= len(runs)}
    whole = [run for run in runs if usual <= run.keys()] or runs
    return whole, len(runs) - len(whole)


def _without_repeaters(markers: set[Key], counts: Mapping[Key, int], is_marked: bool) -> set[Key]:
    """A kernel with twice the events of most others has several for each launch, and so marks no run."""
    tally = Counter(counts[key] for key in markers)
    usual = min(tally, key=lambda count: (-tally[count], count), default=0)
    if usual == 1 and not is_marked:  # a second run may only have been cut off
        return markers
    return {key for key in markers if counts[key] < 2 * usual}


def _dealt(
    samples: Sequence[Sample[Key]], counts: Mapping[Key, int], markers: set[Key]
) -> list[dict[Key, int]]:
    """If all counts divide evenly, the n-th share of each key is the n-th run, however threads interleave."""
    numbers = {counts[key] for key in markers} or {1}
    number = numbers.pop()
    if numbers or any(count % number for count in counts.values()):
        return []
    runs: list[dict[Key, int]] = [{} for _ in range(number)]
    dealt = dict.fromkeys(counts, 0)
    for key, ps, _ in samples:
        run = runs[dealt[key] * number // counts[key]]
        run[key] = run.get(key, 0) + ps
        dealt[key] += 1
    return runs


def _cut(samples: Sequence[Sample[Key]], markers: set[Key]) -> list[dict[Key, int]]:
    """A run ends when a marker comes again, or when the very first key follows the last marker."""
    first = samples[0][0]
    runs: list[dict[Key, int]] = [{}]
    missing = len(markers)
    for key, ps, _ in samples:
        run = runs[-1]
        if key in run and (key in markers or (key == first and not missing)):
            run = {}
            runs.append(run)
            missing = len(markers)
        if key in markers:
            missing -= 1
        run[key] = run.get(key, 0) + ps
    return runs
