"""Puts each kernel without a counterpart with the one that absorbed or shed its work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from hlodiff._align.matching import UNMATCHED
from hlodiff._align.partition import Partition
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.opcodes import FREE, MOVEMENT

# Bounds that keep the work linear around a value that thousands of kernels read or repeat.
_MOST_CLONES = 32
_MOST_READERS = 8
_MOST_NEIGHBOURS = 4


def attach_leftovers(partition: Partition) -> None:
    for side in (0, 1):
        for kernel in partition.loose()[side]:
            holders = _holders_of_its_values(partition, side, kernel)
            for other in chain(holders, _by_opcodes(partition, side, kernel)):
                if partition.join(other, kernel) if side else partition.join(kernel, other):
                    break


def _holders_of_its_values(partition: Partition, side: int, kernel: Kernel) -> list[Kernel]:
    partner = partition.matching.backward if side else partition.matching.forward
    # A kernel with new results is new, even if it starts from a clone of old work, as an added layer does.
    if not partition.paired(side, partition.values[side].work[kernel].outputs):
        return []
    partners = (partner[value] for value in partition.computed(side, kernel))
    votes = Counter(
        k for v in partners if v != UNMATCHED for k in partition.values[1 - side].holders[v][:_MOST_CLONES]
    )
    # Clones make many kernels hold the same values; the one that this kernel feeds is the likeliest.
    parts = filter(None, map(partition.part_of[side].get, kernel.consumers[:_MOST_READERS]))
    fed = {other for part in parts for other in part.members[1 - side]}
    return sorted(votes, key=lambda other: (other not in fed, -votes[other]))


def _opcodes(kernels: Iterable[Kernel]) -> Counter[str]:
    return Counter(i.opcode for kernel in kernels for i in kernel.members() if i.opcode not in FREE)


def _by_opcodes(partition: Partition, side: int, kernel: Kernel) -> Iterator[Kernel]:
    """Values show neither data movement nor the stages of a reduction, so opcodes must."""
    producers, consumers = kernel.producers[:_MOST_NEIGHBOURS], kernel.consumers[:_MOST_NEIGHBOURS]
    parts = map(partition.part_of[side].get, (*producers, *consumers))
    if all(part is None or part.closed for part in parts):
        return
    own = _opcodes([kernel])
    reduces = "reduce" in own or "reduce-window" in own
    computed = partition.computed(side, kernel)
    only_moves, is_held = not computed, bool(partition.paired(side, computed))
    for neighbour in (*producers, *consumers) if only_moves else (*consumers, *producers):
        part = partition.part_of[side].get(neighbour)
        if part is None or part.closed:
            continue
        ours, theirs = _opcodes(part.members[side]), _opcodes(part.members[1 - side])
        ends_split_k = reduces and only_moves and neighbour in producers
        is_extra_stage = reduces and "reduce" in theirs and not is_held
        is_shed_move = own and own.keys() <= MOVEMENT and all(theirs[opcode] > ours[opcode] for opcode in own)
        if ends_split_k or is_extra_stage or is_shed_move:
            yield part.members[1 - side][0]
