"""What fills a peak, in the user's terms: buffers folded by source line."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from hlodiff._cost.memory.model import Buffer, Memory
from hlodiff._cost.memory.residuals import is_residual
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.sources import op_name
from hlodiff._ir.updates import through_bitcasts
from hlodiff._wording import clipped, size

Purpose = Literal["argument", "constant", "output", "saved for backward", "workspace", "temporary"]

# `state.params['w']` and `state.opt_state[0].mu['w']` fold into `state.params` and `state.opt_state`.
_ARGUMENT_FAMILY = re.compile(r"\w+(?:\.\w+|\[[^\]]{1,40}\])?")
_NOTABLE_PADDING = 0.25  # of a group's bytes; less would be noise in a table
_LONGEST_SHAPE = 48  # characters, to fit a table's column


@dataclass(frozen=True, slots=True)
class BufferGroup:
    """The buffers that one line makes for one purpose, or one family of arguments."""

    purpose: Purpose
    location: str | None
    name: str  # the argument's, or that of the operation behind the largest buffer
    last_read_at: str | None  # the line that keeps the largest alive
    buffers: tuple[Buffer, ...]  # largest first

    @property
    def bytes(self) -> int:
        return sum(buffer.bytes for buffer in self.buffers)

    @property
    def shapes(self) -> str:
        """`3 x f32[8,128] and 2 more`, and the padding if there is much of it."""
        largest = self.buffers[0]
        shape = clipped(largest.shape.logical, _LONGEST_SHAPE)
        alike = sum(buffer.shape.logical == largest.shape.logical for buffer in self.buffers)
        text = f"{alike} x {shape}" if alike > 1 else shape
        if others := len(self.buffers) - alike:
            text += f" and {others} more"
        padding = sum(buffer.padding for buffer in self.buffers)
        return (
            f"{text} ({size(padding)} of it tile padding)"
            if padding > _NOTABLE_PADDING * self.bytes
            else text
        )


def purpose_of(buffer: Buffer, program: Program) -> Purpose:
    if buffer.kind != "temporary":
        return buffer.kind
    unread = buffer.value is not None and not buffer.value.readers
    if buffer.is_library_scratch and unread:
        return "workspace"
    return "saved for backward" if is_residual(buffer, program) else "temporary"


def operation_name(buffer: Buffer) -> str:
    """As JAX calls it, or else its opcode."""
    origin = buffer.origin
    return op_name(origin.metadata).partition("[")[0].partition(";")[0].rpartition("/")[2] or origin.opcode


def _argument_family(buffer: Buffer) -> str:
    named = _ARGUMENT_FAMILY.match(op_name(buffer.instruction.metadata))
    return named[0] if named else ""


def _past_slicing(reader: Kernel) -> Kernel:
    """A scan only hands each trip its slice. What reads that is the reason to keep the stack."""
    slices = through_bitcasts(reader.root).opcode == "dynamic-slice"
    return reader.consumers[-1] if slices and reader.consumers else reader


def grouped_by_line(buffers: Iterable[Buffer], program: Program) -> list[BufferGroup]:
    """Largest first. They add up to the buffers."""
    folds: dict[tuple[Purpose, str | None, str], list[Buffer]] = {}
    for buffer in sorted(buffers, key=lambda buffer: -buffer.bytes):
        family = _argument_family(buffer) if buffer.kind == "argument" else ""
        folds.setdefault((purpose_of(buffer, program), buffer.location(program), family), []).append(buffer)
    groups = []
    for (purpose, location, family), members in folds.items():
        reader = members[0].last_reader if members[0].kind == "temporary" else None
        name = family if purpose == "argument" else operation_name(members[0])
        read_at = program.user_line(_past_slicing(reader)) if reader else None
        groups.append(BufferGroup(purpose, location, name, read_at, tuple(members)))
    return sorted(groups, key=lambda group: -group.bytes)


def groups_at_peak(memory: Memory, program: Program) -> list[BufferGroup]:
    """What they leave of `memory.peak` lies unused between buffers."""
    return grouped_by_line(memory.buffers, program)
