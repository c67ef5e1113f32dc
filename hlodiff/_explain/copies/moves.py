"""Kernels that only move data."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.strides import MOVES, reorders
from hlodiff._ir.kernels import Kernel
from hlodiff._ledger.pricing import Priced


def movers(side: Priced, reordering: bool) -> Iterator[Kernel]:
    # Before layouts are assigned, a transpose or reshape is only a view.
    for kernel in side.holding(*(MOVES if side.program.optimized else ("copy", "copy-start"))):
        if side.only_moves(kernel) and "constant" not in side.opcodes(kernel) and kernel.instruction.operands:
            moves = [i for i in kernel.members() if i.opcode in MOVES and i.operands]
            if any(map(reorders, moves)) == reordering:
                yield kernel
