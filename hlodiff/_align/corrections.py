"""Finds kernels that were paired with a mere clone of their work, while another feeds their readers."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._align.kernel_keys import KernelKeys
from hlodiff._align.partition import Partition
from hlodiff._ir.kernels import Kernel


def corrections(partition: Partition) -> Iterator[tuple[Kernel, Kernel]]:
    """The pairs that should have been made."""
    keys = KernelKeys(partition)
    for side, part_of in enumerate(partition.part_of):
        values = partition.values[1 - side]
        for kernel, part in part_of.items():
            twin = part.members[1 - side][0]
            if part.closed and any(len(values.holders[v]) > 1 for v in values.work[twin].outputs[:4]):
                rivals = _rivals(partition, keys, side, kernel, twin)
                if len(rivals) == 1:
                    yield (rivals[0], kernel) if side else (kernel, rivals[0])


def _rivals(partition: Partition, keys: KernelKeys, side: int, kernel: Kernel, twin: Kernel) -> list[Kernel]:
    other_side, readers = 1 - side, keys.consumers(side, kernel)
    if not readers or not readers.isdisjoint(keys.consumers(other_side, twin)):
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
        and keys.consumers(other_side, other) == readers
    ]
