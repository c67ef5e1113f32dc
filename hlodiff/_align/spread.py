"""Spreads the match from paired values to their neighbours: strict rules first, looser ones after."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial

from hlodiff._align.matching import UNMATCHED, Matching, buckets, by_detail, by_label, by_origin
from hlodiff._align.values import Values
from hlodiff._ir.opcodes import COMMUTATIVE

_UNORDERED = COMMUTATIVE | {"matmul", "convolution", "loop"}
# Never stand in for a value of another kind.
_FIXED = frozenset({"output", "loop", "branch"})
_MOST_ANCHORS = 6  # a value that lies next to more pairs than this is in no one place
_MOST_ARGUMENTS = 8  # tell users apart; a wide tuple or concatenation would be read once for each operand
Key = Callable[[Values, int], Hashable]


class Spread:
    """Each rule visits each pair once, and only after all stricter rules have run dry."""

    def __init__(self, matching: Matching) -> None:
        self._matching = matching
        self._rules = (
            self._arguments_by_detail,
            self._users_by_detail,
            self._arguments_by_label,
            self._users_by_label,
            self._users_in_order,
            self._same_role,
        )
        self._frontier: list[int] = []
        self._paired_so_far: dict[int, int] = {}  # of a wide operation's arguments, from the first
        self._visited = [0] * len(self._rules)
        self._by_arguments: dict[Hashable, list[int]] = {}
        before, after = matching.before, matching.after
        for b in matching.open_after(range(len(after))):
            label, arguments = after.labels[b], after.arguments[b]
            if arguments and label != "output":
                key = (label, *(sorted(arguments) if label in _UNORDERED else arguments))
                self._by_arguments.setdefault(key, []).append(b)
        unpaired = matching.open_before(range(len(before)))
        border = {near for a in unpaired for near in (*before.arguments[a], *before.users[a])}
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
        """Applies the strictest rule to new pairs. Only those with a loose neighbour need the others."""
        log, forward, before = self._matching.log, self._matching.forward, self._matching.before
        batch, self._waiting = [*self._waiting, *log[self._settled :]], []
        self._settled = len(log)
        for a in batch:
            self._same_arguments(a)
            if self._settled < len(log):
                batch += log[self._settled :]
                self._settled = len(log)
        partner = forward.__getitem__
        self._frontier += [
            a
            for a in batch
            if UNMATCHED in map(partner, before.arguments[a]) or UNMATCHED in map(partner, before.users[a])
        ]

    def _same_arguments(self, a: int) -> None:
        matching = self._matching
        before, forward = matching.before, matching.forward
        rivals: dict[Hashable, list[int]] = {}
        for user in before.users[a]:
            if forward[user] == UNMATCHED and self._has_paired_arguments(user):
                mapped, label = (
                    [forward[argument] for argument in before.arguments[user]],
                    before.labels[user],
                )
                key: Hashable = (label, *(sorted(mapped) if label in _UNORDERED else mapped))
                rivals.setdefault(key, []).append(user)
        for key, olds in rivals.items():
            news = self._by_arguments.get(key)
            if news and len(olds) == len(news) == 1:
                matching.pair(olds[0], news[0], "same operands")
            elif news:
                matching.pair_unique(olds, news, by_detail, "same operands")

    def _has_paired_arguments(self, user: int) -> bool:
        """A wide operation is asked once for each operand, so it resumes, and says yes only once."""
        arguments, forward = self._matching.before.arguments[user], self._matching.forward
        if len(arguments) <= _MOST_ARGUMENTS:
            return UNMATCHED not in map(forward.__getitem__, arguments)
        start = end = self._paired_so_far.get(user, 0)
        while end < len(arguments) and forward[arguments[end]] != UNMATCHED:
            end += 1
        self._paired_so_far[user] = end
        return start < end == len(arguments)

    def _arguments(self, a: int, b: int, key: Key) -> None:
        matching = self._matching
        before, after = matching.before, matching.after
        olds, news = before.arguments[a], after.arguments[b]
        if not matching.open_before(olds):
            return
        if before.labels[a] != after.labels[b] or before.labels[a] in _UNORDERED or len(olds) != len(news):
            matching.pair_unique(
                list(dict.fromkeys(olds)), list(dict.fromkeys(news)), key, "operand of a pair"
            )
            return
        for old, new in zip(olds, news):
            if key(before, old) == key(after, new):
                matching.pair(old, new, "operand of a pair")

    def _arguments_by_detail(self, a: int, b: int) -> None:
        self._arguments(a, b, by_detail)

    def _arguments_by_label(self, a: int, b: int) -> None:
        self._arguments(a, b, _by_label_unless_shared)

    def _users(self, a: int, b: int) -> tuple[list[int], list[int]]:
        matching = self._matching
        olds = matching.open_before(matching.before.users[a])
        # What else uses the same constant is no relative.
        if not olds or matching.before.labels[a] == "constant":
            return [], []
        return olds, matching.open_after(matching.after.users[b])

    def _users_by_detail(self, a: int, b: int) -> None:
        olds, news = self._users(a, b)
        if news:
            self._matching.pair_unique(olds, news, self._with_known_arguments(by_detail), "user of a pair")

    def _users_by_label(self, a: int, b: int) -> None:
        olds, news = self._users(a, b)
        if news:
            for key in (self._with_known_arguments(by_label), by_origin, by_label):
                self._matching.pair_unique(olds, news, key, "user of a pair")

    def _users_in_order(self, a: int, b: int) -> None:
        """Look-alikes that nothing has told apart. As many on both sides pair in program order."""
        olds, news = self._users(a, b)
        matching, key = self._matching, self._with_known_arguments(by_label)
        for alike, others in buckets(
            olds, news, lambda v: key(matching.before, v), lambda v: key(matching.after, v)
        ):
            if len(alike) == len(others):
                for old, new in zip(alike, others):
                    matching.pair(old, new, "order")

    def _with_known_arguments(self, key: Key) -> Key:
        matching = self._matching

        def extended(values: Values, value: int) -> Hashable:
            return key(values, value), _paired(matching, values, values.arguments[value][:_MOST_ARGUMENTS])

        return extended

    def _same_role(self, a: int, b: int) -> None:
        """The one unmatched operand of a pair, on each side: another operation does its job now."""
        matching = self._matching
        before, after = matching.before, matching.after
        olds, news = matching.open_before(before.arguments[a]), matching.open_after(after.arguments[b])
        if not olds or before.labels[a] != after.labels[b]:
            return
        by_place = before.labels[a] not in _UNORDERED and len(before.arguments[a]) == len(after.arguments[b])
        if not by_place and not len(set(olds)) == len(set(news)) == 1:
            return
        for old, new in zip(before.arguments[a], after.arguments[b]) if by_place else zip(olds, news):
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
    key: Key, anchors: dict[Values, dict[int, frozenset[int]]], values: Values, value: int
) -> Hashable:
    return key(values, value), anchors[values][value]


def _by_label_unless_shared(values: Values, value: int) -> Hashable:
    """A much-used constant must not be taken for another on the word of one user."""
    label = values.labels[value]
    return (label, len(values.users[value])) if label == "constant" else label


def _paired(matching: Matching, values: Values, items: tuple[int, ...]) -> frozenset[int]:
    """Those that have a partner, named by their value in `before`."""
    if values is matching.before:
        return frozenset([a for a in items if matching.forward[a] != UNMATCHED])
    return frozenset([a for b in items if (a := matching.backward[b]) != UNMATCHED])


def _can_stand_in(matching: Matching, user: int, old: int, new: int) -> bool:
    before, after = matching.before, matching.after
    if before.labels[old] in _FIXED or after.labels[new] in _FIXED:
        return False
    if before.labels[old] == after.labels[new]:
        return True
    leaves = not before.arguments[old], not after.arguments[new]
    if any(leaves):  # a parameter that became a constant, say
        return all(leaves) or "constant" in (before.labels[old], after.labels[new])
    # Two unrelated operations may pair once. Going on from there would zip any two chains together.
    shared = _paired(matching, before, before.arguments[old]) & _paired(matching, after, after.arguments[new])
    return bool(shared) or matching.evidence[user] != "same role"


def _anchors(matching: Matching, values: Values, downstream: bool) -> dict[int, frozenset[int]]:
    """For each unmatched value, the nearest paired ones in one direction; none if they are too many."""
    partner = matching.forward if values is matching.before else matching.backward
    neighbours = values.users if downstream else values.arguments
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
