"""Pairs the kernels that an edit left where they were: nearly all of them, so this must be cheap."""

from __future__ import annotations

from collections.abc import Hashable

from hlodiff._align.grouping import Grouping, KernelLists
from hlodiff._align.matching import UNMATCHED, Matching
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.tuples import leaves


def are_parallel(matching: Matching, kernels: KernelLists) -> bool:
    """Whether the two lists give the same values in the same order, as after an edit that adds nothing."""
    if len(kernels[0]) != len(kernels[1]):
        return False
    before, after, forward, backward = matching.before, matching.after, matching.forward, matching.backward
    for old, new in zip(*kernels):
        a, b = before.of[old.instruction], after.of[new.instruction]
        if old.digest != new.digest:
            if not _changed_in_place(matching, old, new):
                return False
        elif type(a) is not int or forward[a] != b:
            # Clones are one value, so where an edit set one apart, its value has no partner.
            pairs = zip(leaves(a), leaves(b))
            if any(UNMATCHED != forward[a] != b and backward[b] != UNMATCHED for a, b in pairs):
                return False
    return True


def _changed_in_place(matching: Matching, old: Kernel, new: Kernel) -> bool:
    """False where work crossed its boundary, so that it may belong in a larger group."""
    before, after, partner = matching.before, matching.after, matching.forward.__getitem__
    was, now = before.of_kernel[old], after.of_kernel[new]
    if old.role != new.role or len(was.computed) != len(now.computed):
        return False
    if len(was.computed) == 1 and was.computed == was.outputs and now.computed == now.outputs:
        (a,), (b,) = was.computed, now.computed
        if UNMATCHED in (partner(a), matching.backward[b]):
            return tuple(map(partner, before.operands[a])) == after.operands[b] != ()
    return [*map(partner, was.outputs)] == now.outputs and {*map(partner, was.computed)} == {*now.computed}


def pair_unchanged(grouping: Grouping) -> None:
    olds, news = grouping.ungrouped()
    old_keys, new_keys = _keys(grouping, 0, olds), _keys(grouping, 1, news)
    old_owners, new_owners = _only_owners(old_keys), _only_owners(new_keys)
    partner = {old: new for key, old in old_owners.items() if old and (new := new_owners.get(key))}
    # The same broadcast stands before each of its users, so a user tells which is which.
    if len(partner) < min(len(old_keys), len(new_keys)):
        taken = set(partner.values())
        for user in reversed(olds):
            for old, new in zip(user.producers, partner[user].producers) if user in partner else ():
                if old in partner or new in taken or old not in old_keys:
                    continue
                if old_keys[old] == new_keys.get(new) and len(old.consumers) == len(new.consumers):
                    partner[old] = new
                    taken.add(new)
    for old, new in partner.items():
        grouping.pair(old, new)


def _keys(grouping: Grouping, side: int, kernels: list[Kernel]) -> dict[Kernel, Hashable]:
    """For those that give one paired value: their work, and that value's number in `before`."""
    results, forward, backward = (
        grouping.values[side].of,
        grouping.matching.forward,
        grouping.matching.backward,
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
