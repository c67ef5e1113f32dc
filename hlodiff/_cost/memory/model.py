"""What one module holds in memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from hlodiff._cost.memory.liveness import ArrayValue, BufferKind, Liveness, Storage
from hlodiff._cost.memory.origins import history, written_by
from hlodiff._cost.traffic import is_byte_array
from hlodiff._ir.donations import ShapeIndex
from hlodiff._ir.kernels import Backend, Kernel, Program
from hlodiff._ir.model import Instruction
from hlodiff._ir.shape import HOST_MEMORY, Shape, padded_bytes

Space = Literal["device", "host", "chip"]  # `chip` is a TPU's vmem, smem and the like
# Where the figures come from. The first two are the compiler's; `signature` has no temporaries.
Basis = Literal["assignment", "report", "schedule", "signature"]


def space_of(color: int, backend: Backend) -> Space:
    """On a GPU, colors only keep collective buffers and temporaries apart within the device's memory."""
    if color == HOST_MEMORY:
        return "host"
    return "chip" if color and backend == "tpu" else "device"


@dataclass(eq=False)
class Buffer:
    """A range of memory, and the value in it. A loop's state is named for the instruction that writes it."""

    instruction: Instruction
    index: ShapeIndex
    shape: Shape
    bytes: int  # with padding
    kind: BufferKind
    writer: Kernel | None  # None for arguments and constants
    last_reader: Kernel | None
    # None for a tuple's table of pointers, and for scratch that the text does not show.
    value: ArrayValue | None
    liveness: Liveness | None = None

    @classmethod
    def of(cls, value: ArrayValue, size: int, program: Program, liveness: Liveness) -> Buffer:
        storage = value.storage
        if storage.kind == "argument":
            value = storage.values[0]
        while value.replaced_by and value.replaced_by.start > value.start and _only_clears(value):
            value = value.replaced_by
        writer = program.kernel_of.get(value.instruction)
        reader = program.kernel_of.get(storage.last_reader) if storage.last_reader else None
        return cls(
            value.instruction, value.index, value.shape, size, storage.kind, writer, reader, value, liveness
        )

    @property
    def storage(self) -> Storage | None:
        return self.value.storage if self.value else None

    @cached_property
    def origin(self) -> Instruction:
        """The operation that computed its content, or else the earliest that has a name in the program."""
        if self.value is None or self.liveness is None:
            return self.instruction
        named = (
            i for i in reversed(history(self.value, self.liveness)) if i.metadata and i.opcode != "parameter"
        )
        return next(named, self.instruction if self.instruction.metadata else written_by(self.value))

    @property
    def is_library_scratch(self) -> bool:
        """Whether it has the place and type of a library call's workspace."""
        return self.instruction.opcode == "custom-call" and bool(self.index) and is_byte_array(self.shape)

    @property
    def padding(self) -> int:
        """The bytes that only fill up a TPU's tiles."""
        return min(padded_bytes(self.shape) - self.shape.bytes, self.bytes) if self.value else 0

    def location(self, program: Program) -> str | None:
        """The user's line that computes it. An argument has none."""
        if self.kind == "constant" and self.last_reader:
            return program.user_line(self.last_reader, self.instruction)
        return program.user_line(self.writer, self.origin) if self.writer else None


def _only_clears(value: ArrayValue) -> bool:
    """Whether it is made from scalars alone, like the zeros that a scan's stack starts as."""
    instruction = value.instruction
    return instruction.opcode != "parameter" and all(o.shape.count <= 1 for o in instruction.operands)


@dataclass(frozen=True, slots=True)
class MemoryCurve:
    """Live bytes on the device while the module runs. A loop's body appears once, before its `while`."""

    instructions: tuple[Instruction, ...] = ()
    live_bytes: tuple[int, ...] = ()  # at each of them
    peak: int = 0  # a position in both


@dataclass(frozen=True, slots=True)
class Placement:
    """Where the compiler put a storage."""

    space: Space
    lender: Storage | None = None  # the argument or output whose allocation it borrows


@dataclass(frozen=True, eq=False)
class Memory:
    basis: Basis
    peak: int  # allocated on the device: arguments, outputs, constants and temporaries
    temp: int | None = None  # the part of it for temporaries alone
    host_bytes: int = 0
    buffers: tuple[Buffer, ...] = ()  # live at the peak, largest first; an output counts from the start
    curve: MemoryCurve = MemoryCurve()
    liveness: Liveness | None = None
    placements: Mapping[Storage, Placement] = field(default_factory=dict)

    @property
    def estimated(self) -> bool:
        """Whether the totals are estimates. With a usage report they are not, but the buffers still are."""
        return self.basis in ("schedule", "signature")

    @cached_property
    def live_bytes(self) -> int:
        return sum(buffer.bytes for buffer in self.buffers)

    @cached_property
    def held(self) -> dict[Storage, Buffer]:
        """What each storage takes at the peak."""
        held: dict[Storage, Buffer] = {}
        for buffer in self.buffers:
            if storage := buffer.storage:
                first = held.get(storage)
                held[storage] = replace(first, bytes=first.bytes + buffer.bytes) if first else buffer
        return held

    def all_buffers(self, program: Program) -> Iterator[Buffer]:
        """One for each storage, whether or not it is live at the peak."""
        if liveness := self.liveness:
            for storage in liveness.storages:
                value = storage.values[-1]
                yield Buffer.of(value, padded_bytes(value.shape), program, liveness)

    def placement(self, buffer: Buffer | None) -> Placement | None:
        return self.placements.get(buffer.storage) if buffer and buffer.storage else None
