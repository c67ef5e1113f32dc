"""Pairs the kernels that give the same values by the same work: nearly all of them, so this must be cheap."""

from __future__ import annotations

from collections.abc import Hashable

from hlodiff._align.matching import UNMATCHED
from hlodiff._align.partition import Partition
from hlodiff._ir.kernels import Kernel


def pair_unchanged(partition: Partition) -> None:
    olds, news = partition.loose()
    old_keys, new_keys = _keys(partition, 0, olds), _keys(partition, 1, news)
    old_owners, new_owners = _only_owners(old_keys), _only_owners(new_keys)
    partner = {old: new for key, old in old_owners.items() if old and (new := new_owners.get(key))}
    # The same broadcast stands before each of its readers, so a reader tells which is which.
    if len(partner) < min(len(old_keys), len(new_keys)):
        taken = set(partner.values())
        for reader in reversed(olds):
            for old, new in zip(reader.producers, partner[reader].producers) if reader in partner else ():
                if old in partner or new in taken or old not in old_keys:
                    continue
                if old_keys[old] == new_keys.get(new) and len(old.consumers) == len(new.consumers):
                    partner[old] = new
                    taken.add(new)
    for old, new in partner.items():
        partition.pair(old, new)


def _keys(partition: Partition, side: int, kernels: list[Kernel]) -> dict[Kernel, Hashable]:
    """For those that give one paired value: their work, and that value's number in `before`."""
    results, forward, backward = (
        partition.values[side].of,
        partition.matching.forward,
        partition.matching.backward,
    )
    partner = backward if side else forward
    return {
        kernel: (kernel.digest, backward[value] if side else value)
        for kernel in kernels
        if type(value := results[kernel.instruction]) is int
        and partner[value] != UNMATCHED
        and kernel.role == "work"
    }


def _only_owners(keys: dict[Kernel, Hashable]) -> dict[Hashable, Kernel | None]:
    owners: dict[Hashable, Kernel | None] = {}
    for kernel, key in keys.items():
        owners[key] = None if key in owners else kernel
    return owners
