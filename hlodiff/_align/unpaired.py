"""Puts each kernel without a counterpart with the one that absorbed or shed its work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from hlodiff._align.grouping import Grouping
from hlodiff._align.matching import UNMATCHED
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.opcodes import FREE, MOVEMENT

# Bounds that keep the work linear around a value that thousands of kernels read or repeat.
_MOST_CLONES = 32
_MOST_USERS = 8
_MOST_NEIGHBOURS = 4


def attach_unpaired(grouping: Grouping) -> None:
    for side in (0, 1):
        for kernel in grouping.ungrouped()[side]:
            computing = _computing_its_values(grouping, side, kernel)
            for other in chain(computing, _by_opcodes(grouping, side, kernel)):
                if grouping.join(other, kernel) if side else grouping.join(kernel, other):
                    break


def _computing_its_values(grouping: Grouping, side: int, kernel: Kernel) -> list[Kernel]:
    partner = grouping.matching.backward if side else grouping.matching.forward
    # A kernel with new results is new, even if it starts from a clone of old work, as an added layer does.
    if not grouping.paired(side, grouping.values[side].of_kernel[kernel].outputs):
        return []
    partners = (partner[value] for value in grouping.computed(side, kernel))
    votes = Counter(
        k for v in partners if v != UNMATCHED for k in grouping.values[1 - side].computed_by[v][:_MOST_CLONES]
    )
    # Clones make many kernels compute the same values; the one that this kernel feeds is the likeliest.
    drafts = filter(None, map(grouping.draft_of[side].get, kernel.consumers[:_MOST_USERS]))
    fed = {other for draft in drafts for other in draft.members[1 - side]}
    return sorted(votes, key=lambda other: (other not in fed, -votes[other]))


def _opcodes(kernels: Iterable[Kernel]) -> Counter[str]:
    return Counter(i.opcode for kernel in kernels for i in kernel.members() if i.opcode not in FREE)


def _by_opcodes(grouping: Grouping, side: int, kernel: Kernel) -> Iterator[Kernel]:
    """Values show neither data movement nor the stages of a reduction, so opcodes must."""
    producers, consumers = kernel.producers[:_MOST_NEIGHBOURS], kernel.consumers[:_MOST_NEIGHBOURS]
    drafts = map(grouping.draft_of[side].get, (*producers, *consumers))
    if all(draft is None or draft.closed for draft in drafts):
        return
    own = _opcodes([kernel])
    reduces = "reduce" in own or "reduce-window" in own
    computed = grouping.computed(side, kernel)
    only_moves, has_paired_values = not computed, bool(grouping.paired(side, computed))
    for neighbour in (*producers, *consumers) if only_moves else (*consumers, *producers):
        draft = grouping.draft_of[side].get(neighbour)
        if draft is None or draft.closed:
            continue
        ours, theirs = _opcodes(draft.members[side]), _opcodes(draft.members[1 - side])
        ends_split_k = reduces and only_moves and neighbour in producers
        is_extra_stage = reduces and "reduce" in theirs and not has_paired_values
        is_shed_move = own and own.keys() <= MOVEMENT and all(theirs[opcode] > ours[opcode] for opcode in own)
        if ends_split_k or is_extra_stage or is_shed_move:
            yield draft.members[1 - side][0]
