"""The trade of jax.checkpoint, in both directions: residuals take memory, and recomputing them takes time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from hlodiff._explain.cache import cached_weakly
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.input_program import input_of
from hlodiff._explain.memory.residuals import newly_saved, scan_of
from hlodiff._explain.memory.rise import GrownRow, MemoryCause, PeakRise, added_bytes, memory_regression
from hlodiff._explain.phrases import primitive_name
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.model import Instruction, Module
from hlodiff._ir.opcodes import FREE, MOVEMENT, heavy_work
from hlodiff._ir.sources import op_name, phase
from hlodiff._ledger.module import Ledger, RowSet
from hlodiff._wording import counted, duration, size

_MORE_FACTOR = 1.1  # times the share of the work that is recomputed: less comes from fusing otherwise
_UNCOVERED_SHARE = 0.05  # of the backward pass, for a checkpoint to count as removed from it
_SAME_REQUEST_SHARE = 0.99  # of the recomputation that the input program asked for before
_LEAST_MATCHED_SHARE = 0.5  # of the bytes of new residuals: these must be what used to be recomputed
_RECOMPUTATION_MARK = "rematted_computation"  # in an op_name

_Operation = tuple[str, int]  # JAX's name for it, and the elements of its result: neither moves with an edit


def _operation(instruction: Instruction) -> _Operation:
    return primitive_name(instruction), instruction.shape.first.count


def _is_recomputation(instruction: Instruction) -> bool:
    return phase(instruction.metadata) == "recomputation"


def _is_matmul(instruction: Instruction) -> bool:
    return heavy_work(instruction.form) in ("matmul", "convolution")


def _named_operations(kernels: Iterable[Kernel]) -> Iterator[tuple[Instruction, float]]:
    """Each operation that computes something and has a name, with how often it runs."""
    for kernel in kernels:
        for member in kernel.members() if kernel.role == "work" else ():
            if member.metadata and member.opcode not in FREE and member.opcode not in MOVEMENT:
                yield member, kernel.trips


@cached_weakly
def _maybe_recomputing(program: Program) -> list[Kernel]:
    """The kernels in or on which `phase` may find a recomputation. Most programs have none."""
    bodies = program.module.computations.values()
    marked = {i for body in bodies for i in body.instructions if _RECOMPUTATION_MARK in i.metadata}
    if not marked:
        return []
    return [k for k in program.kernels if k.instruction in marked or not marked.isdisjoint(k.members())]


def _recomputed(program: Program) -> Counter[_Operation]:
    counts: Counter[_Operation] = Counter()
    for instruction, trips in _named_operations(_maybe_recomputing(program)):
        if _is_recomputation(instruction):
            counts[_operation(instruction)] += round(trips)
    return counts


def _covered_share(program: Program) -> float:
    """How much of the backward pass belongs to a checkpointed function: of its matmuls, if it has any."""
    backward = [
        (i, trips) for i, trips in _named_operations(program.kernels) if phase(i.metadata) == "backward"
    ]
    matmuls = [(i, trips) for i, trips in backward if _is_matmul(i)]
    covered = whole = 0.0
    for instruction, trips in matmuls or [(i, trips) for i, trips in backward if "slice" not in i.opcode]:
        name = op_name(instruction.metadata)
        whole += trips
        covered += trips * ("checkpoint" in name or "remat" in name)
    return covered / whole if whole else 0


def _barriers(module: Module) -> int:
    return sum(count for form, count in module.forms.items() if form.opcode == "opt-barrier")


def _elements_to_recompute(module: Module) -> int:
    instructions = (i for computation in module.computations.values() for i in computation.instructions)
    named = (i for i in instructions if i.opcode not in FREE and _is_recomputation(i))
    return sum(i.shape.first.count for i in named)


def _saved_not_recomputed(rise: PeakRise) -> list[GrownRow]:
    """New residuals, if most of them are values that used to be recomputed, and now are less often."""
    if not _maybe_recomputing(rise.program_before) or not (rows := newly_saved(rise)):
        return []
    before, after = _recomputed(rise.program_before), _recomputed(rise.program_after)
    operations = {row: _operation(row.after.origin) for row in rows}
    matched = [row for row in rows if before[operations[row]]]
    keys = {operations[row] for row in matched}
    fell = sum(elements * (before[name, elements] - after[name, elements]) for name, elements in keys) > 0
    if fell and added_bytes(matched) >= _LEAST_MATCHED_SHARE * added_bytes(rows):
        return rows
    # Without any checkpoint, differentiation keeps other intermediates than those that it would recompute.
    return rows if before and not after else []


def _for_recomputation(program: Program) -> list[Kernel]:
    """The kernels that recompute, and their originals: either of the two may pass for the added one."""
    digests = {k.digest for k in _maybe_recomputing(program) if any(map(_is_recomputation, k.members()))}
    return [kernel for kernel in program.kernels if kernel.digest in digests]


def _trade_rows(rise: PeakRise, residuals: list[GrownRow]) -> RowSet:
    """What recomputes on either side, and what clears, writes and reads the residuals. With their buffers."""
    ledger = rise.ledger
    values = [value for row in residuals if row.after.storage for value in row.after.storage.values]
    kernels = {
        rise.program_after.kernel_of.get(i) for value in values for i in (value.instruction, *value.readers)
    }
    kernels.update(_for_recomputation(rise.program_before), _for_recomputation(rise.program_after))
    numbers = {ledger.row_of[kernel] for kernel in kernels if kernel}
    time = frozenset(n for n in numbers if not ledger.time_rows[n].group.is_unchanged)
    made = (
        (n, buffer.writer)
        for n, row in enumerate(ledger.memory_rows)
        for buffer in (row.before, row.after)
        if buffer
    )
    return RowSet(time, frozenset(n for n, maker in made if maker and ledger.row_of[maker] in time))


def _why_saved(rise: PeakRise, rows: list[GrownRow]) -> tuple[str, str]:
    """The start of a sentence that names what is saved, and the cure."""
    before, after = rise.program_before, rise.program_after
    if (share := _covered_share(after)) < _covered_share(before) - _UNCOVERED_SHARE:
        where = "Less of the model is" if share else "The model is not"
        return (
            f"{where} under jax.checkpoint, so the forward pass saves",
            "Put jax.checkpoint back around this code.",
        )
    inputs = [module for side in (rise.ledger.before, rise.ledger.after) if (module := input_of(side))]
    has_inputs = len(inputs) == 2
    modules = inputs if has_inputs else [before.module, after.module]
    lost = _barriers(modules[0]) - _barriers(modules[1])
    asked_before, asked_after = map(_elements_to_recompute, inputs) if has_inputs else (0, 0)
    still_asked = asked_after >= _SAME_REQUEST_SHARE * asked_before > 0
    in_scan = scan_of(rise, rows)  # the compiler cannot merge work across two loops
    if not in_scan and (still_asked or lost > 0):
        without = f"without {counted(lost, 'optimization barrier')}, " if lost > 0 else ""
        return (
            f"jax.checkpoint has no effect: {without}the compiler merges the recomputation into the "
            "forward pass, which then saves",
            "Outside a scan, leave prevent_cse=True."
            if lost > 0
            else "`hlodiff passes` shows which pass merges them.",
        )
    if in_scan or has_inputs:
        return (
            "The checkpoint's policy saves",
            "Name fewer values in the policy, or offload them to the host.",
        )
    return (
        "Despite jax.checkpoint, the forward pass saves",
        "Check the policy, and that prevent_cse is True outside a scan.",
    )


def _saved_instead(rise: PeakRise) -> MemoryCause | None:
    if not (rows := _saved_not_recomputed(rise)):
        return None
    loop, trade = scan_of(rise, rows), _trade_rows(rise, rows)
    gain = -rise.ledger.net(trade).ns
    if rise.ledger.mirror_of and gain > 0:  # the saving costs time, which `_recomputed_instead` reports
        return None
    reason, advice = _why_saved(rise, rows)
    return MemoryCause(
        f"{reason} {size(added_bytes(rows))} of residuals in place of recomputing them"
        f"{', stacked for every trip of the scan' if loop else ''}{rise.largest_part(rows)}.",
        rows,
        advice,
        (f"It is a trade: that saves an estimated {duration(gain)} a run.",) if gain > 0 else (),
        loop,
        trade,
    )


def _recomputing(program: Program) -> list[Kernel]:
    return [k for k in _maybe_recomputing(program) if _is_recomputation(k.instruction)]


def _recomputes_more(before: Program, after: Program) -> bool:
    """As a share of the matmuls, or of all operations if none of those is. A wider type is not more."""
    shares = [(_recomputed_share(before, heavy), _recomputed_share(after, heavy)) for heavy in (True, False)]
    was, now = next(filter(any, shares), (0, 0))
    return now > _MORE_FACTOR * was


def _recomputed_share(program: Program, heavy: bool) -> float:
    elements = Counter[str]()
    for instruction, trips in _named_operations(program.kernels):
        if not heavy or _is_matmul(instruction):
            elements[phase(instruction.metadata)] += round(trips) * instruction.shape.first.count
    return elements["recomputation"] / (elements.total() or 1)


def _recomputed_instead(ledger: Ledger) -> Iterator[Explanation]:
    recomputing = _recomputing(ledger.after.program)
    if not recomputing or not _recomputes_more(ledger.before.program, ledger.after.program):
        return
    group_of = ledger.alignment.group_of_after
    serving = [k for k in _for_recomputation(ledger.after.program) if not group_of[k].is_unchanged]
    digests = {kernel.digest for kernel in serving}
    kernels = ledger.after.costliest_first(kernel for kernel in recomputing if kernel.digest in digests)
    if not kernels:
        return
    rows, effects = RowSet(), tuple[str, ...]()
    if (fall := PeakRise.of(ledger.backwards)) and (freed := _saved_not_recomputed(fall)):
        trade = _trade_rows(fall, freed)
        rows = trade._replace(memory=fall.with_moved_rows(trade.memory.union(row.number for row in freed)))
        effects = (f"It is a trade: {size(added_bytes(freed))} less is saved for the backward pass.",)
    others = f", and so do {counted(len(kernels) - 1, 'more kernel')}" if len(kernels) > 2 else ""
    yield Explanation(
        f"{kernels[0].name} recomputes what the forward pass already did, under jax.checkpoint{others}.",
        kernels,
        kind="checkpoint",
        effects=effects,
        serving=tuple(serving),
        rows=rows,
    )


SAVED_INSTEAD = memory_regression(_saved_instead)
RECOMPUTED_INSTEAD = Regression(
    "rematerialization",
    "This trades time for memory. A checkpoint policy can save the costly values.",
    _recomputed_instead,
)
