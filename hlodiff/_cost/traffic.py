"""The bytes that one launch of a kernel reads and writes, with tile padding."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.model import Computation, Instruction
from hlodiff._ir.opcodes import SLICING
from hlodiff._ir.shape import Shape, padded_bytes
from hlodiff._ir.updates import destinations, outputs, through_bitcasts, updates_in_place

# An array, and how many of its bytes move.
Access = tuple[Shape, int]

_NO_TRAFFIC = frozenset(
    {"after-all", "opt-barrier", "add-dependency", "partition-id", "replica-id", "domain"}
)
# Custom calls that only annotate a value for the compiler.
_ANNOTATIONS = ("Sharding", "SPMD", "xla.sdy.", "annotate_", "AllocateBuffer", "LayoutConstraint", "MoveTo")


def does_work(kernel: Kernel) -> bool:
    """Loops, calls and the ends of async operations do none: the kernels inside them do."""
    form = kernel.instruction.form
    if form.opcode == "custom-call":
        return not form.string("custom_call_target").startswith(_ANNOTATIONS)
    return kernel.role == "work" and form.opcode not in _NO_TRAFFIC


def accesses(kernel: Kernel) -> list[Access]:
    instruction = kernel.instruction
    if not does_work(kernel):
        return []
    if is_fusion(instruction):
        return list(_fusion_accesses(instruction))
    reads = [(operand.shape, _read_by(instruction, n)) for n, operand in enumerate(instruction.operands)]
    return [*reads, *_writes(instruction)]


def traffic(kernel: Kernel) -> int:
    return sum(count for _, count in accesses(kernel))


def results(instruction: Instruction) -> list[Shape]:
    """The arrays that it gives, without a library call's workspace or an async start's bookkeeping."""
    shape, opcode = instruction.shape, instruction.opcode
    parts = shape.elements
    if not parts:
        return [shape]
    if opcode == "copy-start":
        parts = parts[:1]
    elif opcode in ("all-gather-start", "collective-permute-start", "async-start"):
        parts = parts[1:2] or parts
    elif opcode == "custom-call" and is_byte_array(parts[-1]) and len(parts[-1].dimensions) == 1:
        parts = parts[:-1] or parts
    return [leaf for part in parts for _, leaf in part.leaves()]


def is_byte_array(shape: Shape) -> bool:
    """That is how a library call declares its workspace."""
    return shape.element_type in ("s8", "u8")


def result_bytes(instruction: Instruction) -> int:
    return sum(map(padded_bytes, results(instruction)))


def updates_of(instruction: Instruction) -> tuple[Instruction, ...]:
    """What a scatter or a dynamic-update-slice writes into its destinations."""
    operands = instruction.operands
    return operands[len(operands) // 2 + 1 :] if instruction.opcode == "scatter" else operands[1:2]


def _writes(instruction: Instruction) -> list[Access]:
    if targets := destinations(instruction):
        return [(t.shape, padded_bytes(u.shape)) for t, u in zip(targets, updates_of(instruction))]
    return [(shape, padded_bytes(shape)) for shape in results(instruction)]


def _read_by(user: Instruction, number: int) -> int:
    size = padded_bytes(user.operands[number].shape)
    if number == 0 and user.opcode in SLICING:
        return min(size, padded_bytes(user.shape))
    if number < len(destinations(user)):
        updated = updates_of(user)[number : number + 1] if user.opcode == "scatter" else ()
        return sum(padded_bytes(update.shape) for update in updated)
    return size


def _fusion_accesses(fusion: Instruction) -> Iterator[Access]:
    body = fusion.callees[0]
    ends = [(output, through_bitcasts(output)) for output in outputs(body)]
    in_place = {end for _, end in ends if updates_in_place(end, body)}
    partial = bool(in_place) or any(i.opcode in SLICING for i in body.instructions)
    for parameter in body.parameters:
        whole = padded_bytes(parameter.shape)
        yield parameter.shape, min(whole, _part_read(parameter, body, bool(in_place))) if partial else whole
    for output, end in ends:
        yield from _writes(end) if end in in_place else [(output.shape, padded_bytes(output.shape))]
    if body.root.opcode == "scatter" and not in_place:
        # It first fills its destination, and then reads and writes the updated part again.
        yield from 2 * _writes(body.root)


def _part_read(parameter: Instruction, body: Computation, in_place: bool) -> int:
    total, views = 0, [parameter]
    for view in views:
        for user in dict.fromkeys(body.users[view]):
            if user.opcode == "bitcast":
                views.append(user)
            elif user.opcode in SLICING or (in_place and view in destinations(user)):
                total += _read_by(user, user.operands.index(view))
            else:
                return padded_bytes(parameter.shape)
    return total
