"""Finds kernels that were paired with a mere clone of their work, while another feeds their users."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._align.grouping import DraftGroup, Grouping
from hlodiff._align.kernel_keys import KernelKeys
from hlodiff._ir.kernels import Kernel

# Bounds that keep the work linear around huge groups and kernels with thousands of operands or outputs.
_MOST_PARTNERS = 8
_MOST_OUTPUTS = 4
_MOST_OPERANDS = 32


def corrections(grouping: Grouping) -> Iterator[tuple[Kernel, Kernel]]:
    """The pairs that should have been made."""
    keys = KernelKeys(grouping)
    suspects = [
        draft
        for draft in dict.fromkeys(grouping.draft_of[0].values())
        if not _keeps_its_user(grouping, draft)
    ]
    for side in (0, 1):
        for kernel, draft in ((k, p) for p in suspects for k in p.members[side]):
            partners = draft.members[1 - side][:_MOST_PARTNERS]
            if not (_has_clones(grouping, side, kernel) or _has_clones(grouping, 1 - side, partners[0])):
                continue
            rivals = _rivals(grouping, keys, side, kernel, partners)
            # Among kernels that all differ, the same users prove too little.
            if rivals and not draft.closed:
                inputs = keys.producers(side, kernel)
                rivals = [k for k in rivals if inputs and keys.producers(1 - side, k) == inputs]
            if len(rivals) == 1:
                yield (rivals[0], kernel) if side else (kernel, rivals[0])


def _keeps_its_user(grouping: Grouping, draft: DraftGroup) -> bool:
    olds, news = draft.members
    if len(olds) != 1 or len(news) != 1:
        return False
    old, new = olds[0].consumers, news[0].consumers
    if not old or not new:
        return not old and not new
    user = grouping.draft_of[0].get(old[0])
    return user is not None and user is grouping.draft_of[1].get(new[0])


def _has_clones(grouping: Grouping, side: int, kernel: Kernel) -> bool:
    values = grouping.values[side]
    return any(len(values.computed_by[v]) > 1 for v in values.of_kernel[kernel].outputs[:_MOST_OUTPUTS])


def _rivals(
    grouping: Grouping, keys: KernelKeys, side: int, kernel: Kernel, partners: list[Kernel]
) -> list[Kernel]:
    """The kernels of the other side that feed this one's users, if none of its partners does."""
    other_side, users = 1 - side, keys.consumers(side, kernel)
    if not users or any(users & keys.consumers(other_side, partner) for partner in partners):
        return []
    draft_of = grouping.draft_of[other_side]
    feeders = (
        k
        for draft in users
        for user in draft.members[other_side][:_MOST_PARTNERS]
        for k in user.producers[:_MOST_OPERANDS]
    )
    return [
        other
        for other in dict.fromkeys(feeders)
        if other.role == "work"
        and grouping.computed(other_side, other)
        and not (other in draft_of and draft_of[other].closed)
        and other.instruction.shape == kernel.instruction.shape
        and keys.consumers(other_side, other) <= users
    ]
