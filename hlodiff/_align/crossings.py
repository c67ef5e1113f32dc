"""Finds the instructions that now lie on the other side of a fusion boundary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial

from hlodiff._align.matching import UNMATCHED, Matching, buckets
from hlodiff._align.model import Pair
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.model import Instruction

_NO_WORK = ("parameter", "constant", "tuple", "get-tuple-element")
Position = tuple[Instruction, Kernel | None]  # None: between kernels, like a free bitcast


def moved_within(pairs: Sequence[Pair]) -> set[Pair]:
    """In a split or merge, the pairs that left the kernel which holds the final results."""
    inner = [
        p
        for p in pairs
        if p.before and p.after and p.before.opcode not in _NO_WORK and not is_fusion(p.before)
    ]
    routes = Counter((p.before_kernel, p.after_kernel) for p in inner)
    # The last kernel of a group yields its result, so it is the one that "stayed".
    staying, used = set(), set[Kernel | None]()
    for route in sorted(routes, key=lambda r: (-sum(k.index for k in r if k), -routes[r])):
        if used.isdisjoint(route):
            staying.add(route)
            used.update(route)
    return {p for p in inner if (p.before_kernel, p.after_kernel) not in staying}


def moved_between(
    matching: Matching, lost: Sequence[Position], gained: Sequence[Position]
) -> list[tuple[Position, Position]]:
    """Pairs what one kernel lost with what another gained: the same operation on the same value."""

    def key(side: int, strict: bool, place: Position) -> Hashable:
        instruction = place[0]
        value = (matching.after if side else matching.before).of.get(instruction)
        if not isinstance(value, int) or instruction.opcode in _NO_WORK or is_fusion(instruction):
            return None
        name = matching.backward[value] if side else value
        return name != UNMATCHED and (name, instruction.form.digest if strict else instruction.opcode)

    found: list[tuple[Position, Position]] = []
    for strict in (True, False):
        used = {place[0] for pair in found for place in pair}
        olds, news = [p for p in lost if p[0] not in used], [p for p in gained if p[0] not in used]
        for alike, others in buckets(olds, news, partial(key, 0, strict), partial(key, 1, strict)):
            found += [(old, new) for old, new in zip(alike, others) if old[1] or new[1]]
    return found
