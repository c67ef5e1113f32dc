"""Arithmetic in a wider type, or at a higher precision."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hlodiff._align.matching import UNMATCHED
from hlodiff._align.model import KernelGroup
from hlodiff._cost.matmuls import ON_MATRIX_UNITS, precision_of
from hlodiff._cost.traffic import accesses, results
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.groups import changed_groups
from hlodiff._explain.neighbours import without_none
from hlodiff._explain.phrases import repeats
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import COLLECTIVES, heavy_work
from hlodiff._ir.shape import Shape, element_bits
from hlodiff._ledger.module import Ledger
from hlodiff._wording import counted, size

_MOST_ARRAYS = 2  # of one kernel, the largest: a wide scale or statistic beside them is normal


class _WiderArray(NamedTuple):
    kernel: Kernel
    subject: str  # what it does to the wider array
    before: Shape
    after: Shape
    operation: Instruction | None


def _is_float(shape: Shape) -> bool:
    return shape.element_type.startswith(("f", "bf", "c")) and shape.count > 1


def _wider(before: Shape, after: Shape) -> bool:
    more_bits = element_bits(after.element_type) > element_bits(before.element_type)
    return _is_float(before) and _is_float(after) and more_bits and before.count == after.count


def _wider_operands(ledger: Ledger) -> dict[Kernel, _WiderArray]:
    """Of matmuls, convolutions and collectives. Not their results: a wide accumulator is normal."""
    found: dict[Kernel, _WiderArray] = {}
    for pair in ledger.changed_values:
        kernel = pair.after_kernel
        if not (pair.before and pair.after and kernel and pair.before.operands and pair.after.operands):
            continue
        work = heavy_work(pair.after.form)
        if (work in COLLECTIVES or work in ON_MATRIX_UNITS) and kernel not in found:
            before, after = _larger_operand(pair.before), _larger_operand(pair.after)
            if _wider(before, after):
                subject = f"The {work} in {kernel.name} works on"
                found[kernel] = _WiderArray(kernel, subject, before, after, pair.after)
    return found


def _larger_operand(operation: Instruction) -> Shape:
    return max((operand.shape.first for operand in operation.operands[:2]), key=lambda shape: shape.count)


def _wider_accesses(group: KernelGroup, kernels: list[Kernel]) -> Iterator[_WiderArray]:
    """For each of these kernels of a group, a large array that the group had only in a narrower type."""
    touched = [shape for k in group.before for shape, _ in accesses(k)]
    floats = {shape.count: shape for shape in touched if _is_float(shape)}
    had = {(shape.count, shape.element_type) for shape in touched}
    for kernel in kernels if floats else ():
        arrays = [(shape, "writes") for shape in results(kernel.instruction)]
        arrays += [(shape, "reads") for shape, _ in accesses(kernel)]
        for shape, verb in sorted(arrays, key=lambda array: -array[0].bytes)[:_MOST_ARRAYS]:
            if (shape.count, shape.element_type) not in had and _wider(floats.get(shape.count, shape), shape):
                yield _WiderArray(kernel, f"{kernel.name} {verb}", floats[shape.count], shape, None)
                break


def _wider_arrays(ledger: Ledger) -> Iterator[_WiderArray]:
    operands = _wider_operands(ledger)
    yield from operands.values()
    not_wider: set[tuple[tuple[str, ...], ...]] = set()  # groups by their kernels' digests, as layers repeat
    for group in changed_groups(ledger):
        digests = tuple(k.digest for k in group.before), tuple(k.digest for k in group.after)
        if digests not in not_wider:
            kernels = [kernel for kernel in group.after if kernel not in operands]
            found = list(_wider_accesses(group, kernels))
            yield from found
            if not found and len(kernels) == len(group.after):
                not_wider.add(digests)


def _widened(ledger: Ledger) -> Iterator[Explanation]:
    """One for each pair of types, at the place where the wide one starts."""
    by_types = defaultdict(list)
    for array in _wider_arrays(ledger):
        by_types[array.before.element_type, array.after.element_type].append(array)
    for (narrow, wide), arrays in by_types.items():
        arrays.sort(key=lambda array: -ledger.after.ns(array.kernel))
        source, operation = _promotion(ledger, wide, {a.kernel for a in arrays}) or (None, None)
        first = next((a for a in arrays if a.kernel is source), arrays[0])
        kernels = tuple(dict.fromkeys([first.kernel, *(a.kernel for a in arrays)]))
        near = (k for kernel in kernels for k in (*kernel.producers, *kernel.consumers))
        spread = f"It spreads to {counted(len(kernels) - 1, 'more kernel')}."
        yield Explanation(
            f"{first.subject} {first.after.logical} in place of {narrow}: "
            f"{size(first.after.bytes)} in place of {size(first.before.bytes)}{repeats(first.kernel)}.",
            kernels,
            _X64_ADVICE if wide in ("f64", "c128") else "",
            kind=f"{narrow} -> {wide}",
            focus=operation or first.operation,
            effects=(spread,) if len(kernels) > 1 else (),
            serving=tuple(k for k in near if k.root.opcode == "convert"),
        )


def _promotion(ledger: Ledger, wide: str, kernels: set[Kernel]) -> tuple[Kernel, Instruction] | None:
    """The operation that first gives the wide type, on the line from which most of its cost follows."""
    matching = ledger.alignment.matching
    if matching is None:
        return None
    values, sources = matching.after, ledger.after.program.module.sources
    start_of: dict[int, int] = {}  # for each newly wide value, the first wide value that it stems from
    for value, instruction in enumerate(values.instructions):
        shape = instruction.shape.first
        if shape.element_type != wide or shape.count <= 1 or not values.kernels[value]:
            continue
        before = matching.backward[value]
        if before == UNMATCHED or matching.before.instructions[before].shape.first.element_type != wide:
            wide_operands = [a for a in values.operands[value] if a in start_of]
            largest = max(wide_operands, key=lambda a: values.instructions[a].shape.count, default=None)
            start_of[value] = value if largest is None else start_of[largest]
    following: defaultdict[str | None, set[Kernel]] = defaultdict(set)
    starts: dict[str | None, int] = {}
    for value, start in start_of.items():
        line = sources.user_line(values.instructions[start].metadata)
        starts.setdefault(line, start)
        following[line].update(kernels.intersection(values.computed_by[value]))
    if not starts:
        return None
    start = starts[max(following, key=lambda line: ledger.after.of(following[line]).ns)]
    kernel = values.kernels[start]
    return (kernel, values.instructions[start]) if kernel else None


def _raised_precision(ledger: Ledger) -> Iterator[Explanation]:
    backend = ledger.after.device.backend
    how = "several passes of the matrix units" if backend == "tpu" else "full f32, without tensor cores"
    for pair in ledger.changed_values if backend != "cpu" else ():
        if not (pair.before and pair.after and pair.after_kernel):
            continue
        if (work := heavy_work(pair.after.form)) not in ON_MATRIX_UNITS:
            continue
        before, after = precision_of(pair.before), precision_of(pair.after)
        if before != after and before != "highest" and after != "default":
            yield Explanation(
                f"The {work} in {pair.after_kernel.name} has precision {after} in place of {before}, "
                f"which takes {how}.",
                (pair.after_kernel,),
                kind=f"{before} -> {after}",
                focus=pair.after,
                replaced=without_none(pair.before_kernel),
            )


_X64_ADVICE = (
    "With jax_enable_x64, a NumPy scalar or array promotes what it meets. "
    "Use a Python float there (math.sqrt, float(...)), or cast it."
)
DTYPE_WIDENED = Regression(
    "dtype-widened",
    "Look for a promotion by a wider constant or array. "
    "If the compiler moved a cast, hold it in place with jax.lax.optimization_barrier.",
    _widened,
)
PRECISION_RAISED = Regression(
    "precision-raised",
    "Check the precision argument and jax_default_matmul_precision. Raise it only for the matmuls that "
    "need it.",
    _raised_precision,
)
