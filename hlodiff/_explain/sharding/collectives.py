"""Collectives in the user's words, and the kernels that belong to one."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from contextlib import suppress

from hlodiff._cost.overlap import starter
from hlodiff._cost.wire import group_size, is_collective
from hlodiff._errors import HloDiffError
from hlodiff._explain.neighbours import serving
from hlodiff._explain.sharding.dataflow import dataflow_of
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction, Module
from hlodiff._ir.opcodes import MOVEMENT, base_opcode, heavy_work
from hlodiff._ir.shape import Shape
from hlodiff._ir.shardings import mesh_of
from hlodiff._ir.sources import op_name
from hlodiff._ledger.pricing import Priced
from hlodiff._wording import clipped

# Collectives want their data in one piece, and the combiner packs several arrays into one.
_PACKING = (MOVEMENT - {"broadcast"}) | {"slice", "concatenate"}


def payload(collective: Instruction) -> Shape:
    """The largest array that it reads or writes: of a tuple, the element that holds the bytes."""
    shapes = (leaf for i in (collective, *collective.operands) for _, leaf in i.shape.leaves())
    return max(shapes, key=lambda shape: shape.bytes, default=collective.shape)


def input_of(side: Priced) -> Module | None:
    """The program as the compiler got it, which knows the mesh's names and the whole shapes."""
    with suppress(HloDiffError):  # the edits report it
        return side.entry.unoptimized.module if side.entry and side.entry.unoptimized else None
    return None


def devices_phrase(side: Priced, collective: Instruction) -> str:
    """`over "data"`, or without the mesh's names `over 4 devices`."""
    module = side.program.module
    mesh = mesh_of(module) or mesh_of(input_of(side) or module)
    first = collective.form.meaning.get("replica_groups", "").strip("{").partition("}")[0]
    if base_opcode(collective.form) == "collective-permute":
        return "between devices"
    count = group_size(collective, module)
    if mesh and first.replace(",", "").isdecimal():
        devices, sizes = [int(n) for n in first.split(",") if n], [size for _, size in mesh]
        strides = [math.prod(sizes[n + 1 :]) for n in range(len(mesh))]
        axes = [
            a
            for a, stride in zip(mesh, strides)
            if a[1] and len({d // max(stride, 1) % a[1] for d in devices}) > 1
        ]
        if axes and math.prod(size for _, size in axes) == count:
            return "over " + " and ".join(f'"{clipped(name, 30)}"' for name, _ in axes)
    return f"over {count} devices"


def primitive(instruction: Instruction) -> str:
    """The jax operation that an instruction comes from."""
    name = op_name(instruction.metadata).partition(";")[0].partition("[")[0]
    running = re.search(r"jit\(_?(cum[a-z]+)\w*\)+/reduce_window", name)
    return running[1] if running else clipped(name.rpartition("/")[2].rstrip(")"), 40)


def with_starts(kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
    """Each kernel, after the `async-start` by whose name a profile knows it."""
    return tuple(dict.fromkeys(k for kernel in kernels for k in (starter(kernel), kernel)))


def serving_collectives(side: Priced, kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
    """The ends of these collectives, and the transposes, slices and copies that only serve them."""
    whole = list(with_starts(kernels))
    given = len(whole)
    for kernel in whole:
        whole += [k for k in kernel.consumers if k.role == "continuation"]
    return (*whole[given:], *serving(side, whole, _PACKING))


def feeding(side: Priced, kernel: Kernel, collective: Instruction) -> list[Kernel]:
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
        return f"custom call {clipped(instruction.form.string('custom_call_target'), 40)}"
    return "matmul" if kind == "convolution" and "conv" not in (primitive(instruction) or "conv") else kind
