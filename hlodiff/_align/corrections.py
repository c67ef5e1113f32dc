"""Finds kernels that were paired with a mere clone of their work, while another feeds their readers."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._align.kernel_keys import KernelKeys
from hlodiff._align.partition import Part, Partition
from hlodiff._ir.kernels import Kernel

# Bounds that keep the work linear around huge groups and kernels with thousands of operands or outputs.
_MOST_PARTNERS = 8
_MOST_OUTPUTS = 4
_MOST_OPERANDS = 32


def corrections(partition: Partition) -> Iterator[tuple[Kernel, Kernel]]:
    """The pairs that should have been made."""
    keys = KernelKeys(partition)
    suspects = [
        part
        for part in dict.fromkeys(partition.part_of[0].values())
        if not _keeps_its_reader(partition, part)
    ]
    for side in (0, 1):
        for kernel, part in ((k, p) for p in suspects for k in p.members[side]):
            partners = part.members[1 - side][:_MOST_PARTNERS]
            if not (_has_clones(partition, side, kernel) or _has_clones(partition, 1 - side, partners[0])):
                continue
            rivals = _rivals(partition, keys, side, kernel, partners)
            if rivals and not part.closed:  # among kernels that all differ, the same readers prove too little
                inputs = keys.producers(side, kernel)
                rivals = [k for k in rivals if inputs and keys.producers(1 - side, k) == inputs]
            if len(rivals) == 1:
                yield (rivals[0], kernel) if side else (kernel, rivals[0])


def _keeps_its_reader(partition: Partition, part: Part) -> bool:
    olds, news = part.members
    if len(olds) != 1 or len(news) != 1:
        return False
    old, new = olds[0].consumers, news[0].consumers
    if not old or not new:
        return not old and not new
    reader = partition.part_of[0].get(old[0])
    return reader is not None and reader is partition.part_of[1].get(new[0])


def _has_clones(partition: Partition, side: int, kernel: Kernel) -> bool:
    values = partition.values[side]
    return any(len(values.holders[v]) > 1 for v in values.work[kernel].outputs[:_MOST_OUTPUTS])


def _rivals(
    partition: Partition, keys: KernelKeys, side: int, kernel: Kernel, partners: list[Kernel]
) -> list[Kernel]:
    """The kernels of the other side that feed this one's readers, if none of its partners does."""
    other_side, readers = 1 - side, keys.consumers(side, kernel)
    if not readers or any(readers & keys.consumers(other_side, partner) for partner in partners):
        return []
    part_of = partition.part_of[other_side]
    feeders = (
        k
        for part in readers
        for reader in part.members[other_side][:_MOST_PARTNERS]
        for k in reader.producers[:_MOST_OPERANDS]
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
