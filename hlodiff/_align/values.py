"""What a program computes, apart from how it is cut into kernels.

Fusions, calls and async wrappers are dissolved, pure data movement is looked through, and clones are
merged. A value is an index into the lists of `Values`, and its operands always come before it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hlodiff._align.actions import FormClass, classify
from hlodiff._ir.hashing import callee_digest
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.loops import through_copies
from hlodiff._ir.model import Computation, Instruction
from hlodiff._ir.shape import Shape
from hlodiff._ir.tuples import leaves

# A value, or for a tuple one such tree for each element.
ValueTree = Any
_DEEPEST_FUSION = 4  # bounds the work when nested fusions share their bodies


@dataclass(slots=True)
class KernelValues:
    """One kernel in terms of values."""

    outputs: list[int]
    computed: list[int]  # what it works out itself; its other outputs it only moves


class _KernelValuesOf(dict[Kernel, KernelValues]):
    """Fills itself on demand for kernels of one operation: nearly all, in an unoptimized module."""

    def __init__(self, results: dict[Instruction, ValueTree]) -> None:
        self._results = results

    def __missing__(self, kernel: Kernel) -> KernelValues:
        outputs = leaves(self._results[kernel.instruction])
        is_plain = classify(kernel.instruction.form).action == "plain"
        found = self[kernel] = KernelValues(outputs, outputs if is_plain else [])
        return found


class Values:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.labels: list[str] = []  # what is computed, in any shape or implementation
        self.details: list[str] = []  # a stricter label, with shapes and attributes
        self.operands: list[tuple[int, ...]] = []
        self.instructions: list[Instruction] = []  # the first that computes each value
        self.kernels: list[Kernel | None] = []  # and the kernel in which that lies
        self.landmarks: list[int] = []  # the heavy operations, loops and branches
        self.parameters: list[int] = []
        self.outputs: list[int] = []
        self.split_k: set[Instruction] = set()  # matmuls that leave partial sums to a reduction
        self.of: dict[Instruction, ValueTree] = {}
        self.of_kernel = _KernelValuesOf(self.of)
        self._known: dict[tuple[object, ...], int] = {}
        self._classes: dict[str, FormClass] = {}  # by the digest of a form
        self._entered: set[Computation] = set()
        self._region = 0  # the loop body or branch being read; clones merge only within one
        self._regions = 0
        self._kernel: Kernel | None = None
        self._computed: list[int] = []
        for root in program.roots:
            self._read_root(root)
        self._known.clear()

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def users(self) -> list[list[int]]:
        users: list[list[int]] = [[] for _ in self.labels]
        for value, operands in enumerate(self.operands):
            for operand in operands:
                known = users[operand]
                if not known or known[-1] != value:
                    known.append(value)
        return users

    @cached_property
    def landmark_set(self) -> frozenset[int]:
        return frozenset(self.landmarks)

    @cached_property
    def computed_by(self) -> list[list[Kernel]]:
        """For each value, the kernels that compute it. A cloned producer has several."""
        found: list[list[Kernel]] = [[] for _ in self.labels]
        for kernel in self.program.kernels:
            action = self._classes[kernel.instruction.form.digest].action
            if action == "plain":
                found[self.of[kernel.instruction]].append(kernel)
            elif action != "move" and kernel.role != "wrapper":
                for value in dict.fromkeys(self.of_kernel[kernel].computed):
                    found[value].append(kernel)
        return found

    def is_instruction(self, value: int) -> bool:
        """Whether a value is that of an instruction, not a part of one or a marker."""
        label = self.labels[value]
        return label not in ("output", "carried") and self.details[value] != label

    def computes(self, instruction: Instruction) -> bool:
        form_class = self._classes.get(instruction.form.digest)
        return form_class is not None and form_class.action not in ("move", "parameter", "tuple", "element")

    def _add(self, label: str, detail: str, operands: tuple[int, ...], origin: Instruction) -> int:
        self.labels.append(label)
        self.details.append(detail)
        self.operands.append(operands)
        self.instructions.append(origin)
        self.kernels.append(self._kernel)
        return len(self.labels) - 1

    def _read_root(self, root: Computation) -> None:
        def parameter(origin: Instruction, shape: Shape) -> ValueTree:
            if shape.is_tuple:
                return tuple(parameter(origin, element) for element in shape.elements)
            self.parameters.append(self._add("parameter", shape.logical, (), origin))
            return self.parameters[-1]

        result = self._enter(root, [parameter(p, p.shape) for p in root.parameters])
        self._kernel = None
        shapes = [shape.logical for _, shape in root.root.shape.leaves()]
        for number, value in enumerate(leaves(result)):
            shape = shapes[number] if number < len(shapes) else ""
            self.outputs.append(self._add("output", shape, (value,), root.root))

    def _enter(self, computation: Computation, arguments: list[ValueTree]) -> ValueTree:
        """Reads a computation whose instructions are kernels."""
        self._entered.add(computation)
        return self._read(computation, arguments, 0)

    def _read(self, computation: Computation, arguments: list[ValueTree], depth: int) -> ValueTree:
        """`depth` counts the fusions around it. The common cases are inline, for speed."""
        of, classes, known, kernel_of = self.of, self._classes, self._known, self.program.kernel_of
        for instruction in computation.instructions:
            form, operands = instruction.form, instruction.operands
            form_class = classes.get(form.digest) or classes.setdefault(form.digest, classify(form))
            action = form_class.action
            if action == "move" and operands:
                of[instruction] = of[operands[0]]
            elif action == "plain":
                if len(operands) == 2:
                    inputs: tuple[ValueTree, ...] = (of[operands[0]], of[operands[1]])
                    nested = type(inputs[0]) is tuple or type(inputs[1]) is tuple
                elif len(operands) == 1:
                    inputs = (of[operands[0]],)
                    nested = type(inputs[0]) is tuple
                else:
                    inputs = tuple(map(of.__getitem__, operands))
                    nested = tuple in map(type, inputs)
                if nested:
                    inputs = tuple(leaves(inputs))
                key = (form_class.identity, inputs, self._region if inputs else 0)
                value = known.get(key)
                if value is None:
                    if not depth:
                        self._kernel = kernel_of.get(instruction)
                    value = known[key] = self._add(form_class.label, form.digest, inputs, instruction)
                    if form_class.landmark:
                        self.landmarks.append(value)
                of[instruction] = value
                if depth:
                    self._computed.append(value)
            elif action == "parameter" and (number := int(form.argument)) < len(arguments):
                of[instruction] = arguments[number]
            elif depth:
                of[instruction] = self._evaluate(
                    instruction, form_class, [*map(of.__getitem__, operands)], depth
                )
            else:
                kernel = self._kernel = kernel_of.get(instruction)
                computed = self._computed = []
                result = self._evaluate(instruction, form_class, [*map(of.__getitem__, operands)], 0)
                of[instruction] = result
                if kernel is not None:
                    self.of_kernel[kernel] = KernelValues(leaves(result), computed)
        return of[computation.root]

    def _evaluate(
        self, instruction: Instruction, form_class: FormClass, inputs: list[ValueTree], depth: int
    ) -> ValueTree:
        """`inputs` are the results of its operands."""
        form, action = instruction.form, form_class.action
        if action == "tuple":
            return tuple(inputs)
        if action == "element" and inputs:
            whole = inputs[0]
            return whole[form.index] if isinstance(whole, tuple) and form.index < len(whole) else whole
        if action == "fusion" and depth < _DEEPEST_FUSION:
            return self._read(instruction.callees[0], inputs, depth + 1)
        if action == "reduce" and self._finishes_split_k(instruction, inputs):
            self.split_k.add(self.instructions[inputs[0]])
            return inputs[0]
        if action == "collective" and len(inputs) > 1:  # combined collectives are several in one kernel
            return tuple(self._compute(instruction, form_class, [single]) for single in inputs)
        if action == "library":
            return self._library_call(instruction, form_class, inputs)
        runs_kernels = action in ("call", "while", "conditional") and not depth
        if runs_kernels and self._entered.isdisjoint(instruction.callees):
            if action == "call":
                return self._enter(instruction.callees[0], inputs)
            if action == "while" and len(instruction.callees) == 2 and inputs:
                return self._loop(instruction, inputs[0])
            return self._branches(instruction, inputs)
        return self._compute(instruction, form_class, inputs)

    def _compute(self, instruction: Instruction, form_class: FormClass, inputs: list[ValueTree]) -> ValueTree:
        operands = tuple(inputs)
        if tuple in map(type, inputs):
            operands = tuple(leaves(operands))
        identity = (
            form_class.identity + callee_digest(instruction) if instruction.callees else form_class.identity
        )
        # Without an identity there is no telling whether two instructions give the same value.
        key = (identity, operands, self._region if operands else 0) if form_class.identity else (instruction,)
        value = self._known.get(key)
        if value is None:
            detail = instruction.form.digest + identity[len(form_class.identity) :]
            value = self._known[key] = self._add(form_class.label, detail, operands, instruction)
            if form_class.landmark:
                self.landmarks.append(value)
        self._computed.append(value)
        elements = instruction.shape.elements
        if not elements or form_class.action in ("library", "collective"):
            return value
        others = (self._derived(f"element {n}", (value,), instruction) for n in range(1, len(elements)))
        return value, *others

    def _derived(self, label: str, operands: tuple[int, ...], origin: Instruction) -> int:
        key = (label, operands)
        if key not in self._known:
            self._known[key] = self._add(label, label, operands, origin)
        self._computed.append(self._known[key])
        return self._known[key]

    def _library_call(
        self, instruction: Instruction, form_class: FormClass, inputs: list[ValueTree]
    ) -> ValueTree:
        """A matmul or convolution, then the bias that was folded into it. The workspace is no value."""
        value = self._compute(instruction, form_class, inputs[:2])
        for extra in leaves(tuple(inputs[2:4])):
            value = self._derived("add", (value, extra), instruction)
        return value

    def _finishes_split_k(self, reduce: Instruction, inputs: list[ValueTree]) -> bool:
        """Summing over a batch dimension of a matmul is only the rest of its contraction."""
        if len(inputs) != 2 or isinstance(inputs[0], tuple) or self.labels[inputs[0]] != "matmul":
            return False
        matmul, shape = self.instructions[inputs[0]], reduce.operands[0].shape
        summed = reduce.form.integers("dimensions")
        if len(summed) != 1 or shape.count != matmul.shape.first.count or not reduce.callees:
            return False
        batch = matmul.form.integers("lhs_batch_dims") or matmul.form.setting("lhs_batch_dimensions")
        sizes = matmul.shape.first.dimensions[: len(batch) if isinstance(batch, list) else 0]
        is_batch = summed[0] < min(len(sizes), len(shape.dimensions)) and shape.dimensions[summed[0]] in sizes
        return is_batch and reduce.callees[0].root.opcode == "add"

    def _inside(self, computation: Computation, arguments: list[ValueTree]) -> ValueTree:
        """Reads a loop body or a branch, as a region of its own."""
        outer = self._region, self._kernel, self._computed
        self._region = self._regions = self._regions + 1
        result = self._enter(computation, arguments)
        self._region, self._kernel, self._computed = outer
        return result

    def _loop(self, loop: Instruction, start: ValueTree) -> ValueTree:
        """Each changing element becomes a value of its own, so its place in the tuple does not matter."""
        condition, body = loop.callees
        starts = start if isinstance(start, tuple) else (start,)
        shapes = [shape.logical for shape in loop.shape.elements or (loop.shape,)]
        shapes += [""] * len(starts)
        changing = [n for n in range(len(starts)) if not _is_invariant(body, n)]
        carried = list(starts)
        for n in changing:
            carried[n] = _mapped(starts[n], lambda v, n=n: self._add("carried", shapes[n], (v,), loop))
        state = tuple(carried) if isinstance(start, tuple) else carried[0]
        test = self._inside(condition, [state])
        end = self._inside(body, [state]) if body is not condition else test
        elementwise = isinstance(start, tuple) and isinstance(end, tuple) and len(end) == len(starts)
        ends = end if elementwise else (end,) * len(starts)
        whole = self._add("loop", loop.form.digest, tuple(leaves((test, *(ends[n] for n in changing)))), loop)
        self.landmarks.append(whole)
        self._computed.append(whole)
        for n in changing:
            last = iter(leaves(ends[n]))
            carried[n] = _mapped(
                carried[n], lambda v, last=last: self._derived("loop result", (next(last, v), v, whole), loop)
            )
        return tuple(carried) if isinstance(start, tuple) else carried[0]

    def _branches(self, conditional: Instruction, inputs: list[ValueTree]) -> ValueTree:
        places: dict[Computation, int] = {}
        for place, callee in enumerate(conditional.callees, 1):
            places.setdefault(callee, place)
        results = [self._inside(callee, inputs[place : place + 1]) for callee, place in places.items()]
        whole = self._add("branch", conditional.form.digest, tuple(leaves(tuple(inputs[:1]))), conditional)
        self.landmarks.append(whole)
        self._computed.append(whole)
        alternatives = zip(*map(leaves, results))
        return _mapped(
            results[0],
            lambda v: self._derived("branch result", (*next(alternatives, (v,)), whole), conditional),
        )


def _mapped(result: ValueTree, change: Any) -> ValueTree:
    return tuple(_mapped(item, change) for item in result) if isinstance(result, tuple) else change(result)


def _is_invariant(body: Computation, index: int) -> bool:
    if body.root.opcode != "tuple" or index >= len(body.root.operands):
        return False
    end = through_copies(body.root.operands[index])
    passes = end.opcode == "get-tuple-element" and end.form.index == index
    return passes and any(operand.opcode == "parameter" for operand in end.operands)
