"""Groups the kernels by their matched values, with the surest evidence first."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from hlodiff._align.corrections import corrections
from hlodiff._align.grouping import Grouping, KernelLists
from hlodiff._align.kernel_keys import KernelKey, KernelKeys
from hlodiff._align.matching import Matching, buckets
from hlodiff._align.unchanged_kernels import are_parallel, pair_unchanged
from hlodiff._align.unpaired import attach_unpaired
from hlodiff._ir.kernels import Kernel

_NEIGHBOUR_ROUNDS = 6  # each visits all ungrouped kernels, so a chain of look-alikes would be quadratic
_MOST_CLONE_PAIRS = 16  # a value that four kernels compute on each side no longer says which is which
_LANDMARK_WEIGHT = 1000  # one shared matmul outweighs any number of light operations in a real fusion


def group_kernels(matching: Matching, kernels: KernelLists) -> list[KernelLists]:
    if are_parallel(matching, kernels):
        return [([old], [new]) for old, new in zip(*kernels)]
    grouping = _grouped(matching, kernels, [])
    known = list(corrections(grouping))
    return (_grouped(matching, kernels, known) if known else grouping).finished()


def _grouped(matching: Matching, kernels: KernelLists, known: list[tuple[Kernel, Kernel]]) -> Grouping:
    grouping = Grouping(matching, kernels)
    keys = KernelKeys(grouping)
    for old, new in known:
        _pair_in_order(grouping, grouping.ungrouped(([old], [new])))
    pair_unchanged(grouping)
    for step in (_pair_by_outputs, _pair_by_context):
        if any(grouping.ungrouped()):
            step(grouping, keys)
    return grouping


def _pair_by_outputs(grouping: Grouping, keys: KernelKeys) -> None:
    for olds, news in _pair_alike(grouping, keys, keys.outputs_and_work):
        # Otherwise their neighbours may yet be grouped, and tell which is which.
        if len(olds) == len(news) and not any(kernel.consumers for kernel in olds):
            _pair_in_order(grouping, (olds, news))
    for old, new in _sharing(grouping, partial(_own_outputs, grouping), most_pairs=1):
        grouping.join(old, new)
    for alike in _pair_alike(grouping, keys, keys.outputs):
        for equal in buckets(*alike, partial(keys.work, 0), partial(keys.work, 1)):
            _pair_in_order(grouping, equal)
        _pair_in_order(grouping, grouping.ungrouped(alike))


def _pair_by_context(grouping: Grouping, keys: KernelKeys) -> None:
    _pair_by_neighbours(grouping, keys, keys.work)
    _pair_unique(grouping, None, keys.result_shape)
    for old, new in _sharing(grouping, grouping.computed, _MOST_CLONE_PAIRS):
        _pair_in_order(grouping, grouping.ungrouped(([old], [new])))
    _pair_by_neighbours(grouping, keys, keys.root)
    attach_unpaired(grouping)
    _pair_by_neighbours(grouping, keys, keys.any_computation)
    _pair_unique(grouping, None, keys.work_without_outputs)


def _pair_in_order(grouping: Grouping, kernels: KernelLists) -> None:
    for old, new in zip(*kernels):
        grouping.pair(old, new)


def _pair_unique(grouping: Grouping, among: KernelLists | None, key: KernelKey) -> list[KernelLists]:
    """Pairs the ungrouped kernels whose key is unique on each side. Returns those that share a key."""
    ambiguous = []
    ungrouped = grouping.ungrouped(among)
    for olds, news in buckets(*ungrouped, partial(key, 0), partial(key, 1)) if all(ungrouped) else ():
        if len(olds) == len(news) == 1:
            grouping.pair(olds[0], news[0])
        else:
            ambiguous.append((olds, news))
    return ambiguous


def _rounds(grouping: Grouping) -> Iterator[int]:
    """Yields while the last round grouped a kernel, which may tell its neighbours apart."""
    for number in range(_NEIGHBOUR_ROUNDS):
        grouped_count = grouping.grouped_count
        yield number
        if grouping.grouped_count == grouped_count:
            return


def _pair_alike(grouping: Grouping, keys: KernelKeys, key: KernelKey) -> list[KernelLists]:
    """Kernels with one key, like all that fill a buffer with zeros, are told apart by their neighbours."""
    ambiguous = _pair_unique(grouping, None, key)
    for _ in _rounds(grouping) if ambiguous else ():
        for tie_breaker in (*keys.by_neighbours, keys.place_in_tuple, keys.scope_and_direction):
            for alike in ambiguous:
                _pair_unique(grouping, alike, tie_breaker)
            ambiguous = [alike for alike in map(grouping.ungrouped, ambiguous) if all(alike)]
    return ambiguous


def _pair_by_neighbours(grouping: Grouping, keys: KernelKeys, key: KernelKey) -> None:
    candidates = list(buckets(*grouping.ungrouped(), partial(key, 0), partial(key, 1)))
    for _ in _rounds(grouping) if candidates else ():
        for context in keys.by_neighbours:
            for alike in candidates:
                _pair_unique(grouping, alike, context)


def _own_outputs(grouping: Grouping, side: int, kernel: Kernel) -> list[int]:
    """What a kernel computes and hands on. A heavy operation counts even if an epilogue follows it."""
    values = grouping.values[side]
    outputs = set(values.of_kernel[kernel].outputs)
    return [v for v in grouping.computed(side, kernel) if v in outputs or v in values.landmark_set]


def _sharing(
    grouping: Grouping, values_of: Callable[[int, Kernel], list[int]], most_pairs: int
) -> list[tuple[Kernel, Kernel]]:
    """Ungrouped kernels that compute the same values, those with a heavy operation in common first."""
    computing: defaultdict[int, KernelLists] = defaultdict(lambda: ([], []))
    for side, kernels in enumerate(grouping.ungrouped()):
        for kernel in kernels:
            for value in dict.fromkeys(grouping.paired(side, values_of(side, kernel))):
                computing[value][side].append(kernel)
    weights: Counter[tuple[Kernel, Kernel]] = Counter()
    for value, (olds, news) in computing.items():
        # A value that several kernels compute is a clone, and says less about which is which.
        if 0 < (pairs := len(olds) * len(news)) <= most_pairs:
            is_landmark = value in grouping.values[0].landmark_set
            weight = _LANDMARK_WEIGHT if is_landmark else _MOST_CLONE_PAIRS // pairs
            weights.update({(old, new): weight for old in olds for new in news})
    return [pair for pair, _ in weights.most_common()]
