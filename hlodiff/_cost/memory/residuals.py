"""Residuals: what the forward pass of a training step keeps for the backward pass."""

from __future__ import annotations

from hlodiff._cost.memory.model import Buffer
from hlodiff._cost.memory.origins import written_by
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.model import Instruction
from hlodiff._ir.sources import Phase, phase
from hlodiff._ir.updates import destinations

_MOST_READERS = 8  # of one value, from each end of its live range
# How far to look for an `op_name`, where a kernel has none:
_NEARBY_CONSUMERS = 2
_NEARBY_MEMBERS = 3  # of a fusion, from its root backwards


def phase_of(kernel: Kernel) -> Phase | None:
    """A kernel that the compiler made up, such as a copy, belongs with what it feeds. None without names."""
    for near in (kernel, *kernel.consumers[:_NEARBY_CONSUMERS], *filter(None, [kernel.parent])):
        if _is_named(near.instruction):
            return phase(near.instruction.metadata)
        if member := next(filter(_is_named, near.last_members(_NEARBY_MEMBERS)), None):
            return phase(member.metadata)
    return None


def _is_named(instruction: Instruction) -> bool:
    return "/" in instruction.metadata and "op_name" in instruction.metadata


def stacking_loop(buffer: Buffer, program: Program) -> Kernel | None:
    """The loop that fills it slice by slice, as a scan does with what each trip yields."""
    for value in buffer.storage.values if buffer.storage else ():
        writer = program.kernel_of.get(value.instruction)
        if writer and (loop := loop_around(writer)) and destinations(written_by(value)):
            return loop
    return None


def loop_around(kernel: Kernel) -> Kernel | None:
    parent = kernel.parent
    while parent and parent.instruction.opcode != "while":
        parent = parent.parent
    return parent


def is_residual(buffer: Buffer, program: Program) -> bool:
    value, writer = buffer.value, buffer.writer
    if value is None or writer is None or buffer.kind != "temporary":
        return False
    of_writer = phase_of(writer)
    if of_writer is None:  # without names: one loop stacks it, and another reads it
        reading = loop_around(buffer.last_reader) if buffer.last_reader else None
        return reading is not None and stacking_loop(buffer, program) not in (None, reading)
    made = phase(buffer.origin.metadata) if buffer.origin.metadata else of_writer
    if made == "backward":
        return False
    readers = {*value.readers[:_MOST_READERS], *value.readers[-_MOST_READERS:]}
    read = {phase_of(program.kernel_of[reader]) for reader in readers if reader in program.kernel_of}
    # Where the compiler has merged a recomputation with its original, either's name may survive.
    if made == "recomputation":
        return {"forward", "backward"} <= read
    return not read.isdisjoint(("backward", "recomputation"))
