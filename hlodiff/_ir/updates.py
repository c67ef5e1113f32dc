"""Scatters and dynamic-update-slices: what they overwrite, and whether they do so in place."""

from __future__ import annotations

from hlodiff._ir.model import Computation, Instruction


def destinations(instruction: Instruction) -> tuple[Instruction, ...]:
    """The operands that a scatter or a dynamic-update-slice overwrites."""
    if instruction.opcode == "scatter":
        return instruction.operands[: (len(instruction.operands) - 1) // 2]
    return instruction.operands[:1] if instruction.opcode == "dynamic-update-slice" else ()


def through_bitcasts(instruction: Instruction) -> Instruction:
    while instruction.opcode == "bitcast" and instruction.operands:
        instruction = instruction.operands[0]
    return instruction


def outputs(body: Computation) -> tuple[Instruction, ...]:
    return body.root.operands if body.root.opcode == "tuple" else (body.root,)


def updates_in_place(update: Instruction, body: Computation) -> bool:
    """Whether a fused scatter or dynamic-update-slice writes only its update."""
    targets = destinations(update)
    if not targets or update not in map(through_bitcasts, outputs(body)):
        return False
    if update.opcode == "scatter":
        return all(target.opcode == "parameter" for target in targets)
    target = through_bitcasts(targets[0])
    while target.opcode == "dynamic-update-slice" and target.operands:  # a chain of updates to one buffer
        target = through_bitcasts(target.operands[0])
    return target.opcode == "parameter" and all(u.opcode in ("bitcast", "tuple") for u in body.users[update])


def is_fill(instruction: Instruction) -> bool:
    """Whether it is one constant throughout, which has to be written wherever it is fused."""
    while (
        instruction.opcode in ("bitcast", "broadcast", "reshape", "convert", "copy") and instruction.operands
    ):
        instruction = instruction.operands[0]
    return instruction.opcode == "constant" and instruction.shape.count == 1
