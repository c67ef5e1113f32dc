"""Accesses that are not contiguous in memory: reordering, and the windows of gathers and scatters."""

from __future__ import annotations

import math
from typing import NamedTuple

from hlodiff._cost.traffic import updates_of
from hlodiff._ir.model import Instruction
from hlodiff._ir.shape import Shape

MOVES = ("copy", "copy-start", "transpose", "reshape")


class Window(NamedTuple):
    """The part of an array that a gather or a scatter touches for one index."""

    array: Shape
    elements: int
    contiguous: int  # how many of them lie side by side
    stride: int  # in elements, from one such run to the next
    touched: Shape  # all windows together


def reorders(move: Instruction) -> bool:
    """Whether the elements end up in another order in memory. Dimensions of size 1 do not count."""
    source, result = move.operands[0].shape.first, move.shape.first
    order = move.form.integers("dimensions")
    if move.opcode == "transpose" and len(order) == len(result.dimensions):
        return tuple(order[d] for d in result.physical_order) != source.physical_order
    if move.opcode == "reshape":
        return any(list(s.physical_order) != sorted(s.physical_order, reverse=True) for s in (source, result))
    return result.physical_order != source.physical_order


def window_of(instruction: Instruction) -> Window | None:
    """None unless it is a gather or a scatter whose dimension numbers fit its shapes."""
    if instruction.opcode not in ("gather", "scatter") or len(instruction.operands) < 2:
        return None
    array = instruction.operands[0].shape
    touched = instruction.shape if instruction.opcode == "gather" else instruction.operands[-1].shape
    sizes = instruction.form.integers("slice_sizes") or _scatter_window(instruction)
    if len(sizes) != len(array.dimensions):
        return None
    order = array.physical_order
    whole = next((n for n, d in enumerate(order) if sizes[d] != array.dimensions[d]), len(order))
    contiguous = math.prod(sizes[d] for d in order[: whole + 1])
    skipped = next((n for n, d in enumerate(order) if n > whole and sizes[d] > 1), len(order))
    stride = math.prod(array.dimensions[d] for d in order[:skipped])
    return Window(array, math.prod(sizes), contiguous, stride, touched)


def _scatter_window(scatter: Instruction) -> list[int]:
    form, updates = scatter.form, updates_of(scatter)
    dimensions = updates[0].shape.dimensions if scatter.opcode == "scatter" and updates else ()
    sizes = iter([dimensions[d] for d in form.integers("update_window_dims") if d < len(dimensions)])
    single = {*form.integers("inserted_window_dims"), *form.integers("input_batching_dims")}
    return [1 if d in single else next(sizes, 1) for d in range(len(scatter.operands[0].shape.dimensions))]
