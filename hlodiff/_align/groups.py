"""Reads off from the matched values what happened to the kernels, the surest evidence first."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from hlodiff._align.absorbers import attach_leftovers
from hlodiff._align.corrections import corrections
from hlodiff._align.kernel_keys import KernelKey, KernelKeys
from hlodiff._align.matching import Matching, buckets
from hlodiff._align.partition import Members, Partition
from hlodiff._align.unchanged import in_step, pair_unchanged
from hlodiff._ir.kernels import Kernel

_NEIGHBOUR_ROUNDS = 6  # each looks at every loose kernel, so a long chain of look-alikes would be quadratic
_MOST_CLONE_PAIRS = 16  # a value with four holders on each side no longer says which is which
_LANDMARK_WEIGHT = 1000  # one shared matmul outweighs any number of light operations in a real fusion


def group_kernels(matching: Matching, kernels: Members) -> list[Members]:
    if in_step(matching, kernels):
        return [([old], [new]) for old, new in zip(*kernels)]
    partition = _partitioned(matching, kernels, [])
    known = list(corrections(partition))
    return (_partitioned(matching, kernels, known) if known else partition).finished()


def _partitioned(matching: Matching, kernels: Members, known: list[tuple[Kernel, Kernel]]) -> Partition:
    partition = Partition(matching, kernels)
    keys = KernelKeys(partition)
    for old, new in known:
        _pair_in_order(partition, partition.loose(([old], [new])))
    pair_unchanged(partition)
    for step in (_pair_by_outputs, _pair_by_context):
        if any(partition.loose()):
            step(partition, keys)
    return partition


def _pair_by_outputs(partition: Partition, keys: KernelKeys) -> None:
    for olds, news in _pair_alike(partition, keys, keys.outputs_and_work):
        # Otherwise their neighbours may yet be placed, and tell which is which.
        if len(olds) == len(news) and not any(kernel.consumers for kernel in olds):
            _pair_in_order(partition, (olds, news))
    for old, new in _sharing(partition, partial(_own_outputs, partition), most_pairs=1):
        partition.join(old, new)
    for alike in _pair_alike(partition, keys, keys.outputs):
        for twins in buckets(*alike, partial(keys.work, 0), partial(keys.work, 1)):
            _pair_in_order(partition, twins)
        _pair_in_order(partition, partition.loose(alike))


def _pair_by_context(partition: Partition, keys: KernelKeys) -> None:
    _pair_by_neighbours(partition, keys, keys.work)
    _pair_unique(partition, None, keys.result_shape)
    for old, new in _sharing(partition, partition.computed, _MOST_CLONE_PAIRS):
        _pair_in_order(partition, partition.loose(([old], [new])))
    _pair_by_neighbours(partition, keys, keys.root)
    attach_leftovers(partition)
    _pair_by_neighbours(partition, keys, keys.any_computation)
    _pair_unique(partition, None, keys.work_without_outputs)


def _pair_in_order(partition: Partition, kernels: Members) -> None:
    for old, new in zip(*kernels):
        partition.pair(old, new)


def _pair_unique(partition: Partition, among: Members | None, key: KernelKey) -> list[Members]:
    """Pairs the loose kernels that have a key to themselves. Returns those that share theirs."""
    ambiguous = []
    loose = partition.loose(among)
    for olds, news in buckets(*loose, partial(key, 0), partial(key, 1)) if all(loose) else ():
        if len(olds) == len(news) == 1:
            partition.pair(olds[0], news[0])
        else:
            ambiguous.append((olds, news))
    return ambiguous


def _rounds(partition: Partition) -> Iterator[int]:
    """A few turns, for as long as each places a kernel, which is news for its neighbours."""
    for number in range(_NEIGHBOUR_ROUNDS):
        placed = partition.placed
        yield number
        if partition.placed == placed:
            return


def _pair_alike(partition: Partition, keys: KernelKeys, key: KernelKey) -> list[Members]:
    """Kernels with one key, like all that fill a buffer with zeros, are told apart by their neighbours."""
    ambiguous = _pair_unique(partition, None, key)
    for _ in _rounds(partition) if ambiguous else ():
        for tie_breaker in (*keys.by_neighbours, keys.place_in_tuple, keys.origin):
            for alike in ambiguous:
                _pair_unique(partition, alike, tie_breaker)
            ambiguous = [alike for alike in map(partition.loose, ambiguous) if all(alike)]
    return ambiguous


def _pair_by_neighbours(partition: Partition, keys: KernelKeys, key: KernelKey) -> None:
    candidates = list(buckets(*partition.loose(), partial(key, 0), partial(key, 1)))
    for _ in _rounds(partition) if candidates else ():
        for context in keys.by_neighbours:
            for alike in candidates:
                _pair_unique(partition, alike, context)


def _own_outputs(partition: Partition, side: int, kernel: Kernel) -> list[int]:
    """What a kernel computes and hands on. A heavy operation counts even if an epilogue follows it."""
    values = partition.values[side]
    outputs = set(values.work[kernel].outputs)
    return [v for v in partition.computed(side, kernel) if v in outputs or v in values.landmark_set]


def _sharing(
    partition: Partition, values_of: Callable[[int, Kernel], list[int]], most_pairs: int
) -> list[tuple[Kernel, Kernel]]:
    """Loose kernels that hold the same values, those with a heavy operation in common first."""
    holders: defaultdict[int, Members] = defaultdict(lambda: ([], []))
    for side, kernels in enumerate(partition.loose()):
        for kernel in kernels:
            for value in dict.fromkeys(partition.paired(side, values_of(side, kernel))):
                holders[value][side].append(kernel)
    weights: Counter[tuple[Kernel, Kernel]] = Counter()
    for value, (olds, news) in holders.items():
        # A value that several kernels hold is a clone, and says less about which is which.
        if 0 < (pairs := len(olds) * len(news)) <= most_pairs:
            is_landmark = value in partition.values[0].landmark_set
            weight = _LANDMARK_WEIGHT if is_landmark else _MOST_CLONE_PAIRS // pairs
            weights.update({(old, new): weight for old in olds for new in news})
    return [pair for pair, _ in weights.most_common()]
