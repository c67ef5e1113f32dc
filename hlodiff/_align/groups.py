"""Reads off from the matched values what happened to the kernels."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from hlodiff._align.matching import UNMATCHED, Matching, buckets
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Computation, Instruction
from hlodiff._ir.opcodes import MOVEMENT

# Counting both sides. Only a pure split or merge may be larger.
_LARGEST_GROUP = 8
_NEIGHBOUR_ROUNDS = 6
Members = tuple[list[Kernel], list[Kernel]]
KernelKey = Callable[[int, Kernel], Hashable]


class Grouping:
    """Sides are numbered: 0 is before and 1 is after."""

    def __init__(self, matching: Matching, kernels: Members) -> None:
        self._matching = matching
        self._values = matching.before, matching.after
        self._kernels = kernels
        self._tuple_places: dict[Computation, dict[Instruction, tuple[int, bool]]] = {}
        self._placeable = {*kernels[0], *kernels[1]}
        self._groups: tuple[dict[Kernel, Members], ...] = ({}, {})
        self._closed: set[int] = set()  # ids of the groups whose kernel is unchanged: nothing joins those

    def run(self) -> list[Members]:
        self._pair_alike(self._exact, close=True)
        self._link(self._own_outputs)
        self._pair_alike(self._same_outputs)
        self._pair_by_neighbours(self._digest)
        self._link(self._computed, leftovers_only=True)
        self._pair_by_neighbours(lambda _, kernel: kernel.root.opcode)
        for side in (0, 1):
            for kernel in self._loose(side):
                self._attach(side, kernel)
        self._pair_by_neighbours(
            lambda side, kernel: bool(self._values[side].work[kernel].computed) and kernel.role
        )
        self._pair_unplaced()
        for side in (0, 1):
            for kernel in self._loose(side):
                self._group(side, kernel)
        return list({id(group): group for groups in self._groups for group in groups.values()}.values())

    def _loose(self, side: int) -> list[Kernel]:
        return [kernel for kernel in self._kernels[side] if kernel not in self._groups[side]]

    def _group(self, side: int, kernel: Kernel) -> Members:
        if kernel not in self._groups[side]:
            self._groups[side][kernel] = ([], [kernel]) if side else ([kernel], [])
        return self._groups[side][kernel]

    def _pair(self, old: Kernel, new: Kernel) -> None:
        group = self._groups[0][old] = self._groups[1][new] = ([old], [new])
        if old.digest == new.digest:
            self._closed.add(id(group))

    def _join(self, old: Kernel, new: Kernel) -> bool:
        first = self._groups[0].get(old) or ([old], [])
        second = self._groups[1].get(new) or ([], [new])
        if first is second:
            return True
        if id(first) in self._closed or id(second) in self._closed:
            return False
        sizes = [len(first[side]) + len(second[side]) for side in (0, 1)]
        if sum(sizes) > _LARGEST_GROUP and (
            min(sizes) > 1 or self._is_heavy(0, old) or self._is_heavy(1, new)
        ):
            return False
        small, large = sorted((first, second), key=lambda group: len(group[0]) + len(group[1]))
        for side in (0, 1):
            large[side].extend(small[side])
            self._groups[side].update(dict.fromkeys(small[side], large))
        self._groups[0][old] = self._groups[1][new] = large
        return True

    def _is_heavy(self, side: int, kernel: Kernel) -> bool:
        labels = self._values[side].labels
        return any(labels[v] in ("matmul", "convolution") for v in self._values[side].work[kernel].computed)

    # Values are named by their number in `before`, so that keys of the two sides compare.

    def _named(self, side: int, values: Iterable[int]) -> list[int]:
        if side:
            return [a for b in values if (a := self._matching.backward[b]) != UNMATCHED]
        return [a for a in values if self._matching.forward[a] != UNMATCHED]

    def _digest(self, _: int, kernel: Kernel) -> Hashable:
        return kernel.digest

    def _exact(self, side: int, kernel: Kernel) -> Hashable:
        outputs = self._same_outputs(side, kernel)
        return outputs and (outputs, kernel.digest)

    def _same_outputs(self, side: int, kernel: Kernel) -> Hashable:
        work = self._values[side].work[kernel]
        outputs = frozenset(
            self._named(side, work.computed[:1] if kernel.role == "control" else work.outputs)
        )
        return outputs and (
            outputs,
            kernel.role,
            not outputs.isdisjoint(self._named(side, work.computed[-64:])),
        )

    def _own_outputs(self, side: int, kernel: Kernel) -> list[int]:
        """What a kernel computes and hands on. A heavy operation counts even if an epilogue follows it."""
        values = self._values[side]
        work = values.work[kernel]
        heavy = [v for v in work.computed if v in values.landmark_set]
        own = set(work.computed)
        return heavy + [v for v in work.outputs if v in own and values.arguments[v]]

    def _computed(self, side: int, kernel: Kernel) -> list[int]:
        values = self._values[side]
        return [v for v in values.work[kernel].computed if values.arguments[v]]

    def _context(self, side: int, kernels: list[Kernel]) -> frozenset[int]:
        groups = self._groups[side]
        return frozenset(id(groups[k]) for k in kernels[:32] if k in groups)

    def _neighbour_keys(self) -> tuple[KernelKey, ...]:
        def consumers(side: int, kernel: Kernel) -> Hashable:
            direct = [
                k
                for c in kernel.consumers[:32]
                for k in (c.consumers[:32] if c.role == "continuation" else [c])
            ]
            return self._context(side, direct)

        def producers(side: int, kernel: Kernel) -> Hashable:
            return self._context(side, kernel.producers)

        def both(side: int, kernel: Kernel) -> Hashable:
            found = consumers(side, kernel), producers(side, kernel)
            return any(found) and found

        return both, consumers, producers

    def _places_in_tuples(self, side: int, kernel: Kernel) -> Hashable:
        """Tells apart equal kernels that only feed the results, or the same loop."""
        body, places = kernel.computation, self._tuple_places
        if body not in places:
            tuples = (i for i in body.instructions if i.form.opcode == "tuple")
            places[body] = {
                operand: (n, i is body.root) for i in tuples for n, operand in enumerate(i.operands)
            }
        place = places[body].get(kernel.instruction)
        return place and (place, self._context(side, kernel.consumers))

    def _pair_unique(self, olds: list[Kernel], news: list[Kernel], key: KernelKey) -> list[Members]:
        """Pairs the kernels that have a key to themselves. Returns the buckets that were ambiguous."""
        olds, news = (
            [k for k in olds if k not in self._groups[0]],
            [k for k in news if k not in self._groups[1]],
        )
        ambiguous = []
        for alike, others in buckets(olds, news, lambda k: key(0, k), lambda k: key(1, k)):
            if len(alike) == len(others) == 1:
                self._pair(alike[0], others[0])
            else:
                ambiguous.append((alike, others))
        return ambiguous

    def _pair_alike(self, key: KernelKey, close: bool = False) -> None:
        """Kernels with one key, like all that fill a buffer with zeros, are told apart by neighbours."""
        ambiguous = self._pair_unique(self._kernels[0], self._kernels[1], key)
        for _ in range(_NEIGHBOUR_ROUNDS):
            placed = len(self._groups[0])
            for tie_breaker in (*self._neighbour_keys(), self._places_in_tuples):
                for alike, others in ambiguous:
                    self._pair_unique(alike, others, tie_breaker)
                ambiguous = [
                    bucket for bucket in ambiguous if any(k not in self._groups[0] for k in bucket[0])
                ]
            if len(self._groups[0]) == placed:
                break
        for alike, others in ambiguous:
            olds, news = (
                [k for k in alike if k not in self._groups[0]],
                [k for k in others if k not in self._groups[1]],
            )
            if close and (len(olds) != len(news) or any(k.consumers for k in olds)):
                continue  # their neighbours may yet be placed, and tell which is which
            for twins, other_twins in buckets(olds, news, lambda k: k.digest, lambda k: k.digest):
                for old, new in zip(twins, other_twins):
                    self._pair(old, new)
            for old, new in zip(
                (k for k in olds if k not in self._groups[0]), (k for k in news if k not in self._groups[1])
            ):
                self._pair(old, new)

    def _pair_by_neighbours(self, key: KernelKey) -> None:
        for _ in range(_NEIGHBOUR_ROUNDS):
            placed = len(self._groups[0])
            olds, news = self._loose(0), self._loose(1)
            for context in self._neighbour_keys() if olds and news else ():

                def placed_alike(side: int, kernel: Kernel, context: KernelKey = context) -> Hashable:
                    own = key(side, kernel)
                    around = own and context(side, kernel)
                    return around and (own, around)

                self._pair_unique(olds, news, placed_alike)
            if len(self._groups[0]) == placed:
                break

    def _pair_unplaced(self) -> None:
        """Equal kernels about which the values say nothing at all."""

        def key(side: int, kernel: Kernel) -> Hashable:
            return not self._named(side, self._values[side].work[kernel].outputs) and kernel.digest

        self._pair_unique(self._loose(0), self._loose(1), key)

    def _holders(
        self, side: int, values_of: Callable[[int, Kernel], list[int]], kernels: list[Kernel]
    ) -> dict[int, list[Kernel]]:
        holders = defaultdict(list)
        for kernel in kernels:
            for value in dict.fromkeys(self._named(side, values_of(side, kernel))):
                holders[value].append(kernel)
        return holders

    def _link(self, values_of: Callable[[int, Kernel], list[int]], leftovers_only: bool = False) -> None:
        """Joins kernels that hold the same values, those with heavy operations in common first."""
        olds, news = (self._holders(side, values_of, self._loose(side)) for side in (0, 1))
        weights: Counter[tuple[Kernel, Kernel]] = Counter()
        for value, holders in olds.items():
            others = news.get(value, ())
            # A value that several kernels hold is a clone, and says little about which is which.
            if len(holders) == len(others) == 1 or (leftovers_only and len(holders) * len(others) <= 16):
                weight = (
                    1000 if value in self._values[0].landmark_set else 16 // (len(holders) * len(others) or 1)
                )
                weights.update({(old, new): weight for old in holders for new in others})
        for (old, new), _ in weights.most_common():
            if not leftovers_only:
                self._join(old, new)
            elif old not in self._groups[0] and new not in self._groups[1]:
                self._pair(old, new)

    def _attach(self, side: int, kernel: Kernel) -> None:
        """Puts a kernel without a counterpart with the one that absorbed or shed its work."""
        for other in self._absorbers(side, kernel):
            if kernel in self._groups[side] or (
                self._join(other, kernel) if side else self._join(kernel, other)
            ):
                return

    def _absorbers(self, side: int, kernel: Kernel) -> Iterator[Kernel]:
        opposite = self._values[1 - side]
        partner = self._matching.backward if side else self._matching.forward
        computed = self._computed(side, kernel)
        votes = Counter(
            k
            for v in computed
            if partner[v] != UNMATCHED
            for k in opposite.holders[partner[v]][:32]
            if k in self._placeable
        )
        # Clones make many kernels hold the same values; the one that this kernel feeds is the likeliest.
        fed = {k for c in kernel.consumers[:8] for k in self._groups[side].get(c, ([], []))[1 - side]}
        yield from sorted(votes, key=lambda other: (other not in fed, -votes[other]))
        # Values do not show data movement or the stages of a reduction, so opcodes must.
        opcodes = Counter(
            i.opcode
            for i in kernel.members()
            if i.opcode not in ("parameter", "bitcast", "constant", "tuple")
        )
        is_stage = not opcodes.keys().isdisjoint(("reduce", "reduce-window"))
        neighbours = (
            (*kernel.producers[:4], *kernel.consumers[:4])
            if not computed
            else (*kernel.consumers[:4], *kernel.producers[:4])
        )
        for neighbour in neighbours:
            group = self._groups[side].get(neighbour)
            if group is None or not group[1 - side] or id(group) in self._closed:
                continue
            theirs, ours = (
                Counter(i.opcode for k in group[s] for i in k.members()) for s in (1 - side, side)
            )
            if (
                is_stage and not computed and neighbour in kernel.producers
            ):  # the second half of a split-K matmul
                yield group[1 - side][0]
            elif (is_stage and theirs["reduce"] and not votes) or (
                opcodes and opcodes.keys() <= MOVEMENT and all(theirs[op] > ours[op] for op in opcodes)
            ):
                yield group[1 - side][0]
