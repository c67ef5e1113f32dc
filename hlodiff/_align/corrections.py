"""Finds kernels that were paired with a mere clone of their work, while another feeds their readers."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._align.kernel_keys import KernelKeys
from hlodiff._align.partition import Partition
from hlodiff._ir.kernels import Kernel

_MOST_PARTNERS = 8


def corrections(partition: Partition) -> Iterator[tuple[Kernel, Kernel]]:
    """The pairs that should have been made."""
    keys = KernelKeys(partition)
    for side, part_of in enumerate(partition.part_of):
        for kernel, part in part_of.items():
            partners = part.members[1 - side][:_MOST_PARTNERS]
            if not (_has_clones(partition, side, kernel) or _has_clones(partition, 1 - side, partners[0])):
                continue
            rivals = _rivals(partition, keys, side, kernel, partners)
            if rivals and not part.closed:  # among kernels that all differ, the same readers prove too little
                inputs = keys.producers(side, kernel)
                rivals = [k for k in rivals if inputs and keys.producers(1 - side, k) == inputs]
            if len(rivals) == 1:
                yield (rivals[0], kernel) if side else (kernel, rivals[0])


def _has_clones(partition: Partition, side: int, kernel: Kernel) -> bool:
    values = partition.values[side]
    return any(len(values.holders[v]) > 1 for v in values.work[kernel].outputs[:4])


def _rivals(
    partition: Partition, keys: KernelKeys, side: int, kernel: Kernel, partners: list[Kernel]
) -> list[Kernel]:
    """The kernels of the other side that feed this one's readers, if none of its partners does."""
    other_side, readers = 1 - side, keys.consumers(side, kernel)
    if not readers or any(readers & keys.consumers(other_side, partner) for partner in partners):
        return []
    part_of = partition.part_of[other_side]
    feeders = (
        k for part in readers for reader in part.members[other_side][:8] for k in reader.producers[:32]
    )
    return [
        other
        for other in dict.fromkeys(feeders)
        if other.role == "work"
        and partition.computed(other_side, other)
        and not (other in part_of and part_of[other].closed)
        and other.instruction.shape == kernel.instruction.shape
        and keys.consumers(other_side, other) <= readers
    ]
