"""Cuts the events of one module into its runs. Most GPU traces do not mark where a run begins."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
# What ran, for how many picoseconds, in which run if the trace tells, and when it started.
Sample = tuple[Key, int, object, int]
_FEW_KERNELS = 5  # up to here, any one kernel may be the only one outside the loops


def likely_runs(counts: Iterable[int]) -> int:
    """How often a module ran, from how often each of its kernels did. Kernels in loops run more often."""
    kernels = Counter(counts)  # how many ran so often
    enough = 2 if kernels.total() > _FEW_KERNELS else 1  # among many, a lone rare kernel is set-up work
    least = min([count for count in kernels if kernels[count] >= enough] or kernels, default=1)
    if least > 1 and kernels[least + 1] > kernels[least]:  # the last run is cut off
        least += 1
    return max(least, 1)


def split_runs(
    samples: Sequence[Sample[Key]], once: Set[Key], outer: Set[Key], varying: Set[Key] = frozenset()
) -> tuple[list[list[Sample[Key]]], int]:
    """The samples of each whole run on one device, and how many runs were incomplete.

    Keys in `once` are known to occur once a run. Those in `outer`, in no loop or branch, probably do. Those
    in `varying` may occur more often in one run than in the next. A marker is a key that is taken to occur
    once a run, so that its return starts the next.
    """
    marked: dict[object, list[Sample[Key]]] = {}
    for sample in samples:
        marked.setdefault(sample[2], []).append(sample)
    runs: list[list[Sample[Key]]] = []
    for run, some in marked.items():
        counts = Counter([sample[0] for sample in some])
        markers = _without_multi_event_keys(
            {key for key in counts if key in once}, counts, is_marked=run is not None
        )
        if not markers and run is None and (outer_counts := [counts[key] for key in counts if key in outer]):
            number = likely_runs(outer_counts)
            markers = {key for key in counts if key in outer and counts[key] == number}
        is_even = not markers or not any(key in varying for key in counts)
        runs += (_split_evenly(some, counts, markers) if is_even else []) or _split_at_markers(some, markers)
    expected = once or outer
    present = [{sample[0] for sample in run} for run in runs]
    seen = Counter([key for keys in present for key in keys if key in expected])
    usual = {key for key, count in seen.items() if count >= len(runs) / 2}
    whole = [run for run, keys in zip(runs, present) if usual <= keys] or runs
    return whole, len(runs) - len(whole)


def summed(run: Iterable[Sample[Key]]) -> dict[Key, int]:
    """The picoseconds of each key."""
    sums: dict[Key, int] = {}
    for key, ps, _, _ in run:
        sums[key] = sums.get(key, 0) + ps
    return sums


def window(run: Sequence[Sample[Key]]) -> tuple[int, int]:
    """When a run began and ended."""
    return min([sample[3] for sample in run]), max([start + ps for _, ps, _, start in run])


def _without_multi_event_keys(markers: set[Key], counts: Mapping[Key, int], is_marked: bool) -> set[Key]:
    """A kernel with twice the events of most others has several for each launch, and so marks no run."""
    tally = Counter(counts[key] for key in markers)
    usual = min(tally, key=lambda count: (-tally[count], count), default=0)
    if usual == 1 and not is_marked:  # a second run may only have been cut off
        return markers
    return {key for key in markers if counts[key] < 2 * usual}


def _split_evenly(
    samples: Sequence[Sample[Key]], counts: Mapping[Key, int], markers: set[Key]
) -> list[list[Sample[Key]]]:
    """If all counts divide evenly, the n-th share of each key is the n-th run, however threads interleave."""
    numbers = {counts[key] for key in markers} or {1}
    number = numbers.pop()
    if numbers or any(count % number for count in counts.values()):
        return []
    runs: list[list[Sample[Key]]] = [[] for _ in range(number)]
    seen = dict.fromkeys(counts, 0)
    for sample in samples:
        key = sample[0]
        runs[seen[key] * number // counts[key]].append(sample)
        seen[key] += 1
    return runs


def _split_at_markers(samples: Sequence[Sample[Key]], markers: set[Key]) -> list[list[Sample[Key]]]:
    """A run ends when a marker comes again, or when the very first key follows the last marker."""
    first = samples[0][0]
    runs: list[list[Sample[Key]]] = [[]]
    seen: set[Key] = set()
    missing = len(markers)
    for sample in samples:
        key = sample[0]
        if key in seen and (key in markers or (key == first and not missing)):
            runs.append([])
            seen, missing = set(), len(markers)
        if key in markers:
            missing -= 1
        seen.add(key)
        runs[-1].append(sample)
    return runs
