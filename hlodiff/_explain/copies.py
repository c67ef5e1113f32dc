"""Kernels that only move data: copies and transposes."""

from __future__ import annotations

import re
from collections.abc import Iterator

from hlodiff._cost.work import result_bytes
from hlodiff._explain.context import Change, Costed, Lead, Rule, repeats
from hlodiff._ir.donations import donations
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.updates import destinations, through_bitcasts
from hlodiff._wording import listed, size

_MOVES = ("copy", "copy-start", "transpose", "reshape")
_NOTABLE_COPY = 64 << 10  # bytes; compilers leave smaller ones in most loops
_ONLY_MOVEMENT = frozenset({*_MOVES, "bitcast", "tuple"})


def _reorders(move: Instruction) -> bool:
    """Whether the elements end up in another order in memory. Dimensions of size 1 do not count."""
    source, result = move.operands[0].shape.first, move.shape.first
    order = move.form.integers("dimensions")
    if move.opcode == "transpose" and len(order) == len(result.dimensions):
        return tuple(order[d] for d in result.physical_order) != source.physical_order
    if move.opcode == "reshape":
        return any(list(s.physical_order) != sorted(s.physical_order, reverse=True) for s in (source, result))
    return result.physical_order != source.physical_order


def _movers(side: Costed, reordering: bool) -> Iterator[Kernel]:
    # Before layouts are assigned, a transpose or reshape is only a view.
    optimized = side.program.module.scheduled or any(is_fusion(k.instruction) for k in side.program.kernels)
    for kernel in side.holding(*(_MOVES if optimized else _MOVES[:2])):
        if side.opcodes(kernel) <= _ONLY_MOVEMENT and kernel.instruction.operands:
            moves = [i for i in kernel.members() if i.opcode in _MOVES and i.operands]
            if any(map(_reorders, moves)) == reordering:
                yield kernel


def _overwrites(kernel: Kernel, value: Instruction) -> bool:
    """Whether a kernel writes into the buffer of one of its operands."""
    instruction = kernel.instruction
    if instruction.opcode == "while":
        return True
    numbers = {n for n, operand in enumerate(instruction.operands) if through_bitcasts(operand) is value}
    aliased = re.findall(r"\((\d{1,9}),", instruction.form.meaning.get("output_to_operand_aliasing", ""))
    targets = [through_bitcasts(t) for member in kernel.members() for t in destinations(member)]
    if is_fusion(instruction):
        aliased += [t.form.argument for t in targets if t.opcode == "parameter"]
    elif value in targets:
        return True
    return not numbers.isdisjoint(map(int, aliased))


def _kernels_using(side: Costed, kernel: Kernel, value: Instruction) -> list[Kernel]:
    found, views = [], [value]
    for view in views:
        for user in kernel.computation.users[view][:64]:
            if user.opcode in ("bitcast", "tuple", "copy-done") and user not in views and len(views) < 64:
                views.append(user)
            elif user in side.program.kernel_of and user is not kernel.instruction:
                found.append(side.program.kernel_of[user])
    return found


def _conflict(side: Costed, copy: Kernel, source: Instruction) -> tuple[list[Kernel], list[str]]:
    """Who overwrites the value, through the original, this copy or a further one; and who else reads it."""
    uses = [(k, value) for value in (copy.instruction, source) for k in _kernels_using(side, copy, value)]
    further = [
        (k, again.instruction)
        for again, _ in uses
        if again.instruction.opcode == "copy"
        for k in again.consumers
    ]
    writers = [k for k, value in uses if _overwrites(k, value)]
    writers = writers or [k for k, value in further if _overwrites(k, value)]
    return writers, [k.name for k, _ in uses if k not in writers and k.instruction.opcode != "copy"]


def _still_need(readers: list[str]) -> str:
    return f"{listed(readers, 2)} still {'needs' if len(set(readers)) == 1 else 'need'} it"


def _replaces_live_state(copy: Kernel) -> bool:
    """Whether a copy fills an element of a loop's state, whose old value the copy's producer reads."""
    root, loop = copy.computation.root, copy.parent
    if loop is None or loop.instruction.opcode != "while" or root.opcode != "tuple":
        return False
    read = (through_bitcasts(o) for producer in copy.producers for o in producer.instruction.operands)
    olds = (
        v for v in read if v.opcode == "get-tuple-element" and v.operands[:1] == copy.computation.parameters
    )
    return any(root.operands[old.form.index :][:1] == (copy.instruction,) for old in olds)


def _reason(copy: Kernel, writers: list[Kernel], readers: list[str], donated: bool) -> str:
    if writers and readers:
        return f"{writers[0].name} overwrites the value while {_still_need(readers)}"
    if writers:
        return f"{writers[0].name} overwrites the value, which is needed again later"
    if donated and copy.consumers:
        waiting = _still_need([k.name for k in copy.consumers])
        return f"the argument is donated, so an output overwrites it while {waiting}"
    writer = copy.producers[0].name if copy.producers else "the caller or the previous trip"
    if _replaces_live_state(copy):
        return f"{writer} still reads the loop's old value, so it cannot write the new one in its place"
    return f"it is written by {writer} and read by {listed(readers, 2) or 'the result'}"


def _plain_copies(side: Costed) -> Iterator[Lead]:
    donated = {parameter for parameter, _ in donations(side.program.module)}
    for kernel in _movers(side, reordering=False):
        copy = kernel.instruction
        source = through_bitcasts(copy.operands[0])
        # Between memory spaces or tilings, a copy is a prefetch and not a way round a conflict.
        prefetch = source.shape.first.layout_details != copy.shape.first.layout_details
        # A transpose that its layout cancels needs no copy, and compilers make it a bitcast.
        is_view = side.opcodes(kernel).isdisjoint(("copy", "copy-start"))
        if prefetch or is_view or copy.shape.first.count <= 1:
            continue
        writers, readers = _conflict(side, kernel, source)
        is_callers = source.opcode == "parameter" and kernel.parent is None and source not in donated
        advice = ""
        if writers and is_callers:
            why = f"{writers[0].name} overwrites it, but the caller still owns this argument"
            advice = "Donate the argument (donate_argnums) if you do not need it after the call."
        else:
            why = _reason(kernel, writers, readers, source in donated)
        avoidable = bool(writers) and (kernel.parent is not None or writers[0].role == "work")
        yield Lead(
            f"{kernel.name} copies {source.name}, {source.shape.logical} "
            f"({size(result_bytes(copy))}){repeats(kernel)}: {why}.",
            (kernel,),
            side.bytes([kernel]),
            "by-cost" if writers or kernel.trips > 1 or not kernel.trips_known else "by-net-cost",
            kind=copy.shape.first.logical,
            advice=advice,
            only_if_new=result_bytes(copy) < _NOTABLE_COPY or not avoidable,
        )


def _transposes(side: Costed) -> Iterator[Lead]:
    for kernel in _movers(side, reordering=True):
        source, result = kernel.instruction.operands[0], kernel.instruction.shape.first
        readers = listed((k.name for k in kernel.consumers), 2) or "the result"
        what = f"the dimensions of {result}" if source.shape == result else f"{source.shape} into {result}"
        yield Lead(
            f"{kernel.name} reorders {what} for {readers}, moving {size(result.bytes)}{repeats(kernel)}.",
            (kernel,),
            side.bytes([kernel]),
            "by-net-cost",
            kind="transpose",
            only_if_new=True,
        )


def _reordered_before_too(change: Change, lead: Lead) -> bool:
    """The kernel has only lost the arithmetic around its transpose."""
    group = change.alignment.group_of_after[lead.new[0]]
    moves = (i for kernel in group.before for i in kernel.members() if i.opcode in _MOVES and i.operands)
    return group.status == "changed" and any(map(_reorders, moves))


def _was_a_bitcast(change: Change, lead: Lead) -> Iterator[str]:
    for reader in change.counterparts(lead.new[0].consumers[:4]):
        for operand in reader.instruction.operands:
            if operand.opcode == "bitcast" and operand.shape.logical == lead.new[0].instruction.shape.logical:
                yield f"Before, {reader.name} read it through {operand.name}, which was free."
                return


def _reordered_results(change: Change) -> Iterator[Lead]:
    for group in change.differing:
        if len(group.before) == len(group.after) == 1 and group.after[0].role == "work":
            old, new = group.before[0].instruction.shape.first, group.after[0].instruction.shape.first
            if old.logical == new.logical and old.physical_order != new.physical_order:
                message = (
                    f"{group.after[0].name} writes {new} in place of {old}. The effect on speed is unknown."
                )
                yield Lead(message, group.after, 0, "hint", kind="result order")


COPY_INSERTED = Rule(
    "copy-inserted",
    "Finish reading the old value before it is updated, or read from the updated one, "
    "so that both can share a buffer.",
    defects=_plain_copies,
    can_move=True,
    explains_rules=("peak-memory-grew",),
)
LAYOUT_CHANGED = Rule(
    "layout-changed",
    "Produce the array in the order that its reader wants, or in JAX pin it (jax.experimental.layout).",
    defects=_transposes,
    story=_was_a_bitcast,
    was_there=_reordered_before_too,
)
RESULT_ORDER_CHANGED = Rule(
    "layout-changed", LAYOUT_CHANGED.advice, changes=_reordered_results, directed=False
)
