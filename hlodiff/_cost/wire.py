"""What a collective sends between devices."""

from __future__ import annotations

from hlodiff._cost.traffic import result_bytes
from hlodiff._ir.form import small_number
from hlodiff._ir.model import Instruction, Module
from hlodiff._ir.opcodes import COLLECTIVES, base_opcode
from hlodiff._ir.shape import padded_bytes

_DEFAULT_DEVICE_COUNT = 8  # one host, where the text does not say


def is_collective(instruction: Instruction) -> bool:
    return base_opcode(instruction.form) in COLLECTIVES


def collective_bytes(instruction: Instruction) -> int:
    """The larger of what goes in and what comes out, on one device."""
    if not is_collective(instruction):
        return 0
    return max(result_bytes(instruction), sum(padded_bytes(o.shape) for o in instruction.operands))


def device_count(module: Module) -> int:
    header = module.normalized
    return small_number(header.get("num_partitions"), 1) * small_number(header.get("replica_count"), 1)


def group_size(collective: Instruction, module: Module) -> int:
    """How many devices take part in each group."""
    first = collective.form.normalized.get("replica_groups", "").strip("{").partition("}")[0]
    if first.replace(",", "").isdecimal():
        return first.count(",") + 1
    return device_count(module) if device_count(module) > 1 else _DEFAULT_DEVICE_COUNT


def wire_bytes(collective: Instruction, module: Module) -> float:
    """What each device sends, round a ring. An all-reduce is a reduce-scatter and an all-gather."""
    kind, size = base_opcode(collective.form), collective_bytes(collective)
    if kind in ("collective-permute", "collective-broadcast"):
        return size
    devices = group_size(collective, module)
    return (2 if kind == "all-reduce" else 1) * size * (devices - 1) / devices
