"""Arguments of other shapes or types. They explain cost only in proportion to their own growth."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from hlodiff._cost.traffic import accesses
from hlodiff._explain.explainer import Explanation, NeutralChange
from hlodiff._explain.groups import all_memory_rows, changed_time_rows, memory_rows_of
from hlodiff._explain.sharding.parameters import resharded_arguments
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import FREE
from hlodiff._ir.shape import Shape
from hlodiff._ir.sources import op_name
from hlodiff._ledger.module import Ledger, RowSet, TimeRow
from hlodiff._wording import counted, listed

_TOLERANCE = 1.25  # times the expected growth: other sizes also shift the compiler's small choices
_PERVASIVE_SHARE = 0.5  # of a module's time: if this much is resized, the change is taken to affect all of it
_Pairs = list[tuple[Instruction, Instruction]]


def _sure_parameter_pairs(ledger: Ledger) -> _Pairs:
    """If parameters came or went, a pair counts only with the same dimensions, or type and rank."""
    pairs = list(ledger.alignment.parameter_pairs().items())
    counts = [len(side.program.module.entry.parameters) for side in (ledger.before, ledger.after)]
    return pairs if counts[0] == counts[1] else [(a, b) for a, b in pairs if _related(a.shape, b.shape)]


def _related(before: Shape, after: Shape) -> bool:
    same_kind = before.element_type == after.element_type and len(before.dimensions) == len(after.dimensions)
    return same_kind or before.dimensions == after.dimensions


def _user_name(parameter: Instruction) -> str:
    """Its op_name is the name of the Python argument, except in PyTorch/XLA."""
    name = op_name(parameter.metadata)
    return name if name and "xla__" not in name else parameter.name


def _dimensions(shape: Shape) -> list[str]:
    return [leaf.logical.partition("[")[2] for _, leaf in shape.leaves()]


def _types(shape: Shape) -> list[str]:
    return [leaf.element_type for _, leaf in shape.leaves()]


def changed_parameters(ledger: Ledger, differs: Callable[[Shape, Shape], bool]) -> _Pairs:
    """The largest first."""
    pairs = [
        (a, b) for a, b in _sure_parameter_pairs(ledger) if a.shape != b.shape and differs(a.shape, b.shape)
    ]
    resharded = set(resharded_arguments(ledger)) if pairs else set()
    pairs = [pair for pair in pairs if pair not in resharded]
    return sorted(pairs, key=lambda pair: -pair[1].shape.bytes)


def _reached(ledger: Ledger, parameters: set[Instruction], carries: Callable[[Kernel], bool]) -> set[Kernel]:
    """The kernels that read these parameters, or what a kernel that carries their change has made."""
    reached: set[Kernel] = set()
    carrying: set[Kernel | None] = set()
    views = set(parameters)
    for instruction in ledger.after.program.module.entry.instructions:
        if instruction.opcode in FREE and not views.isdisjoint(instruction.operands):
            views.add(instruction)
    for kernel in ledger.after.program.kernels:
        reads_one = not views.isdisjoint(kernel.instruction.operands)
        if reads_one or not carrying.isdisjoint((kernel.parent, *kernel.producers)):
            reached.add(kernel)
            if carries(kernel):
                carrying.add(kernel)
    return reached


def _in_proportion(ledger: Ledger, reached: set[Kernel], pairs: _Pairs, power: int) -> RowSet:
    """The rows that the parameters' growth explains.

    All that changed, if the module grew as its parameters did. Otherwise each that grew by no more than
    the fastest-growing parameter, raised to `power`.
    """
    growth, steepest = _growth(pairs), max(_growth([pair]) for pair in pairs) ** power
    rows = [(n, row) for n, row in enumerate(ledger.time_rows) if not reached.isdisjoint(row.group.after)]
    before, after = ledger.accounts.before, ledger.accounts.after
    resized = [(n, row) for n, row in rows if row.group.before and _resized(row)]
    time = frozenset(n for n, row in resized if row.after.ns <= _TOLERANCE * steepest * row.before.ns)
    if sum(row.before.busy_ns for _, row in resized) <= _PERVASIVE_SHARE * before.busy_ns:
        return RowSet(time)
    if after.ns <= min(_TOLERANCE, growth) * growth * before.ns:
        time = changed_time_rows(ledger)
    peak_fits = after.memory_bytes <= _TOLERANCE * steepest * before.memory_bytes
    return RowSet(time, all_memory_rows(ledger) if peak_fits else frozenset())


def _resized(row: TimeRow) -> bool:
    """Whether it touches arrays of other sizes, or runs another number of times."""
    before, after = (
        {shape.bytes for k in side for shape, _ in accesses(k)}
        for side in (row.group.before, row.group.after)
    )
    return before != after or row.group.before[-1].trips != row.group.after[-1].trips


def _explained(ledger: Ledger, pairs: _Pairs, what: str, rows: RowSet) -> Explanation:
    program = ledger.after.program
    readers = [
        program.kernel_of[u]
        for u in program.module.entry.users.get(pairs[0][1], ())
        if u in program.kernel_of
    ]
    described = (
        f"{_user_name(after)} {before.shape.logical} -> {after.shape.logical}" for before, after in pairs
    )
    own = memory_rows_of(ledger, {after for _, after in pairs})
    return Explanation(
        f"{counted(len(pairs), 'parameter')} changed {what}: {listed(described)}.",
        tuple(k for k in readers[:1] if ledger.row_of[k] in rows.time),
        location=program.user_line(readers[0]) if readers else None,
        kind=listed(f"{before.shape.logical}{after.shape.logical}" for before, after in pairs),
        effects=(
            f"That accounts for the change in {len(rows.time):,} of {len(ledger.time_rows):,} kernel groups.",
        ),
        rows=rows._replace(memory=rows.memory | own),
    )


def _growth(pairs: _Pairs) -> float:
    before, after = (sum(parameter.shape.bytes for parameter in side) for side in zip(*pairs))
    return max(1, after / before) if before else 1


def _other_dimensions(before: Shape, after: Shape) -> bool:
    return _dimensions(before) != _dimensions(after)


def _other_shapes(ledger: Ledger) -> Iterator[Explanation]:
    if pairs := changed_parameters(ledger, _other_dimensions):
        reached = _reached(ledger, {after for _, after in pairs}, lambda _: True)
        # Attention grows with the square of a sequence's length.
        yield _explained(ledger, pairs, "shape", _in_proportion(ledger, reached, pairs, power=2))


def _other_types(ledger: Ledger) -> Iterator[Explanation]:
    if pairs := changed_parameters(ledger, lambda before, after: set(_types(before)) != set(_types(after))):
        types = {name for _, after in pairs for name in _types(after.shape)}
        largest = max(after.shape.count for _, after in pairs)

        def carries(kernel: Kernel) -> bool:
            """A scalar's type is no cause for the arrays that happen to share it."""
            shape = kernel.instruction.shape
            return not types.isdisjoint(_types(shape)) and (largest > 1 or shape.count <= 1)

        reached = _reached(ledger, {after for _, after in pairs}, carries)
        yield _explained(ledger, pairs, "type", _in_proportion(ledger, reached, pairs, power=1))


SHAPE_CHANGED = NeutralChange(
    "shape-changed",
    "Each new shape compiles anew, and timings no longer compare. If it is not intended, pad to fixed sizes.",
    _other_shapes,
)
DTYPE_CHANGED = NeutralChange(
    "dtype-changed",
    "Each new type compiles anew. If it is not intended, cast the argument, and check jax_enable_x64.",
    _other_types,
)
