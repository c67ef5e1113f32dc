"""Arithmetic in a wider type, or at a higher precision."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from hlodiff._cost.matmuls import ON_MATRIX_UNITS, precision_of
from hlodiff._cost.traffic import accesses, results
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.neighbours import present
from hlodiff._explain.phrases import repeats
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import COLLECTIVES, heavy_work
from hlodiff._ir.shape import Shape, element_bits
from hlodiff._ledger.module import Ledger
from hlodiff._wording import counted, size

_NOTABLE = 0.1  # of the dearest widened kernel: from here on the wide type has started to cost


def _is_float(shape: Shape) -> bool:
    return shape.element_type.startswith(("f", "bf", "c")) and shape.count > 1


def _wider(old: Shape, new: Shape) -> bool:
    more_bits = element_bits(new.element_type) > element_bits(old.element_type)
    return _is_float(old) and _is_float(new) and more_bits and old.count == new.count


def _sightings(ledger: Ledger) -> Iterator[tuple[Kernel, str, Shape, Shape, Instruction | None]]:
    """Each kernel with what it does to a wider array, the array before and after, and the operation."""
    seen = set()
    for pair in ledger.changed_values:
        kernel = pair.after_kernel
        if not (pair.before and pair.after and kernel and pair.before.operands and pair.after.operands):
            continue
        work = heavy_work(pair.after.form)
        # Operands and not results: a wide accumulator is normal.
        old, new = (
            max((o.shape.first for o in i.operands[:2]), key=lambda s: s.count)
            for i in (pair.before, pair.after)
        )
        if work in (*COLLECTIVES, *ON_MATRIX_UNITS) and _wider(old, new) and kernel not in seen:
            seen.add(kernel)
            yield kernel, f"The {work} in {kernel.name} works on", old, new, pair.after
    for group in ledger.differing:
        olds = {shape.count: shape for k in group.before for shape, _ in accesses(k) if _is_float(shape)}
        had = {(shape.count, shape.element_type) for k in group.before for shape, _ in accesses(k)}
        for kernel in (k for k in group.after if olds and k not in seen):
            arrays = [(s, "writes") for s in results(kernel.instruction)] + [
                (s, "reads") for s, _ in accesses(kernel)
            ]
            for new, verb in sorted(arrays, key=lambda array: -array[0].bytes)[:2]:
                if (new.count, new.element_type) not in had and _wider(olds.get(new.count, new), new):
                    yield kernel, f"{kernel.name} {verb}", olds[new.count], new, None
                    break


def _widened(ledger: Ledger) -> Iterator[Explanation]:
    """One for each pair of types, at the first place where the wide one costs."""
    by_types = defaultdict(list)
    for sighting in _sightings(ledger):
        by_types[sighting[2].element_type, sighting[3].element_type].append(sighting)
    for (narrow, wide), sightings in by_types.items():
        sightings.sort(key=lambda sighting: sighting[0].index)
        least = _NOTABLE * max(ledger.new.ns(sighting[0]) for sighting in sightings)
        first, subject, old, new, operation = next(s for s in sightings if ledger.new.ns(s[0]) >= least)
        kernels = (first, *ledger.new.dearest_first(s[0] for s in sightings if s[0] is not first))
        yield Explanation(
            f"{subject} {new.logical} in place of {old.element_type}: "
            f"{size(new.bytes)} in place of {size(old.bytes)}{repeats(first)}.",
            kernels,
            _X64_ADVICE if element_bits(wide) // (2 if wide.startswith("c") else 1) == 64 else "",
            kind=f"{narrow} -> {wide}",
            focus=operation or _promotion(first, wide),
            effects=(f"{counted(len(kernels) - 1, 'more kernel')} work in {wide}.",)
            if len(kernels) > 2
            else (),
            serving=tuple(
                k
                for near in kernels
                for k in (*near.producers, *near.consumers)
                if k.root.opcode == "convert"
            ),
        )


def _promotion(kernel: Kernel, wide: str) -> Instruction | None:
    """The first large operation of a kernel that gives the wide type."""
    members = [i for i in kernel.members() if i.shape.element_type == wide and i.metadata and i.operands]
    largest = max((i.shape.count for i in members), default=0)
    return next(
        (i for i in members if i.shape.count == largest and i.opcode not in ("bitcast", "broadcast")), None
    )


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
                    "place of "
                    f"{old}, which takes {how}.",
                    (pair.after_kernel,),
                    kind=f"{old} -> {new}",
                    focus=pair.after,
                    replaced=present(pair.before_kernel),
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
