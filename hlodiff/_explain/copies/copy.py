"""A copy in the same layout: one kernel overwrites a value that another still needs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from hlodiff._cost.traffic import result_bytes
from hlodiff._explain.cache import cached_weakly
from hlodiff._explain.copies.moves import moves_of
from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.neighbours import loop_depth
from hlodiff._explain.phrases import repeats
from hlodiff._ir.donations import donations
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.updates import destinations, through_bitcasts
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import listed, size

_NOTABLE_BYTES = 64 << 10  # compilers leave smaller ones in most loops
_MOST_USERS = 64  # of one value, which keeps the search linear
_MOST_READERS = 2  # that a message names
_VIEWS = ("bitcast", "tuple", "copy-done")
_ALIASING = "output_to_operand_aliasing"
_BRANCH_ADVICE = (
    "Set --xla_gpu_copy_insertion_use_region_analysis=true (--xla_cpu_... on CPU). "
    "Or return only the update from the jax.lax.cond, and apply it afterwards."
)


def _overwritten_operands(kernel: Kernel) -> list[Instruction]:
    """The values into whose buffers a kernel writes, by a declared alias or an update in place."""
    instruction = kernel.instruction
    numbers = re.findall(r"\((\d{1,9}),", instruction.form.normalized.get(_ALIASING, ""))
    targets = [through_bitcasts(t) for member in kernel.members() for t in destinations(member)]
    if is_fusion(instruction):
        numbers += [t.form.argument for t in targets if t.opcode == "parameter"]
        targets = []
    operands = instruction.operands
    return targets + [through_bitcasts(operands[n]) for n in map(int, numbers) if n < len(operands)]


@cached_weakly
def _overwritten(side: PricedProgram) -> dict[Kernel, list[Instruction]]:
    """For each kernel that may overwrite an operand."""
    kernels = side.kernels_with("scatter", "dynamic-update-slice")
    if forms := {form for form in side.program.module.forms if _ALIASING in form.normalized}:
        kernels = [*kernels, *(k for k in side.program.kernels if k.instruction.form in forms)]
    return {kernel: _overwritten_operands(kernel) for kernel in kernels}


def _overwrites(side: PricedProgram, kernel: Kernel, value: Instruction) -> bool:
    return kernel.instruction.opcode == "while" or value in _overwritten(side).get(kernel, ())


def _maybe_overwritten(side: PricedProgram) -> set[Instruction]:
    """What a kernel overwrites, and the values that those are views or copies of."""
    pending = [value for values in _overwritten(side).values() for value in values]
    found = set(pending)
    for value in pending:
        if value.opcode in (*_VIEWS, "copy"):
            pending += (operand for operand in value.operands if operand not in found)
            found.update(value.operands)
    return found


def _kernels_using(side: PricedProgram, kernel: Kernel, value: Instruction) -> list[Kernel]:
    found, views = [], [value]
    for view in views:
        for user in kernel.computation.users[view][:_MOST_USERS]:
            if user.opcode in _VIEWS and user not in views and len(views) < _MOST_USERS:
                views.append(user)
            elif user in side.program.kernel_of and user is not kernel.instruction:
                found.append(side.program.kernel_of[user])
    return found


def _writers_and_readers(
    side: PricedProgram, copy: Kernel, source: Instruction
) -> tuple[list[Kernel], list[str]]:
    """Who overwrites the value, through the original, this copy or a further one; and who else reads it."""
    uses = [(k, value) for value in (copy.instruction, source) for k in _kernels_using(side, copy, value)]
    further_copies = (k for k, _ in uses if k.instruction.opcode == "copy")
    further = [(user, k.instruction) for k in further_copies for user in k.consumers]
    writers = [k for k, value in uses if _overwrites(side, k, value)]
    writers = writers or [k for k, value in further if _overwrites(side, k, value)]
    return writers, [k.name for k, _ in uses if k not in writers and k.instruction.opcode != "copy"]


def _still_need(readers: list[str]) -> str:
    return f"{listed(readers, _MOST_READERS)} still {'needs' if len(set(readers)) == 1 else 'need'} it"


def _replaces_live_state(copy: Kernel) -> bool:
    """Whether a copy fills an element of a loop's state, whose old value the copy's producer reads."""
    body, loop = copy.computation, copy.parent
    if loop is None or loop.instruction.opcode != "while" or body.root.opcode != "tuple":
        return False
    places = {n for n, output in enumerate(body.root.operands) if output is copy.instruction}
    read = (through_bitcasts(o) for producer in copy.producers for o in producer.instruction.operands)
    return any(
        v.opcode == "get-tuple-element" and v.operands == body.parameters and v.form.index in places
        for v in read
    )


def _branch_around(copy: Kernel) -> Kernel | None:
    """The conditional that a copy passes a value into, through or out of."""
    if copy.parent and copy.parent.instruction.opcode == "conditional" and not copy.consumers:
        return copy.parent
    near = copy.consumers or copy.producers
    return next((k for k in near if k.instruction.opcode == "conditional"), None)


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
    return f"it is written by {writer} and read by {listed(readers, _MOST_READERS) or 'the result'}"


def _copies(side: PricedProgram) -> Iterator[Explanation]:
    maybe_overwritten = _maybe_overwritten(side)
    for kernel in moves_of(side).copies:
        copy = kernel.instruction
        source, shape = through_bitcasts(copy.operands[0]), copy.shape.first
        # Between memory spaces or tilings, a copy is a prefetch and not a way round a conflict.
        is_prefetch = source.shape.first.layout_details != shape.layout_details
        # A transpose that its layout cancels needs no copy, and compilers make it a bitcast.
        is_view = side.opcodes(kernel).isdisjoint(("copy", "copy-start"))
        if is_prefetch or is_view or shape.count <= 1:
            continue
        avoidable = loop_depth(kernel) > 0
        if not avoidable and (copy in maybe_overwritten or source in maybe_overwritten):
            writers, _ = _writers_and_readers(side, kernel, source)
            avoidable = bool(writers) and writers[0].role == "work"
        notable = avoidable and result_bytes(copy) >= _NOTABLE_BYTES
        yield Explanation("", (kernel,), kind=shape.logical, common=not notable)


@cached_weakly
def _donated(side: PricedProgram) -> set[Instruction]:
    return {parameter for parameter, _ in donations(side.program.module)}


def _described(side: PricedProgram, found: Explanation) -> Explanation:
    (kernel,) = found.kernels
    source = through_bitcasts(kernel.instruction.operands[0])
    writers, readers = _writers_and_readers(side, kernel, source)
    is_donated = source in _donated(side)
    caller_owns = source.opcode == "parameter" and kernel.parent is None and not is_donated
    branch, advice = _branch_around(kernel), ""
    if writers and caller_owns:
        why = f"{writers[0].name} overwrites it, but the caller still owns this argument"
        advice = "Donate the argument (donate_argnums) if you do not need it after the call."
    elif branch and not writers:
        why = f"a branch of the conditional {branch.name} passes it through, and cannot share its buffer"
        advice = _BRANCH_ADVICE
    else:
        why = _reason(kernel, writers, readers, is_donated)
    message = (
        f"{kernel.name} copies {source.name}, {source.shape.logical} "
        f"({size(result_bytes(kernel.instruction))}){repeats(kernel)}: {why}."
    )
    return replace(found, message=message, advice=advice)


COPY_INSERTED = Defect(
    "copy-inserted",
    "Finish reading the old value before it is updated, or read from the updated one, "
    "so that both can share a buffer.",
    _copies,
    opcodes=("copy", "copy-start"),
    describe=_described,
)
