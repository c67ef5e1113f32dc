"""Follows a value through fusions, tuples and loops, back to the operation that computes it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from hlodiff._cost.wire import device_count, is_collective
from hlodiff._explain.cache import cached_weakly
from hlodiff._ir.kernels import Kernel, Program, is_fusion
from hlodiff._ir.model import Computation, Instruction
from hlodiff._ir.opcodes import ELEMENTWISE, MOVEMENT, base_opcode, heavy_work
from hlodiff._ledger.pricing import PricedProgram

_MOST_STEPS = 400  # of one walk, which keeps the search linear in the size of a module
_DEVICE_NUMBERS = ("partition-id", "replica-id")
_PASS_THROUGH = ("bitcast", "opt-barrier", "async-update")
_LIGHT = ELEMENTWISE | MOVEMENT | {"bitcast-convert", "slice", "concatenate", "pad"}


class SmallSlice(NamedTuple):
    """A dynamic-slice that keeps at most half of a value."""

    kernel: Kernel
    instruction: Instruction
    parts: int  # it keeps one of so many
    by_device: bool  # which one depends on the device, and not on a loop's counter or on data
    sources: tuple[Instruction, ...]  # what was computed in full for it, nearest first

    @property
    def gathers(self) -> list[Instruction]:
        return [i for i in self.sources if base_opcode(i.form) == "all-gather"]

    @property
    def heavy(self) -> list[Instruction]:
        return [i for i in self.sources if _is_heavy(i)]


def _is_heavy(instruction: Instruction) -> bool:
    heavy = heavy_work(instruction.form) is not None and not is_collective(instruction)
    return heavy or instruction.opcode in ("rng-bit-generator", "reduce-window")


@cached_weakly
def dataflow_of(side: PricedProgram) -> Dataflow:
    return Dataflow(side.program, list(side.instructions("dynamic-slice")))


class Dataflow:
    def __init__(self, program: Program, slices: list[tuple[Kernel, Instruction]]) -> None:
        self.program, self._slices = program, slices

    @cached_property
    def _computation_of(self) -> dict[Instruction, Computation]:
        return {i: c for c in self.program.module.computations.values() for i in c.instructions}

    @cached_property
    def _callers(self) -> dict[Computation, Instruction]:
        return {callee: i for i in self._computation_of for callee in i.callees}

    def kernel_of(self, instruction: Instruction) -> Kernel | None:
        current: Instruction | None = instruction
        while current is not None and current not in self.program.kernel_of:
            current = self._callers.get(self._computation_of[current])
            if current is not None and not is_fusion(current):
                return None
        return self.program.kernel_of[current] if current else None

    def producer(self, instruction: Instruction) -> Instruction:
        """The operation that computes a value. A loop's state leads back only where it never changes."""
        path: list[int] = []  # the tuple indices that lead to the value
        for _ in range(_MOST_STEPS):
            opcode, operands = instruction.opcode, instruction.operands
            if opcode == "get-tuple-element" and operands:
                path.append(instruction.form.index)
                instruction = operands[0]
            elif opcode == "tuple" and path and path[-1] < len(operands):
                instruction = operands[path.pop()]
            elif opcode in ("fusion", "call", "async-start") and instruction.callees:
                instruction = instruction.callees[0].root
            elif operands and (opcode.endswith("-done") or opcode in _PASS_THROUGH):
                instruction = operands[0]
            elif opcode == "parameter" and (given := self._operand_for(instruction, path)):
                instruction = given
            else:
                break
        return instruction

    def _operand_for(self, parameter: Instruction, path: list[int]) -> Instruction | None:
        caller = self._callers.get(self._computation_of[parameter])
        number = int(parameter.form.argument)
        if caller is None or number >= len(caller.operands) or caller.opcode == "conditional":
            return None
        if caller.opcode == "while" and not (path and _returns_unchanged(caller, parameter, path[-1])):
            return None
        return caller.operands[number]

    def upstream(self, start: Instruction, through: Callable[[Instruction], bool]) -> Iterator[Instruction]:
        """The producers of a value, nearest first. The walk goes on past those that `through` accepts."""
        queue = [self.producer(start)]
        seen = set(queue)
        for instruction in queue:
            yield instruction
            if len(queue) < _MOST_STEPS and through(instruction):
                fresh = [m for m in dict.fromkeys(map(self.producer, instruction.operands)) if m not in seen]
                seen.update(fresh)
                queue += fresh

    def argument(self, value: Instruction) -> Instruction | None:
        """The program's argument of which a value is a copy, a cast or a slice."""
        moves = MOVEMENT | {"slice", "dynamic-slice"}
        current = self.producer(value)
        for _ in range(_MOST_STEPS):
            if current.opcode not in moves or not current.operands:
                break
            current = self.producer(current.operands[0])
        return (
            current
            if current.opcode == "parameter" and self._computation_of[current] is self.program.module.entry
            else None
        )

    @cached_property
    def small_slices(self) -> list[SmallSlice]:
        if device_count(self.program.module) < 2:
            return []
        return [found for kernel, i in self._slices if (found := self._small_slice(kernel, i))]

    def small_slices_of(self, source: Instruction) -> list[SmallSlice]:
        return self._small_slices_by_source[source]

    @cached_property
    def _small_slices_by_source(self) -> dict[Instruction, list[SmallSlice]]:
        found: dict[Instruction, list[SmallSlice]] = {}
        for small_slice in self.small_slices:
            for source in small_slice.sources:
                found.setdefault(source, []).append(small_slice)
        return found

    def _small_slice(self, kernel: Kernel, instruction: Instruction) -> SmallSlice | None:
        if not instruction.operands or instruction.shape.count < 2:
            return None
        whole = instruction.operands[0]
        parts = whole.shape.count // instruction.shape.count
        if parts < 2:
            return None
        offsets = (i for index in instruction.operands[1:] for i in self.upstream(index, _is_scalar))
        by_device = any(i.opcode in _DEVICE_NUMBERS for i in offsets)

        def is_whole(producer: Instruction) -> bool:
            return sum(leaf.count for _, leaf in producer.shape.leaves()) > instruction.shape.count

        def through(producer: Instruction) -> bool:
            light = producer.opcode in _LIGHT or base_opcode(producer.form) == "all-gather"
            return is_whole(producer) and (light or (by_device and _is_heavy(producer)))

        sources = tuple(filter(is_whole, self.upstream(whole, through)))
        return SmallSlice(kernel, instruction, parts, by_device, sources)

    @cached_property
    def only_sliced(self) -> set[Kernel]:
        """The kernels of whose results each device keeps only its own part."""
        slices = [each for each in self.small_slices if each.by_device]
        sources = [source for each in slices for source in each.sources]
        return set(self.only_for({each.kernel for each in slices}, sources))

    def wasted(self, operations: Iterable[Instruction]) -> list[tuple[Kernel, Instruction]]:
        """Those of these operations that lie in such a kernel."""
        return [(k, i) for i in operations if (k := self.kernel_of(i)) and k in self.only_sliced]

    def serving(self, small_slice: SmallSlice) -> list[Kernel]:
        """All the kernels that run only for this slice."""
        numbers = (k for k in small_slice.kernel.producers if k.instruction.opcode in _DEVICE_NUMBERS)
        return [
            *(k for k, _ in self.wasted(small_slice.sources)),
            small_slice.kernel,
            *numbers,
        ]

    def only_for(self, readers: set[Kernel], producers: list[Instruction]) -> list[Kernel]:
        """The kernels of these operations whose results go to nothing but these readers and each other."""
        kernels = {k for producer in producers if (k := self.kernel_of(producer))} - readers
        kept = set(readers)
        for kernel in sorted(kernels, key=lambda k: -k.index):
            if all(reader in kept for reader in self.readers(kernel)):
                kept.add(kernel)
        return sorted(kept - readers, key=lambda k: k.index)

    def readers(self, kernel: Kernel) -> list[Kernel | None]:
        """The kernels that read a result, behind `*-done`. None stands for the computation's own result."""
        wrapped = kernel.parent if kernel.parent and kernel.parent.role == "wrapper" else None
        start = wrapped if wrapped and kernel.instruction is kernel.computation.root else kernel
        users, found = start.computation.users, list[Kernel | None]()
        queue = [start.instruction]
        for value in queue:
            found += [None] if value is start.computation.root else []
            for user in users[value] if len(queue) < _MOST_STEPS else ():
                reader = self.program.kernel_of.get(user)
                if reader is None or reader.role == "continuation":
                    queue.append(user)
                else:
                    found.append(self._unwrapped(reader))
        return found

    def _unwrapped(self, kernel: Kernel) -> Kernel:
        if kernel.role != "wrapper":
            return kernel
        return self.program.kernel_of.get(kernel.instruction.callees[0].root, kernel)


def _returns_unchanged(loop: Instruction, parameter: Instruction, index: int) -> bool:
    """Whether a loop's body passes this element of its state on as it is."""
    root = loop.callees[-1].root
    if root.opcode != "tuple" or index >= len(root.operands):
        return False
    element = root.operands[index]
    is_that_element = element.opcode == "get-tuple-element" and element.form.index == index
    return is_that_element and element.operands[0] is parameter


def _is_scalar(instruction: Instruction) -> bool:
    return instruction.shape.count < 2
