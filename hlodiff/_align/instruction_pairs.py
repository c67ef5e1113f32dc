"""Pairs the instructions inside a kernel group."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial

from hlodiff._align.differences import differences
from hlodiff._align.matching import UNMATCHED, Matching, buckets
from hlodiff._align.model import KernelGroup, Pair
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.tuples import leaves

KernelOf = dict[Instruction, Kernel]


def instructions_in(kernels: tuple[Kernel, ...]) -> KernelOf:
    return {i: kernel for kernel in kernels for i in (*kernel.members(), kernel.instruction)}


class GroupPairing:
    def __init__(self, group: KernelGroup, matching: Matching | None) -> None:
        self._group, self._matching = group, matching
        self._kernel_of = instructions_in(group.before), instructions_in(group.after)
        self._partner: dict[Instruction, tuple[Instruction, str]] = {}
        self._taken: set[Instruction] = set()

    def run(self) -> list[Pair]:
        self._pair_equal_bodies()
        if self._matching is not None and len(self._partner) < min(map(len, self._kernel_of)):
            for strict in (True, False):
                self._pair_by(partial(self._by_value, strict=strict), "")
            self._pair_by(self._by_computed_value, "")
        self._pair_by(lambda _, i: i.form.digest, "same form")
        self._pair_by(
            lambda _, i: i.opcode != "constant" and (i.opcode, i.shape.count), "same opcode and size"
        )
        self._pair_operands()
        self._pair_by(lambda _, i: is_fusion(i), "same group")
        return self._listed()

    def _add(self, old: Instruction, new: Instruction, evidence: str) -> None:
        if old not in self._partner and new not in self._taken:
            self._partner[old] = new, evidence
            self._taken.add(new)

    def _pair_equal_bodies(self) -> None:
        def digest(kernel: Kernel) -> Hashable:
            return is_fusion(kernel.instruction) and kernel.instruction.callees[0].canonical.digest

        for olds, news in buckets(self._group.before, self._group.after, digest, digest):
            todo = [(old.instruction, new.instruction) for old, new in zip(olds, news)]
            for old, new in todo:
                if is_fusion(old) and old not in self._partner:
                    todo += zip(old.callees[0].canonical.order, new.callees[0].canonical.order)
                self._add(old, new, "same body")

    def _value(self, side: int, instruction: Instruction) -> int:
        """The instruction's value, by its number in `before`; UNMATCHED if it has no partner."""
        assert self._matching is not None
        values = self._matching.after if side else self._matching.before
        found: list[int] = leaves(values.of.get(instruction, ()))
        if not found:
            return UNMATCHED
        if side:
            return self._matching.backward[found[0]]
        return found[0] if self._matching.forward[found[0]] != UNMATCHED else UNMATCHED

    def _by_value(self, side: int, instruction: Instruction, strict: bool) -> Hashable:
        value = self._value(side, instruction)
        return value != UNMATCHED and (value, instruction.form.digest if strict else instruction.opcode)

    def _by_computed_value(self, side: int, instruction: Instruction) -> Hashable:
        """The same value from another opcode, as when a dot becomes a library call."""
        assert self._matching is not None
        values = self._matching.after if side else self._matching.before
        value = self._value(side, instruction)
        own = values.computes(instruction) and not is_fusion(instruction)
        return value != UNMATCHED and own and (value,)

    def _pair_by(self, key: Callable[[int, Instruction], Hashable], evidence: str) -> None:
        """Without `evidence`, the key is a value, and the evidence is what paired that."""
        # Last first: of several clones, that in the kernel which gives the result is the one that stayed.
        olds = [i for i in reversed(self._kernel_of[0]) if i not in self._partner]
        news = [i for i in reversed(self._kernel_of[1]) if i not in self._taken]
        for alike, others in buckets(olds, news, lambda i: key(0, i), lambda i: key(1, i)):
            # Without a value to go by, only a lone candidate is safe.
            if not evidence or len(alike) == len(others) == 1 or is_fusion(alike[0]):
                for old, new in zip(alike, others):
                    self._add(old, new, evidence or self._evidence(old))

    def _evidence(self, old: Instruction) -> str:
        assert self._matching is not None
        return self._matching.evidence[self._value(0, old)]

    def _pair_operands(self) -> None:
        for old in reversed(self._kernel_of[0]):
            if old in self._partner:
                for first, second in zip(old.operands, self._partner[old][0].operands):
                    if (
                        first.opcode == second.opcode
                        and first in self._kernel_of[0]
                        and second in self._kernel_of[1]
                    ):
                        self._add(first, second, "operand of a pair")

    def _listed(self) -> list[Pair]:
        """In the order of `before`, with each new instruction ahead of the next paired one."""
        olds, news = self._kernel_of
        ahead: dict[Instruction, list[Pair]] = {}
        waiting: list[Pair] = []
        for new, kernel in news.items():
            if new in self._taken:
                ahead[new], waiting = waiting, []
            else:
                waiting.append(Pair(None, new, None, kernel, ""))
        pairs = []
        for old, kernel in olds.items():
            if old in self._partner:
                new, evidence = self._partner[old]
                pairs += [*ahead[new], Pair(old, new, kernel, news[new], evidence, differences(old, new))]
            else:
                pairs.append(Pair(old, None, kernel, None, ""))
        return pairs + waiting
