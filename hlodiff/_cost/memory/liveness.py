"""Alias and liveness analysis of a module's text: which values share storage, and when each is live."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Literal, TypeAlias

from hlodiff._cost.memory.aliasing import overwritten_operands
from hlodiff._ir.donations import ShapeIndex, donations
from hlodiff._ir.model import Computation, Instruction, Module
from hlodiff._ir.opcodes import ELEMENTWISE, MOVEMENT, SLICING
from hlodiff._ir.shape import Shape
from hlodiff._ir.tuples import leaves

BufferKind = Literal["argument", "constant", "output", "temporary"]
ArrayTree: TypeAlias = "ArrayValue | tuple[ArrayTree, ...]"  # shaped like an instruction's result

_ALIASING = "output_to_operand_aliasing"
# These read their operands and write a buffer of their own, with nothing else to work out.
_FRESH_RESULT = (ELEMENTWISE | MOVEMENT | SLICING | {"constant", "dot", "reduce"}) - {"bitcast", "copy-start"}
_VIEWS = frozenset({"bitcast", "opt-barrier", "add-dependency", "domain"})
# Where the tuple of an asynchronous start holds its operands, and where its result.
_ASYNC_INDICES = {
    "async-start": (0, 1),
    "all-gather-start": (0, 1),
    "collective-permute-start": (0, 1),
    "copy-start": (1, 0),
}


@dataclass(slots=True, eq=False)
class Storage:
    """Values that must lie at one address, like XLA's HloBuffer: an array and its updates in place."""

    values: list[ArrayValue]
    kind: BufferKind = "temporary"  # a donated argument is an argument
    is_result: bool = False
    start: int = 0  # positions in the schedule, both inclusive
    end: int = 0
    last_reader: Instruction | None = None


@dataclass(slots=True, eq=False)
class ArrayValue:
    """One array that an instruction writes, like XLA's HloValue."""

    instruction: Instruction
    index: ShapeIndex
    shape: Shape
    start: int
    end: int
    storage: Storage
    readers: list[Instruction]  # in run order
    replaced_by: ArrayValue | None = (
        None  # if a loop starts from it: what the loop's body writes in its place
    )


def _at(tree: ArrayTree, path: ShapeIndex) -> ArrayTree:
    """An index that the shape lacks, as in hand-written text, gives nothing."""
    for step in path:
        tree = tree[step] if isinstance(tree, tuple) and step < len(tree) else ()
    return tree


class Liveness:
    """A module laid out in time as XLA does it: the body of a loop or call runs once, just before its caller.

    `order` gives each instruction's rank by name, for a text that is not printed in run order.
    """

    def __init__(self, module: Module, order: Mapping[str, int] | None = None) -> None:
        self.schedule: list[Instruction] = []
        self.values: list[ArrayValue] = []
        self._trees: dict[Instruction, ArrayTree] = {}
        self._order = order
        self._visited: set[Computation] = set()
        self._donated = donations(module)
        self.result = self._run(module.entry, None)
        for (parameter, path), output in self._donated.items():
            if output is not None:
                self._alias(_at(self._trees[parameter], path), _at(self.result, output))
        self.storages = list(dict.fromkeys([value.storage for value in self.values]))
        self._set_live_ranges()

    @cached_property
    def position(self) -> dict[Instruction, int]:
        """In the schedule."""
        return dict(zip(self.schedule, count()))

    def value(self, instruction: Instruction, index: ShapeIndex = ()) -> ArrayValue | None:
        """The array that an instruction gives at a tuple index, whoever wrote it."""
        found = _at(self._trees.get(instruction, ()), index)
        return found if isinstance(found, ArrayValue) else None

    def arrays(self, instruction: Instruction) -> list[ArrayValue]:
        return leaves(self._trees.get(instruction, ()))

    def result_of(self, start: Instruction) -> list[ArrayValue]:
        """What an asynchronous start will deliver."""
        place = _ASYNC_INDICES.get(start.opcode, ())[1:]
        return leaves(_at(self._trees.get(start, ()), place))

    def _set_live_ranges(self) -> None:
        last = len(self.schedule) - 1
        for value in leaves(self.result):
            value.storage.is_result = True
        for storage in self.storages:
            values = storage.values
            if len(values) > 1:
                values.sort(key=lambda value: (value.instruction.opcode != "parameter", value.start))
                readers = [value.readers[-1] for value in values if value.readers]
                storage.last_reader = max(readers, key=self.position.__getitem__, default=None)
                storage.end = max([value.end for value in values])
            else:
                storage.last_reader = values[0].readers[-1] if values[0].readers else None
                storage.end = values[0].end
            storage.start, opcode = values[0].start, values[0].instruction.opcode
            if opcode in ("parameter", "constant"):
                storage.kind = "argument" if opcode == "parameter" else "constant"
                storage.start, storage.end = 0, last
            elif storage.is_result:
                storage.kind, storage.end = "output", last

    def _run(self, computation: Computation, arguments: tuple[ArrayTree, ...] | None) -> ArrayTree:
        # The depth of this recursion is that of the calls, which the reader limits.
        self._visited.add(computation)
        trees, instructions = self._trees, computation.instructions
        if (order := self._order) and all(i.name in order for i in instructions):
            instructions = tuple(sorted(instructions, key=lambda i: order[i.name]))
        schedule = self.schedule
        for instruction in instructions:
            form = instruction.form
            opcode = form.opcode
            if opcode in _FRESH_RESULT and _ALIASING not in form.normalized:  # most of an unoptimized module
                now = len(schedule)
                for operand in instruction.operands:
                    if isinstance(read := trees.get(operand, ()), ArrayValue):
                        read.end = now
                        read.readers.append(instruction)
                    else:
                        self._read(instruction, read)
                trees[instruction] = self._new(instruction, (), form.shape)
                schedule.append(instruction)
                continue
            inputs = tuple([trees.get(operand, ()) for operand in instruction.operands])
            if opcode == "get-tuple-element" and inputs:
                tree = _at(inputs[0], (instruction.form.index,))
            elif opcode == "tuple":
                tree = inputs
            elif opcode in _VIEWS and inputs:
                tree = inputs[0]
            elif opcode == "parameter" and arguments is not None:
                tree = _at(arguments, (int(instruction.form.argument),))
            elif opcode in ("while", "call", "conditional") and self._can_enter(instruction):
                tree = self._control(instruction, inputs)
            else:
                tree = self._launched(instruction, inputs)
            trees[instruction] = tree
            schedule.append(instruction)
        return trees[computation.root]

    def _can_enter(self, instruction: Instruction) -> bool:
        """A body with two callers, which only unoptimized text has, is laid out for the first alone."""
        return bool(instruction.callees) and self._visited.isdisjoint(instruction.callees)

    def _control(self, instruction: Instruction, inputs: tuple[ArrayTree, ...]) -> ArrayTree:
        callees = instruction.callees
        if instruction.opcode == "call":
            return self._run(callees[0], inputs)
        if instruction.opcode == "conditional":
            self._read(instruction, inputs[:1])
            results = [self._run(branch, inputs[n + 1 : n + 2]) for n, branch in enumerate(callees)]
            for result in results[1:]:
                self._alias(results[0], result)
            return results[-1]
        self._keep_live(self._run(callees[0], inputs), len(self.schedule))
        result = self._run(callees[-1], inputs)
        for first, later in zip(leaves(inputs), leaves(result), strict=False):
            if first is not later:
                first.replaced_by = later
        self._alias(inputs, result)
        self._keep_live(result, len(self.schedule))
        for callee in callees:  # on every trip but the first, the state is what the body wrote
            self._trees.update(dict.fromkeys(callee.parameters, result))
        return result

    def _launched(self, instruction: Instruction, inputs: tuple[ArrayTree, ...]) -> ArrayTree:
        opcode = instruction.opcode
        self._read(instruction, inputs)
        if inputs and opcode == "async-update":
            return inputs[0]
        if inputs and opcode.endswith("-done") and opcode not in ("send-done", "recv-done"):
            start = "async-start" if opcode == "async-done" else instruction.operands[0].opcode
            return _at(inputs[0], _ASYNC_INDICES.get(start, ())[1:])
        shape = instruction.shape
        if opcode in _ASYNC_INDICES and len(shape.elements) > 1:
            held = _ASYNC_INDICES[opcode][0]
            tree: ArrayTree = tuple(
                inputs if n == held else self._new(instruction, (n,), element)
                for n, element in enumerate(shape.elements)
            )
        else:
            tree = self._new(instruction, (), shape)
        for output, operand, path in overwritten_operands(instruction):
            self._alias(_at(inputs, (operand, *path)), _at(tree, output))
        return tree

    def _new(self, instruction: Instruction, index: ShapeIndex, shape: Shape) -> ArrayTree:
        if shape.element_type == "tuple":  # as deep as the shape, which the reader limits
            return tuple([self._new(instruction, (*index, n), e) for n, e in enumerate(shape.elements)])
        now = len(self.schedule)
        storage = Storage([])
        value = ArrayValue(instruction, index, shape, now, now, storage, [])
        storage.values.append(value)
        self.values.append(value)
        return value

    def _alias(self, one: ArrayTree, other: ArrayTree) -> None:
        for a, b in zip(leaves(one), leaves(other), strict=False):
            small, large = a.storage, b.storage
            if len(small.values) > len(large.values):
                small, large = large, small
            if small is not large and not (self._is_read_only(a) or self._is_read_only(b)):
                large.values += small.values
                for value in small.values:
                    value.storage = large

    def _is_read_only(self, value: ArrayValue) -> bool:
        """The compiler copies such a value before an update. Text from before that pass does not show it."""
        given = value.instruction.opcode in ("parameter", "constant")
        return given and (value.instruction, value.index) not in self._donated

    def _read(self, reader: Instruction, inputs: tuple[ArrayTree, ...]) -> None:
        now = len(self.schedule)
        for tree in inputs:
            for value in (tree,) if isinstance(tree, ArrayValue) else leaves(tree):
                value.end = now
                value.readers.append(reader)

    @staticmethod
    def _keep_live(tree: ArrayTree, until: int) -> None:
        for value in leaves(tree):
            value.end = until
