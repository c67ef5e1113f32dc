"""Collectives in the user's words, and the kernels that belong to one."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

from hlodiff._cost.overlap import async_start_of
from hlodiff._cost.wire import group_size, is_collective
from hlodiff._explain.input_program import input_of
from hlodiff._explain.neighbours import serving
from hlodiff._explain.phrases import MOST_NAME_CHARACTERS, call_target
from hlodiff._explain.sharding.dataflow import dataflow_of
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import MOVEMENT, base_opcode, heavy_work
from hlodiff._ir.shape import Shape
from hlodiff._ir.shardings import mesh_of
from hlodiff._ir.sources import op_name
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import clipped

_MOST_AXIS_CHARACTERS = 30  # users name the axes, and a message may hold several
# Collectives want their data in one piece, and the combiner packs several arrays into one.
_PACKING = (MOVEMENT - {"broadcast"}) | {"slice", "concatenate"}


def payload(collective: Instruction) -> Shape:
    """The largest array that it reads or writes: of a tuple, the element that holds the bytes."""
    shapes = (leaf for i in (collective, *collective.operands) for _, leaf in i.shape.leaves())
    return max(shapes, key=lambda shape: shape.bytes, default=collective.shape)


def devices_phrase(side: PricedProgram, collective: Instruction) -> str:
    """`over "data"`, or without the mesh's names `over 4 devices`."""
    if base_opcode(collective.form) == "collective-permute":
        return "between devices"
    module = side.program.module
    mesh = mesh_of(module) or mesh_of(input_of(side) or module)
    count = group_size(collective, module)
    axes = _axes_spanned(mesh, collective) if mesh else []
    if axes and math.prod(size for _, size in axes) == count:
        return "over " + " and ".join(f'"{clipped(name, _MOST_AXIS_CHARACTERS)}"' for name, _ in axes)
    return f"over {count} devices"


def _axes_spanned(mesh: Sequence[tuple[str, int]], collective: Instruction) -> list[tuple[str, int]]:
    """The mesh axes, with their sizes, along which the devices of its first group differ."""
    first = collective.form.normalized.get("replica_groups", "").strip("{").partition("}")[0]
    devices = [int(n) for n in first.split(",") if n] if first.replace(",", "").isdecimal() else []
    axes = []
    for position, (name, size) in enumerate(mesh):
        stride = max(math.prod(inner for _, inner in mesh[position + 1 :]), 1)
        if size and len({device // stride % size for device in devices}) > 1:
            axes.append((name, size))
    return axes


def user_operation(instruction: Instruction) -> str:
    """The JAX operation that the user wrote: `cumsum`, and not the `reduce_window` that it lowers to."""
    name = op_name(instruction.metadata).partition(";")[0].partition("[")[0]
    running = re.search(r"jit\(_?(cum[a-z]+)\w*\)+/reduce_window", name)
    return running[1] if running else clipped(name.rpartition("/")[2].rstrip(")"), MOST_NAME_CHARACTERS)


def with_starts(kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
    """Each kernel, after the `async-start` by whose name a profile knows it."""
    return tuple(dict.fromkeys(k for kernel in kernels for k in (async_start_of(kernel), kernel)))


def serving_collectives(side: PricedProgram, kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
    """The `*-done` of these collectives, and the transposes, slices and copies that only serve them."""
    whole = list(with_starts(kernels))
    given = len(whole)
    for kernel in whole:
        whole += [k for k in kernel.consumers if k.role == "continuation"]
    return (*whole[given:], *serving(side, whole, _PACKING))


def feeding(side: PricedProgram, kernel: Kernel, collective: Instruction) -> list[Kernel]:
    """The kernels that work on the very array that a collective then sends, and for nothing else."""
    dataflow, count = dataflow_of(side), payload(collective).count

    def alike(instruction: Instruction) -> bool:
        return instruction.shape.first.count == count and not is_collective(instruction)

    producers = [
        i for operand in collective.operands[:1] for i in dataflow.upstream(operand, alike) if alike(i)
    ]
    return dataflow.only_for({kernel}, producers)


def operation_word(instruction: Instruction) -> str:
    """The user's word for a costly operation. A TPU runs a matmul as a convolution."""
    kind = heavy_work(instruction.form) or instruction.opcode
    if kind == "custom-call":
        return f"custom call {call_target(instruction)}"
    return (
        "matmul" if kind == "convolution" and "conv" not in (user_operation(instruction) or "conv") else kind
    )
