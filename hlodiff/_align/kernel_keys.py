"""Ways to tell that two kernels, one of each side, belong together. An empty key pairs nothing."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from hlodiff._align.grouping import DraftGroup, Grouping
from hlodiff._align.matching import scope_and_direction
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Computation, Instruction

KernelKey = Callable[[int, Kernel], Hashable]
_MOST_NEIGHBOURS = 32  # that make up a key; more would make a much-read kernel quadratic


class KernelKeys:
    def __init__(self, grouping: Grouping) -> None:
        self._grouping = grouping
        self._tuple_places: dict[Computation, dict[Instruction, tuple[int, bool]]] = {}
        self.by_neighbours: tuple[KernelKey, ...] = (self._both_neighbours, self.consumers, self.producers)

    def outputs(self, side: int, kernel: Kernel) -> Hashable:
        """The values that it hands on, and whether it computes them or only moves them."""
        work = self._grouping.values[side].of_kernel[kernel]
        given = work.computed[:1] if kernel.role == "control" else work.outputs
        paired = frozenset(self._grouping.paired(side, given))
        return paired and (paired, kernel.role, not set(given).isdisjoint(work.computed))

    def outputs_and_work(self, side: int, kernel: Kernel) -> Hashable:
        outputs = self.outputs(side, kernel)
        return outputs and (outputs, kernel.digest)

    def work(self, side: int, kernel: Kernel) -> Hashable:
        return kernel.digest

    def work_without_outputs(self, side: int, kernel: Kernel) -> Hashable:
        """For kernels about which the values say nothing at all."""
        return not self.outputs(side, kernel) and kernel.digest

    def root(self, side: int, kernel: Kernel) -> Hashable:
        return kernel.root.opcode

    def any_computation(self, side: int, kernel: Kernel) -> Hashable:
        return bool(self._grouping.values[side].of_kernel[kernel].computed) and kernel.role

    def place_in_tuple(self, side: int, kernel: Kernel) -> Hashable:
        """Tells apart equal kernels that only feed the results, or the same loop."""
        place = self._place(kernel)
        return place and (place, self.consumers(side, kernel))

    def scope_and_direction(self, side: int, kernel: Kernel) -> Hashable:
        """Tells a kernel of the forward pass from its recomputation in the backward pass."""
        return scope_and_direction(kernel.instruction.metadata)

    def result_shape(self, side: int, kernel: Kernel) -> Hashable:
        """For a kernel that computes an array of its loop's next state, or of the module's result."""
        outer = kernel.parent if kernel.parent and kernel.parent.role == "wrapper" else kernel
        place, shape = self._place(outer), kernel.instruction.shape
        if not (place and place[1] and shape.count > 1 and self._grouping.computed(side, kernel)):
            return None
        return shape.logical, outer.parent and self._grouping.draft_of[side].get(outer.parent)

    def _place(self, kernel: Kernel) -> tuple[int, bool] | None:
        """Its index in a tuple that holds it, and whether that is the root."""
        body = kernel.computation
        if body not in self._tuple_places:
            tuples = (i for i in body.instructions if i.opcode == "tuple")
            self._tuple_places[body] = {
                o: (n, i is body.root) for i in tuples for n, o in enumerate(i.operands)
            }
        return self._tuple_places[body].get(kernel.instruction)

    def _groups(self, side: int, kernels: list[Kernel]) -> frozenset[DraftGroup]:
        draft_of = self._grouping.draft_of[side]
        return frozenset(draft_of[k] for k in kernels[:_MOST_NEIGHBOURS] if k in draft_of)

    def consumers(self, side: int, kernel: Kernel) -> frozenset[DraftGroup]:
        users = []
        for consumer in kernel.consumers[:_MOST_NEIGHBOURS]:
            if consumer.role == "continuation":
                users += consumer.consumers[:_MOST_NEIGHBOURS]
            else:
                users.append(consumer)
        return self._groups(side, users)

    def producers(self, side: int, kernel: Kernel) -> Hashable:
        return self._groups(side, kernel.producers)

    def _both_neighbours(self, side: int, kernel: Kernel) -> Hashable:
        found = self.consumers(side, kernel), self.producers(side, kernel)
        return any(found) and found
