"""The kernels around a kernel."""

from __future__ import annotations

from collections.abc import Iterable

from hlodiff._ir.kernels import Kernel
from hlodiff._ir.opcodes import FREE, MOVEMENT
from hlodiff._ledger.pricing import PricedProgram


def without_none(*kernels: Kernel | None) -> tuple[Kernel, ...]:
    return tuple(kernel for kernel in kernels if kernel is not None)


def with_body(side: PricedProgram, loop: Kernel) -> tuple[Kernel, ...]:
    """A loop or call, and then all the kernels that it runs."""
    found, kernels = {loop: None}, side.program.kernels
    for index in range(loop.index + 1, len(kernels)):
        if kernels[index].parent not in found:
            break
        found[kernels[index]] = None
    return tuple(found)


def loops_around(kernel: Kernel) -> list[Kernel]:
    """The innermost first."""
    loops, parent = [], kernel.parent
    while parent is not None:
        if parent.instruction.opcode == "while":
            loops.append(parent)
        parent = parent.parent
    return loops


def loop_depth(kernel: Kernel | None) -> int:
    return len(loops_around(kernel)) if kernel else 0


def serving(
    side: PricedProgram, kernels: Iterable[Kernel], opcodes: frozenset[str] = MOVEMENT
) -> tuple[Kernel, ...]:
    """The kernels that only prepare or pass on the data of the given ones, with no opcodes but these."""
    allowed, found = opcodes | FREE, list(dict.fromkeys(kernels))
    given, seen = len(found), set(found)
    for kernel in found:
        feeding = [k for k in kernel.producers if seen.issuperset(k.consumers)]
        fed = [k for k in kernel.consumers if seen.issuperset(k.producers)]
        for near in (*feeding, *fed):
            if near not in seen and near.role == "work" and side.opcodes(near) <= allowed:
                seen.add(near)
                found.append(near)
    return tuple(found[given:])
