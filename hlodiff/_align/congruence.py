"""Value numbering across two programs: cheap, certain pairs.

They go first, since after a small edit they leave next to nothing to search.
"""

from __future__ import annotations

from hlodiff._align.matching import UNMATCHED, Matching
from hlodiff._align.values import Values

# A value with more users than this, like a mask that every layer reads, does not single one out.
_MOST_USERS = 16


def pair_by_position(matching: Matching) -> bool:
    """Pairs all values if the two graphs are wired alike, in the same order. Returns whether they are.

    That is what another size, type, constant or opcode leaves of a traced program.
    """
    before, after = matching.before, matching.after
    if before.operands != after.operands or before.landmarks != after.landmarks:
        return False
    if (before.parameters, before.outputs) != (after.parameters, after.outputs):
        return False
    if any(matching.forward[end] != end for end in (*before.parameters, *before.outputs)):
        return False
    changed = [v for v, (old, new) in enumerate(zip(before.details, after.details)) if old != new]
    olds, news = ({(side.details[v], side.operands[v]) for v in changed} for side in (before, after))
    if not olds.isdisjoint(news):  # two operations have traded places
        return False
    matching.pair_all_in_order("same place")
    return True


def pair_congruent(matching: Matching) -> None:
    """Pairs the same operation on the same values, from the parameters onwards.

    A changed value would stop this for all that depends on it, so one paired operand may have to do.
    """
    before, after = matching.before, matching.after
    forward, backward, evidence, log = matching.forward, matching.backward, matching.evidence, matching.log
    olds, news = _unique_operations(before), _unique_operations(after)
    partner, landmarks = forward.__getitem__, before.landmark_set
    # Where a layer came or went, the sum that takes in its result looks just like the next layer's.
    same_weights = not matching.unmatched_before(before.parameters) and not matching.unmatched_after(
        after.parameters
    )
    for (detail, operands), a in olds.items():
        if a == UNMATCHED or forward[a] != UNMATCHED or not operands:
            continue
        mapped = tuple(map(partner, operands))
        b = news.get((detail, mapped), UNMATCHED)
        if b != UNMATCHED:
            if backward[b] == UNMATCHED and before.labels[a] == after.labels[b]:
                forward[a], backward[b], evidence[a] = b, a, "same operands"
                log.append(a)
        elif UNMATCHED in mapped and (same_weights or a in landmarks):
            _pair_only_user(matching, a, mapped, any_operand=same_weights)


def _unique_operations(values: Values) -> dict[tuple[str, tuple[int, ...]], int]:
    """In the order of the values. UNMATCHED where several have one key, as in two branches."""
    keys = list(zip(values.details, values.operands))
    found = dict(zip(keys, range(len(keys))))
    if len(found) < len(keys):
        for value, key in enumerate(keys):
            if found[key] != value:
                found[key] = UNMATCHED
    return found


def _pair_only_user(matching: Matching, a: int, mapped: tuple[int, ...], any_operand: bool) -> None:
    """Pairs the one operation of its kind that reads a paired value, if its other operands are still free.

    Without `any_operand`, that value has to be a parameter.
    """
    before, after = matching.before, matching.after
    for place, shared in enumerate(mapped[:2]):
        if shared == UNMATCHED or after.labels[shared] == "constant":
            continue
        if not any_operand and after.labels[shared] != "parameter":
            continue
        olds = _users_like(before, before.operands[a][place], place, before.details[a])
        news = _users_like(after, shared, place, before.details[a])
        if len(olds) == len(news) == 1:
            known = tuple(
                [b if matching.backward[b] != UNMATCHED else UNMATCHED for b in after.operands[news[0]]]
            )
            if known == mapped:
                matching.pair(a, news[0], "only reader of a pair")


def _users_like(values: Values, value: int, place: int, detail: str) -> list[int]:
    users = values.users[value]
    if len(users) > _MOST_USERS:
        return []
    return [
        u for u in users if values.details[u] == detail and values.operands[u][place : place + 1] == (value,)
    ]
