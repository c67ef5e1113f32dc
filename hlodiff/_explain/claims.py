"""Gives each row of a ledger at most one owner."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import cached_property

from hlodiff._align.model import KernelGroup
from hlodiff._explain.explainer import Defect, Explainer, Explanation, NeutralChange, Symptom
from hlodiff._explain.finding import State
from hlodiff._explain.occurrences import both_whole, occurrences
from hlodiff._ir.kernels import Kernel
from hlodiff._ledger.module import Ledger, RowSet

# Kernels explain a rise in their rows only if they cost at least this share of it.
_LEAST_COVERAGE = 0.5
_RowKey = tuple[str, int]  # a kind of row, as the fields of `RowSet` list them, and its number among those
_COMPILES, _OUTSIDE = ("compiles", 0), ("outside kernels", 0)


class Claim:
    """The explanations that make one finding, and the rows that they own."""

    def __init__(self, explainer: Explainer | Symptom, state: State, ledger: Ledger) -> None:
        self.explainer = explainer
        self.state: State = state
        # For a resolved claim it reads backwards, so that the worse side is always `after`.
        self.ledger = ledger
        self.explanations: list[Explanation] = []
        self.side_effects: list[Claim] = []  # the refused explanations of its rows
        self.keys: set[_RowKey] = set()

    @property
    def rows(self) -> RowSet:
        return _rows(self.keys)

    def described(self, explanation: Explanation) -> Explanation:
        """One of its explanations, with the words that a defect may have left until they are needed."""
        if isinstance(self.explainer, Defect) and self.explainer.describe:
            return self.explainer.describe(self.ledger.after, explanation)
        return explanation

    @property
    def names_a_cause(self) -> bool:
        return not isinstance(self.explainer, Symptom) or self.explainer.names_a_cause

    @property
    def always_reported(self) -> bool:
        """Whether it is worth a hint however little it costs."""
        if isinstance(self.explainer, Defect):
            return not all(explanation.common for explanation in self.explanations)
        return isinstance(self.explainer, NeutralChange)


def _rows(keys: Collection[_RowKey]) -> RowSet:
    time = frozenset([number for account, number in keys if account == "time"])
    memory = frozenset([number for account, number in keys if account == "memory"])
    return RowSet(time, memory, _COMPILES in keys, _OUTSIDE in keys)


class Claims:
    """The claims on one ledger. The first explanation that accounts for a row keeps it."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._owners: dict[_RowKey, Claim] = {}
        self._unclaimed: RowSet | None = None
        self._claims: dict[object, Claim] = {}
        self._refused: list[tuple[Explainer | Symptom, State, Explanation]] = []

    def unclaimed(self) -> RowSet:
        if self._unclaimed is None:
            owned = _rows(self._owners)
            time = frozenset(range(len(self.ledger.time_rows))) - owned.time
            memory = frozenset(range(len(self.ledger.memory_rows))) - owned.memory
            self._unclaimed = RowSet(time, memory, not owned.compiles, not owned.outside_kernels)
        return self._unclaimed

    def run(self, explainer: Explainer) -> None:
        for state, explanation in occurrences(explainer, self.ledger):
            self.offer(explainer, state, explanation)

    def release_memory(self, of: Callable[[Claim], bool]) -> None:
        """Frees the memory rows of the claims that `of` accepts."""
        for claim in filter(of, self._claims.values()):
            for key in [key for key in claim.keys if key[0] == "memory"]:
                claim.keys.remove(key)
                del self._owners[key]
        self._unclaimed = None

    def run_symptom(self, symptom: Symptom) -> None:
        ledger = self.ledger
        if not both_whole(ledger):
            return
        states: tuple[State, ...] = ("new", "resolved") if ledger.alignment.two_sided else ("new",)
        for state in states:
            view = self._view(state)
            for explanation in symptom.find(view, self.unclaimed()) if view.rose else ():
                self.offer(symptom, state, explanation)

    def offer(self, explainer: Explainer | Symptom, state: State, explanation: Explanation) -> None:
        """It gets the free rows if it accounts for them. Else it may be a side effect of their owner."""
        view = self._view(state)
        key = id(explainer), state, explanation.kind, explanation.location
        claim = self._claims.get(key) or Claim(explainer, state, view)
        if state == "existing":
            if not explanation.common:
                self._add(key, claim, explanation, set())
            return
        wanted = self._wanted(explanation, view, with_buffers=not isinstance(explainer, Symptom))
        free = {row for row in wanted if row not in self._owners}
        if state == "resolved":
            free = self._not_risen(free)
        is_repeat = bool(wanted) and not free and key in self._claims
        if self._mostly_taken(explanation, claim):
            self._refused.append((explainer, state, explanation))
        elif is_repeat or _accounts_for(explanation, _rows(free), claim):
            self._add(key, claim, explanation, free)
        elif isinstance(explainer, Defect) and not explanation.common:
            self._add(key, claim, explanation, set())  # still a defect, although its rows do not show it
        else:
            self._refused.append((explainer, state, explanation))

    def run_remark(self, explainer: Explainer) -> None:
        """For what only describes a change, and claims no row."""
        for state, explanation in occurrences(explainer, self.ledger):
            owner = self._owner(explanation)
            if owner is None or owner.explainer.rule != explainer.rule:
                key = id(explainer), state, explanation.kind
                claim = self._claims.get(key) or Claim(explainer, state, self._view(state))
                self._add(key, claim, explanation, set())

    def settled(self) -> list[Claim]:
        """All claims. A refused explanation becomes a side effect of the claim that owns its rows."""
        effects: dict[object, Claim] = {}
        for explainer, state, explanation in self._refused:
            owner = self._owner(explanation)
            if owner and owner.state == state:
                key = owner, id(explainer), explanation.kind
                if key not in effects:
                    effects[key] = Claim(explainer, state, owner.ledger)
                    owner.side_effects.append(effects[key])
                effects[key].explanations.append(explanation)
        return list(self._claims.values())

    def _not_risen(self, keys: set[_RowKey]) -> set[_RowKey]:
        """The rows of those accounts that did not rise: a rise must not hide in an improvement."""
        net = self.ledger.net(_rows(keys))
        rises = {"time": max(net.ns, net.busy_ns), "memory": net.memory_bytes, "compiles": net.compile_size}
        return {key for key in keys if rises.get(key[0], 0) <= 0}

    def _view(self, state: State) -> Ledger:
        return self.ledger.backwards if state == "resolved" else self.ledger

    def _add(self, key: object, claim: Claim, explanation: Explanation, rows: set[_RowKey]) -> None:
        self._claims[key] = claim
        claim.explanations.append(explanation)
        claim.keys |= rows
        if rows:
            self._owners.update(dict.fromkeys(rows, claim))
            self._unclaimed = None

    def _owner(self, explanation: Explanation) -> Claim | None:
        keys = [*self._time_keys(explanation.kernels), *sorted(_keys(explanation.rows))]
        return next(filter(None, map(self._owners.get, keys)), None)

    def _group_of(self, kernel: Kernel) -> KernelGroup:
        return self.ledger.alignment.groups[self.ledger.row_of[kernel]]

    def _time_keys(self, kernels: Iterable[Kernel]) -> list[_RowKey]:
        return [("time", self.ledger.row_of[kernel]) for kernel in kernels]

    def _wanted(self, explanation: Explanation, view: Ledger, with_buffers: bool) -> set[_RowKey]:
        own = (*explanation.kernels, *explanation.serving)
        time_keys = set(self._time_keys((*own, *explanation.replaced)))
        wanted = time_keys | _keys(explanation.rows)
        for _, number in time_keys if with_buffers else ():
            group = view.time_rows[number].group
            for kernel in (*group.before, *group.after) if group.status != "same" else ():
                wanted.update(("memory", n) for n in self._memory_rows_of.get(kernel, ()))
        return wanted

    @cached_property
    def _memory_rows_of(self) -> dict[Kernel, list[int]]:
        """The memory rows that go with each kernel."""
        made: dict[Kernel, list[int]] = {}
        for number, row in enumerate(self.ledger.memory_rows):
            for buffer in filter(None, (row.before, row.after)):
                unchanged = buffer.writer and self._group_of(buffer.writer).status == "same"
                # If its writer is unchanged, a temporary is live at the peak because of its last reader.
                kernel = buffer.last_reader if unchanged and buffer.kind == "temporary" else buffer.writer
                if kernel:
                    made.setdefault(kernel, []).append(number)
        return made

    def _mostly_taken(self, explanation: Explanation, claim: Claim) -> bool:
        """Whether other claims own all the rows that it names, or else most of its kernels' time."""

        def taken(key: _RowKey) -> bool:
            return self._owners.get(key, claim) is not claim

        if chosen := _keys(explanation.rows):
            return all(map(taken, chosen))
        costs = [claim.ledger.after.ns(kernel) or 1 for kernel in explanation.kernels]
        lost = sum(cost for cost, key in zip(costs, self._time_keys(explanation.kernels)) if taken(key))
        return lost > sum(costs) - lost


def _keys(rows: RowSet) -> set[_RowKey]:
    keys = {("time", number) for number in rows.time} | {("memory", number) for number in rows.memory}
    if rows.compiles:
        keys.add(_COMPILES)
    if rows.outside_kernels:
        keys.add(_OUTSIDE)
    return keys


def _accounts_for(explanation: Explanation, rows: RowSet, claim: Claim) -> bool:
    """A cause must have made its rows costlier, and be large enough to have done so."""
    ledger = claim.ledger
    net = ledger.net(rows)
    own_ns = ledger.after.of({*explanation.kernels, *explanation.serving}).ns
    if not explanation.rows.time and own_ns < _LEAST_COVERAGE * net.ns:
        return False
    rises = (
        net.ns,
        net.busy_ns,
        net.host_calls,
        net.memory_bytes,
        net.compile_size,
        ledger.measured(rows) or 0,
    )
    return max(rises) > 0 or isinstance(claim.explainer, NeutralChange)
