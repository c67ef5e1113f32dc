"""Propagates the match from paired values to their neighbours: strict rules first, looser ones after."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial

from hlodiff._align.matching import UNMATCHED, Matching, buckets, by_detail, by_label, by_scope_and_direction
from hlodiff._align.values import Values
from hlodiff._ir.opcodes import COMMUTATIVE

_UNORDERED = COMMUTATIVE | {"matmul", "convolution", "loop"}
# These never pair with a value that has another label.
_IRREPLACEABLE = frozenset({"output", "loop", "branch"})
_MOST_ANCHORS = 6  # a value that lies next to more pairs than this cannot be located by them
_MOST_OPERANDS = 8  # tell users apart; a wide tuple or concatenation would be read once for each operand
ValueKey = Callable[[Values, int], Hashable]


class Propagation:
    """Each rule visits each pair once, and only after all stricter rules have run dry."""

    def __init__(self, matching: Matching) -> None:
        self._matching = matching
        self._rules = (
            self._operands_by_detail,
            self._users_by_detail,
            self._operands_by_label,
            self._users_by_label,
            self._users_in_order,
            self._same_role,
        )
        self._frontier: list[int] = []
        self._paired_so_far: dict[int, int] = {}  # of a wide operation's operands, from the first
        self._visited = [0] * len(self._rules)
        self._by_operands: dict[Hashable, list[int]] = {}
        before, after = matching.before, matching.after
        for b in matching.unmatched_after(range(len(after))):
            label, operands = after.labels[b], after.operands[b]
            if operands and label != "output":
                key = (label, *(sorted(operands) if label in _UNORDERED else operands))
                self._by_operands.setdefault(key, []).append(b)
        unpaired = matching.unmatched_before(range(len(before)))
        border = {near for a in unpaired for near in (*before.operands[a], *before.users[a])}
        self._waiting = [a for a in matching.log if a in border]  # for the strictest rule
        self._settled = len(matching.log)  # how much of the log has joined them

    def run(self, guess: bool = True) -> None:
        """Without `guess`, the last two rules wait: they pair by order and by role alone."""
        log, forward, visited = self._matching.log, self._matching.forward, self._visited
        rules, level = self._rules[: None if guess else -2], 0
        self._settle()
        while level < len(rules):
            if visited[level] == len(self._frontier):
                level += 1
                continue
            a = self._frontier[visited[level]]
            visited[level] += 1
            rules[level](a, forward[a])
            if self._settled < len(log):
                self._settle()
                level = 0

    def _settle(self) -> None:
        """Applies the strictest rule to new pairs. Only those with an unmatched neighbour need the others."""
        log, forward, before = self._matching.log, self._matching.forward, self._matching.before
        batch, self._waiting = [*self._waiting, *log[self._settled :]], []
        self._settled = len(log)
        for a in batch:
            self._same_operands(a)
            if self._settled < len(log):
                batch += log[self._settled :]
                self._settled = len(log)
        partner = forward.__getitem__
        self._frontier += [
            a
            for a in batch
            if UNMATCHED in map(partner, before.operands[a]) or UNMATCHED in map(partner, before.users[a])
        ]

    def _same_operands(self, a: int) -> None:
        matching = self._matching
        before, forward = matching.before, matching.forward
        rivals: dict[Hashable, list[int]] = {}
        for user in before.users[a]:
            if forward[user] == UNMATCHED and self._has_paired_operands(user):
                mapped, label = (
                    [forward[operand] for operand in before.operands[user]],
                    before.labels[user],
                )
                key: Hashable = (label, *(sorted(mapped) if label in _UNORDERED else mapped))
                rivals.setdefault(key, []).append(user)
        for key, olds in rivals.items():
            news = self._by_operands.get(key)
            if news and len(olds) == len(news) == 1:
                matching.pair(olds[0], news[0], "same operands")
            elif news:
                matching.pair_unique(olds, news, by_detail, "same operands")

    def _has_paired_operands(self, user: int) -> bool:
        """Called once for each operand. For a wide operation it resumes its scan, and is true only once."""
        operands, forward = self._matching.before.operands[user], self._matching.forward
        if len(operands) <= _MOST_OPERANDS:
            return UNMATCHED not in map(forward.__getitem__, operands)
        start = end = self._paired_so_far.get(user, 0)
        while end < len(operands) and forward[operands[end]] != UNMATCHED:
            end += 1
        self._paired_so_far[user] = end
        return start < end == len(operands)

    def _pair_operands(self, a: int, b: int, key: ValueKey) -> None:
        matching = self._matching
        before, after = matching.before, matching.after
        olds, news = before.operands[a], after.operands[b]
        if not matching.unmatched_before(olds):
            return
        if before.labels[a] != after.labels[b] or before.labels[a] in _UNORDERED or len(olds) != len(news):
            matching.pair_unique(
                list(dict.fromkeys(olds)), list(dict.fromkeys(news)), key, "operand of a pair"
            )
            return
        for old, new in zip(olds, news):
            if key(before, old) == key(after, new):
                matching.pair(old, new, "operand of a pair")

    def _operands_by_detail(self, a: int, b: int) -> None:
        self._pair_operands(a, b, by_detail)

    def _operands_by_label(self, a: int, b: int) -> None:
        self._pair_operands(a, b, _by_label_unless_shared)

    def _users(self, a: int, b: int) -> tuple[list[int], list[int]]:
        matching = self._matching
        olds = matching.unmatched_before(matching.before.users[a])
        # Two users of one constant need have nothing else in common.
        if not olds or matching.before.labels[a] == "constant":
            return [], []
        return olds, matching.unmatched_after(matching.after.users[b])

    def _users_by_detail(self, a: int, b: int) -> None:
        olds, news = self._users(a, b)
        if news:
            self._matching.pair_unique(olds, news, self._with_paired_operands(by_detail), "user of a pair")

    def _users_by_label(self, a: int, b: int) -> None:
        olds, news = self._users(a, b)
        if news:
            for key in (self._with_paired_operands(by_label), by_scope_and_direction, by_label):
                self._matching.pair_unique(olds, news, key, "user of a pair")

    def _users_in_order(self, a: int, b: int) -> None:
        """Look-alikes that nothing has told apart. As many on both sides pair in program order."""
        olds, news = self._users(a, b)
        matching, key = self._matching, self._with_paired_operands(by_label)
        for alike, others in buckets(
            olds, news, lambda v: key(matching.before, v), lambda v: key(matching.after, v)
        ):
            if len(alike) == len(others):
                for old, new in zip(alike, others):
                    matching.pair(old, new, "order")

    def _with_paired_operands(self, key: ValueKey) -> ValueKey:
        matching = self._matching

        def extended(values: Values, value: int) -> Hashable:
            return key(values, value), _paired(matching, values, values.operands[value][:_MOST_OPERANDS])

        return extended

    def _same_role(self, a: int, b: int) -> None:
        """The one unmatched operand of a pair, on each side: another operation does its job now."""
        matching = self._matching
        before, after = matching.before, matching.after
        olds, news = (
            matching.unmatched_before(before.operands[a]),
            matching.unmatched_after(after.operands[b]),
        )
        if not olds or before.labels[a] != after.labels[b]:
            return
        by_place = before.labels[a] not in _UNORDERED and len(before.operands[a]) == len(after.operands[b])
        if not by_place and not len(set(olds)) == len(set(news)) == 1:
            return
        for old, new in zip(before.operands[a], after.operands[b]) if by_place else zip(olds, news):
            if _can_stand_in(matching, a, old, new):
                matching.pair(old, new, "same role")

    def by_anchors(self) -> None:
        """Pairs values that lie between the same paired ones, across whatever was put in between."""
        matching = self._matching
        for downstream in (False, True):
            olds = _anchors(matching, matching.before, downstream)
            news = _anchors(matching, matching.after, downstream)
            shared = set(olds.values()).intersection(news.values()) - {frozenset()}
            olds, news = ({v: near for v, near in side.items() if near in shared} for side in (olds, news))
            for key in (by_detail, by_label):
                anchored = partial(_anchored, key, {matching.before: olds, matching.after: news})
                matching.pair_unique(list(olds), list(news), anchored, "between the same pairs")
            self.run(guess=False)


def _anchored(
    key: ValueKey, anchors: dict[Values, dict[int, frozenset[int]]], values: Values, value: int
) -> Hashable:
    return key(values, value), anchors[values][value]


def _by_label_unless_shared(values: Values, value: int) -> Hashable:
    """A much-used constant must not pair with another just because one user of each is paired."""
    label = values.labels[value]
    return (label, len(values.users[value])) if label == "constant" else label


def _paired(matching: Matching, values: Values, items: tuple[int, ...]) -> frozenset[int]:
    """Those that have a partner, named by their value in `before`."""
    if values is matching.before:
        return frozenset([a for a in items if matching.forward[a] != UNMATCHED])
    return frozenset([a for b in items if (a := matching.backward[b]) != UNMATCHED])


def _can_stand_in(matching: Matching, user: int, old: int, new: int) -> bool:
    before, after = matching.before, matching.after
    if before.labels[old] in _IRREPLACEABLE or after.labels[new] in _IRREPLACEABLE:
        return False
    if before.labels[old] == after.labels[new]:
        return True
    leaves = not before.operands[old], not after.operands[new]
    if any(leaves):  # a parameter that became a constant, say
        return all(leaves) or "constant" in (before.labels[old], after.labels[new])
    # Two unrelated operations may pair once. Going on from there would zip any two chains together.
    shared = _paired(matching, before, before.operands[old]) & _paired(matching, after, after.operands[new])
    return bool(shared) or matching.evidence[user] != "same role"


def _anchors(matching: Matching, values: Values, downstream: bool) -> dict[int, frozenset[int]]:
    """For each unmatched value, the nearest paired ones in one direction; none if they are too many."""
    partner = matching.forward if values is matching.before else matching.backward
    neighbours = values.users if downstream else values.operands
    unmatched = [v for v, other in enumerate(partner) if other == UNMATCHED]
    anchors: dict[int, frozenset[int]] = {}
    for value in reversed(unmatched) if downstream else unmatched:
        found: set[int] = set()
        for near in neighbours[value]:
            if partner[near] == UNMATCHED:
                found |= anchors[near]
            elif values.labels[near] != "constant":
                found.add(near if values is matching.before else partner[near])
        anchors[value] = frozenset(found if len(found) <= _MOST_ANCHORS else ())
    return anchors
