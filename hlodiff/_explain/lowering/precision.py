"""Arithmetic in a wider type, or at a higher precision."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hlodiff._align.matching import UNMATCHED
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


class _WiderArray(NamedTuple):
    kernel: Kernel
    subject: str  # what it does to the wider array
    old: Shape
    new: Shape
    operation: Instruction | None


def _is_float(shape: Shape) -> bool:
    return shape.element_type.startswith(("f", "bf", "c")) and shape.count > 1


def _wider(old: Shape, new: Shape) -> bool:
    more_bits = element_bits(new.element_type) > element_bits(old.element_type)
    return _is_float(old) and _is_float(new) and more_bits and old.count == new.count


def _wider_arrays(ledger: Ledger) -> Iterator[_WiderArray]:
    seen = set()
    for pair in ledger.changed_values:
        kernel = pair.after_kernel
        if not (pair.before and pair.after and kernel and pair.before.operands and pair.after.operands):
            continue
        work = heavy_work(pair.after.form)
        if work not in COLLECTIVES and work not in ON_MATRIX_UNITS:
            continue
        # Operands and not results: a wide accumulator is normal.
        old, new = (
            max((o.shape.first for o in i.operands[:2]), key=lambda s: s.count)
            for i in (pair.before, pair.after)
        )
        if _wider(old, new) and kernel not in seen:
            seen.add(kernel)
            yield _WiderArray(kernel, f"The {work} in {kernel.name} works on", old, new, pair.after)
    narrow_enough: set[tuple[tuple[str, ...], ...]] = set()  # groups by their digests; layers repeat
    for group in changed_groups(ledger):
        digests = tuple(k.digest for k in group.before), tuple(k.digest for k in group.after)
        if digests in narrow_enough:
            continue
        if seen.isdisjoint(group.after):
            narrow_enough.add(digests)
        touched = [shape for k in group.before for shape, _ in accesses(k)]
        olds = {shape.count: shape for shape in touched if _is_float(shape)}
        had = {(shape.count, shape.element_type) for shape in touched}
        for kernel in (k for k in group.after if olds and k not in seen):
            arrays = [(s, "writes") for s in results(kernel.instruction)] + [
                (s, "reads") for s, _ in accesses(kernel)
            ]
            for new, verb in sorted(arrays, key=lambda array: -array[0].bytes)[:2]:
                if (new.count, new.element_type) not in had and _wider(olds.get(new.count, new), new):
                    narrow_enough.discard(digests)
                    yield _WiderArray(kernel, f"{kernel.name} {verb}", olds[new.count], new, None)
                    break


def _widened(ledger: Ledger) -> Iterator[Explanation]:
    """One for each pair of types, at the place where the wide one starts."""
    by_types = defaultdict(list)
    for array in _wider_arrays(ledger):
        by_types[array.old.element_type, array.new.element_type].append(array)
    for (narrow, wide), arrays in by_types.items():
        arrays.sort(key=lambda array: -ledger.new.ns(array.kernel))
        source, operation = _promotion(ledger, wide, {s.kernel for s in arrays}) or (None, None)
        first = next((s for s in arrays if s.kernel is source), arrays[0])
        kernels = tuple(dict.fromkeys([first.kernel, *(s.kernel for s in arrays)]))
        near = (k for kernel in kernels for k in (*kernel.producers, *kernel.consumers))
        yield Explanation(
            f"{first.subject} {first.new.logical} in place of {narrow}: "
            f"{size(first.new.bytes)} in place of {size(first.old.bytes)}{repeats(first.kernel)}.",
            kernels,
            _X64_ADVICE if wide in ("f64", "c128") else "",
            kind=f"{narrow} -> {wide}",
            focus=operation or first.operation,
            effects=(f"It spreads to {counted(len(kernels) - 1, 'more kernel')}.",)
            if len(kernels) > 1
            else (),
            serving=tuple(k for k in near if k.root.opcode == "convert"),
        )


def _promotion(ledger: Ledger, wide: str, kernels: set[Kernel]) -> tuple[Kernel, Instruction] | None:
    """The operation that first gives the wide type, on the line from which most of its cost follows."""
    matching = ledger.alignment.matching
    if matching is None:
        return None
    values, sources = matching.after, ledger.new.program.module.sources
    start_of: dict[int, int] = {}
    for value, instruction in enumerate(values.instructions):
        old = matching.backward[value]
        was_wide = old != UNMATCHED and matching.before.instructions[old].shape.first.element_type == wide
        shape = instruction.shape.first
        if shape.element_type == wide and shape.count > 1 and values.kernels[value] and not was_wide:
            wide_arguments = [a for a in values.operands[value] if a in start_of]
            largest = max(wide_arguments, key=lambda a: values.instructions[a].shape.count, default=None)
            start_of[value] = value if largest is None else start_of[largest]
    following: defaultdict[str | None, set[Kernel]] = defaultdict(set)
    starts: dict[str | None, int] = {}
    for value, start in start_of.items():
        line = sources.user_line(values.instructions[start].metadata)
        starts.setdefault(line, start)
        following[line].update(kernels.intersection(values.computed_by[value]))
    if not starts:
        return None
    start = starts[max(following, key=lambda line: ledger.new.of(following[line]).ns)]
    kernel = values.kernels[start]
    return (kernel, values.instructions[start]) if kernel else None


def _raised_precision(ledger: Ledger) -> Iterator[Explanation]:
    for pair in ledger.changed_values if ledger.new.device.backend != "cpu" else ():
        if (
            pair.before
            and pair.after
            and pair.after_kernel
            and heavy_work(pair.after.form) in ON_MATRIX_UNITS
        ):
            old, new = precision_of(pair.before), precision_of(pair.after)
            if old != new != "default" and old != "highest":
                how = (
                    "several passes of the matrix units"
                    if ledger.new.device.backend == "tpu"
                    else "full f32, without tensor cores"
                )
                yield Explanation(
                    f"The {heavy_work(pair.after.form)} in {pair.after_kernel.name} has precision {new} in "
                    f"place of {old}, which takes {how}.",
                    (pair.after_kernel,),
                    kind=f"{old} -> {new}",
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
