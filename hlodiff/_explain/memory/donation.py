"""A donated argument whose buffer no output reuses any more."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from hlodiff._cost.memory.liveness import ArrayValue, Storage
from hlodiff._cost.memory.model import Buffer
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.input_program import input_of
from hlodiff._explain.memory.rise import PeakRise
from hlodiff._explain.neighbours import without_none
from hlodiff._ir.donations import ShapeIndex, donations
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.loops import through_copies
from hlodiff._ir.model import Instruction, Module
from hlodiff._ir.shape import Shape, padded_bytes
from hlodiff._ledger.memory import MemoryRow
from hlodiff._ledger.module import Ledger, RowSet
from hlodiff._wording import counted, listed, size

_DROPPED_ADVICE = (
    "The donation is in place. `hlodiff passes` shows where it is lost; "
    "a registered HLO transformation has to keep input_output_alias."
)
_MISFIT_ADVICE = "Give the output the argument's shape, type and sharding again."


class _LostDonation(NamedTuple):
    before: Instruction  # the parameter
    after: Instruction
    path: ShapeIndex  # to the array in that parameter
    output: ShapeIndex | None  # that reused its buffer before
    result: Instruction | None  # what gives that output now

    @property
    def shape(self) -> Shape:
        return _leaf(self.after.shape, self.path)


def _leaf(shape: Shape, path: ShapeIndex) -> Shape:
    for step in path:
        shape = shape.elements[step] if step < len(shape.elements) else shape
    return shape


def _used_donations(module: Module) -> dict[tuple[Instruction, ShapeIndex], ShapeIndex | None]:
    """A donation that still has no output after compiling has found none that fits."""
    return {
        buffer: out for buffer, out in donations(module).items() if out is not None or not module.scheduled
    }


def _losses(ledger: Ledger) -> Iterator[_LostDonation]:
    donated_before, donated_after = (
        _used_donations(ledger.before.program.module),
        _used_donations(ledger.after.program.module),
    )
    # Buffers of one size may swap their outputs, so only a fall in their number is a loss.
    lost = Counter(_leaf(parameter.shape, path).logical for parameter, path in donated_before)
    lost.subtract(_leaf(parameter.shape, path).logical for parameter, path in donated_after)
    partners = ledger.alignment.parameter_pairs() if +lost else {}
    for (before, path), output in donated_before.items():
        after, shape = partners.get(before), _leaf(before.shape, path).logical
        if after is not None and (after, path) not in donated_after and lost[shape] > 0:
            lost[shape] -= 1
            yield _LostDonation(
                before, after, path, output, None if output is None else ledger.alignment.output_now(output)
            )


def _lost_aliases(ledger: Ledger) -> Iterator[Explanation]:
    losses = sorted(_losses(ledger), key=lambda loss: -loss.shape.bytes)
    if not losses:
        return
    copies = _new_copies(ledger)
    aliases = donations(given).items() if (given := input_of(ledger.after)) else ()
    asked = {(parameter.form.argument, path) for (parameter, path), output in aliases if output is not None}
    retyped = _retyped_outputs(ledger)
    explanations = [
        _explanation(
            ledger, loss, copies[loss.after], (loss.after.form.argument, loss.path) in asked, retyped
        )
        for loss in losses
    ]
    if len(losses) > 1:
        whole = size(sum(padded_bytes(loss.shape) for loss in losses))
        in_all = f"In all, {counted(len(losses), 'argument')} of {whole}."
        explanations = [replace(explanation, effects=(in_all,)) for explanation in explanations]
    # The remaining donations may move on to other outputs of their shape, which takes copies.
    shifted = (
        k for parameter, _ in donations(ledger.after.program.module) for k in copies.get(parameter, ())
    )
    serving = (*(k for e in explanations for k in e.kernels), *shifted)
    # The first claims for all: temporaries move between these buffers, so only their sum means anything.
    yield replace(explanations[0], serving=serving, rows=_memory_rows(ledger, losses, retyped.values()))
    yield from explanations[1:]


def _new_copies(ledger: Ledger) -> defaultdict[Instruction, list[Kernel]]:
    """By the parameter that they copy from, or into."""
    flow = ledger.after.memory.liveness if ledger.after.memory else None
    copies = defaultdict[Instruction, list[Kernel]](list)
    for copy in ledger.after.kernels_with("copy", "copy-start"):
        if flow and copy.instruction.operands and not ledger.alignment.group_of_after[copy].before:
            ends = (flow.value(through_copies(copy.instruction.operands[0])), flow.value(copy.instruction))
            if argument := next((v.storage for v in ends if v and v.storage.kind == "argument"), None):
                copies[argument.values[0].instruction].append(copy)
    return copies


def _retyped_outputs(ledger: Ledger) -> dict[tuple[int, ...], ArrayValue]:
    """By their dimensions, the outputs of a shape and type that the build before returned fewer of."""
    flow = ledger.after.memory.liveness if ledger.after.memory else None
    returned = Counter(shape.logical for _, shape in ledger.after.program.module.entry.root.shape.leaves())
    returned.subtract(shape.logical for _, shape in ledger.before.program.module.entry.root.shape.leaves())
    values = (storage.values[-1] for storage in (flow.storages if flow else ()) if storage.kind == "output")
    return {value.shape.dimensions: value for value in values if returned[value.shape.logical] > 0}


def _explanation(
    ledger: Ledger,
    loss: _LostDonation,
    copies: list[Kernel],
    asked: bool,
    retyped: dict[tuple[int, ...], ArrayValue],
) -> Explanation:
    shape, result = loss.shape, loss.result
    parameter = f"Parameter {loss.after.form.argument} ({loss.after.name}, {shape.logical})"
    which = f"Output {'.'.join(map(str, loss.output))}" if loss.output else "The output"
    needed = shape
    if (other := retyped.get(shape.dimensions)) and other.shape.element_type != shape.element_type:
        which, result, needed = "That output", other.instruction, other.shape
    elif result and not result.shape.is_tuple:
        needed = result.shape
    if needed.bytes != shape.bytes:
        reason, advice = f"cannot be donated to an output of {needed.logical}", _MISFIT_ADVICE
    elif asked:
        reason, advice = "is donated in the input module, but the compiler drops that alias", _DROPPED_ADVICE
    else:
        reason, advice = "is not donated", ""
    writer = _writer(ledger, result)
    written = f", written by {writer.name}," if writer else ""
    filled = f", and {listed(k.name for k in copies)} fills it from the argument first" if copies else ""
    return Explanation(
        f"{parameter} {reason}. {which}{written} needs {size(needed.bytes)} of its own{filled}.",
        (*without_none(writer), *copies),
        advice,
    )


def _writer(ledger: Ledger, result: Instruction | None) -> Kernel | None:
    program = ledger.after.program
    root = program.module.entry.root
    while result is not None and result not in program.kernel_of and result.operands and result is not root:
        result = result.operands[0]
    return program.kernel_of.get(result) if result else None


def _memory_rows(ledger: Ledger, losses: list[_LostDonation], retyped: Iterable[ArrayValue]) -> RowSet:
    """The outputs that need room of their own, and the temporaries that borrow those or the arguments."""
    before, after = ledger.before.memory, ledger.after.memory
    if not (before and after and before.liveness and after.liveness):
        return RowSet()
    values: list[ArrayValue | None] = [before.liveness.value(loss.before, loss.path) for loss in losses]
    values += [after.liveness.value(loss.result) for loss in losses if loss.result]
    values += retyped
    involved: set[Storage] = {value.storage for value in values if value}
    sizes = {loss.shape.count for loss in losses}
    numbers = set()
    for number, row in enumerate(ledger.memory_rows):
        lenders = {home.lender for home in (before.placement(row.before), after.placement(row.after)) if home}
        output = _as_new_output(row)
        is_the_output = output is not None and (output.storage in involved or output.shape.count in sizes)
        if is_the_output or not involved.isdisjoint(lenders):
            numbers.add(number)
    # Temporaries borrow the new outputs, so the rise can show in any row. It is theirs if they can hold it.
    rise, room = PeakRise.of(ledger), sum(padded_bytes(loss.shape) for loss in losses)
    return RowSet(memory=rise.with_moved_rows(numbers, room) if rise else frozenset(numbers))


def _as_new_output(row: MemoryRow) -> Buffer | None:
    was_output = row.before is not None and row.before.kind == "output"
    return row.after if row.after and row.after.kind == "output" and not was_output else None


ALIAS_LOST = Regression(
    "alias-lost",
    "Donate the argument (donate_argnums), and check that an output has its shape, type and sharding.",
    _lost_aliases,
)
