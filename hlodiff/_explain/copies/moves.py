"""Kernels that only move data."""

from __future__ import annotations

from typing import NamedTuple

from hlodiff._cost.strides import MOVES, reorders
from hlodiff._explain.cache import cached_weakly
from hlodiff._ir.kernels import Kernel
from hlodiff._ledger.pricing import PricedProgram


class Moves(NamedTuple):
    copies: list[Kernel]  # these keep the elements' order in memory
    transposes: list[Kernel]


@cached_weakly
def moves_of(side: PricedProgram) -> Moves:
    moves = Moves([], [])
    reordering: dict[str, bool] = {}  # by digest
    # Before layouts are assigned, a transpose or reshape is only a view.
    for kernel in side.kernels_with(*(MOVES if side.program.optimized else ("copy", "copy-start"))):
        if side.only_moves(kernel) and "constant" not in side.opcodes(kernel) and kernel.instruction.operands:
            if kernel.digest not in reordering:
                members = (i for i in kernel.members() if i.opcode in MOVES and i.operands)
                reordering[kernel.digest] = any(map(reorders, members))
            (moves.transposes if reordering[kernel.digest] else moves.copies).append(kernel)
    return moves
