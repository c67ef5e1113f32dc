"""Calls and async wrappers, which do no work of their own but are kernels all the same."""

from __future__ import annotations

from collections import Counter, defaultdict

from hlodiff._align.grouping import KernelLists
from hlodiff._ir.kernels import Kernel, Program

Owners = dict[Kernel, Kernel]  # for a kernel that does no work, the one whose group it joins


def owners_in(program: Program) -> Owners:
    """For each wrapper around one kernel, and each end of an async operation, the kernel it belongs to."""
    inside = defaultdict(list)
    for kernel in program.kernels:
        if kernel.parent and kernel.parent.role == "wrapper":
            inside[kernel.parent].append(kernel)
    owners = {wrapper: kernels[0] for wrapper, kernels in inside.items() if len(kernels) == 1}
    for kernel in program.kernels:
        if kernel.role == "continuation" and kernel.instruction.operands:
            start = program.kernel_of.get(kernel.instruction.operands[0])
            if start is not None:
                owners[kernel] = start
    return owners


def pair_wrappers(
    programs: tuple[Program, Program], owners: tuple[Owners, Owners], members: list[KernelLists]
) -> list[KernelLists]:
    """Wrappers around several kernels, like command buffers, pair by the kernels that they share.

    Adds to `owners`.
    """
    olds, news = (
        {k: None for k in p.kernels if k.role == "wrapper" and k not in r} for p, r in zip(programs, owners)
    )
    if not olds and not news:
        return []
    votes: Counter[tuple[Kernel, Kernel]] = Counter()
    for before, after in members if olds and news else ():
        if before and after:
            votes.update(zip(_enclosing(before[0], olds), _enclosing(after[0], news)))
    found: list[KernelLists] = []
    for (old, new), _ in votes.most_common():
        if old in olds and new in news:
            found.append(([old], [new]))
            del olds[old], news[new]
    # A call that came or went moves kernels without changing them, so it joins the first of them.
    for side, (program, alone) in enumerate(zip(programs, (olds, news))):
        for call in [k for k in alone if k.instruction.opcode == "call"]:
            inner = call
            while inner.role == "wrapper" and (
                following := program.kernels[inner.index + 1 : inner.index + 2]
            ):
                if following[0].parent is not inner:
                    break
                inner = following[0]
            if inner.role != "wrapper":
                owners[side][call] = inner
                del alone[call]
    # A computation with several callers counts as run by the first, so the other calls pair in order.
    waiting = defaultdict(list)
    for new in reversed(news):
        waiting[new.digest].append(new)
    found += [([old], [waiting[old.digest].pop()] if waiting[old.digest] else []) for old in olds]
    return found + [([], [new]) for rest in waiting.values() for new in rest]


def _enclosing(kernel: Kernel, wrappers: dict[Kernel, None]) -> list[Kernel]:
    found, parent = [], kernel.parent
    while parent is not None:
        if parent in wrappers:
            found.append(parent)
        parent = parent.parent
    return found
