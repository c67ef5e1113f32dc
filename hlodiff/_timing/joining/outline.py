"""Checks a program against the HLO in a trace by names and shapes alone, which needs no jaxlib."""

from __future__ import annotations

from collections.abc import Mapping

from hlodiff._ir.kernels import Kernel, Program

# XLA's PrimitiveType, for the common types.
_TYPES = {
    1: "pred", 2: "s8", 3: "s16", 4: "s32", 5: "s64", 6: "u8", 7: "u16", 8: "u32", 9: "u64",
    10: "f16", 11: "f32", 12: "f64", 15: "c64", 16: "bf16", 18: "c128",
}  # fmt: skip
# The element type and dimensions of each instruction. The type is None for a tuple or a rare type.
InstructionShapes = Mapping[str, tuple[str | None, tuple[int, ...]]]


def outline_of(proto: bytes | None) -> InstructionShapes:
    """Empty if there is no embedded module, or it cannot be read."""
    if proto is None:
        return {}
    from google.protobuf.message import DecodeError

    from hlodiff._timing.readers.schema import message, text

    try:
        computations = message("Module").FromString(proto).computations
    except DecodeError:
        return {}
    return {
        text(instruction.name): (_TYPES.get(instruction.shape.type), tuple(instruction.shape.dimensions))
        for computation in computations
        for instruction in computation.instructions
    }


def absent(program: Program, outline: InstructionShapes) -> list[str]:
    """The kernels that the embedded module lacks."""
    return [kernel.name for kernel in _printed(program) if kernel.name not in outline]


def reshaped(program: Program, outline: InstructionShapes) -> list[str]:
    """The kernels and parameters that the embedded module has with another shape."""
    names = []
    kernels = [kernel.instruction for kernel in _printed(program)]
    for instruction in (*kernels, *program.module.entry.parameters):
        element_type, dimensions = outline.get(instruction.name, (None, ()))
        shape = instruction.shape
        if element_type and (element_type, dimensions) != (shape.element_type, shape.dimensions):
            names.append(instruction.name)
    return names


def _printed(program: Program) -> list[Kernel]:
    # Printing leaves out the instruction inside an async wrapper, so its name is made up on reading.
    return [k for k in program.kernels if not (k.parent and k.parent.instruction.opcode == "async-start")]
