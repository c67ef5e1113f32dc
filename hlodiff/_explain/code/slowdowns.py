"""The rows that got slower through their emitted code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hlodiff._cost.code.count import Count, total
from hlodiff._cost.code.emitted import KernelCode
from hlodiff._ir.kernels import Kernel
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram

MAJORITY = 0.5  # of a rise or of a kernel's time: what the code must account for to be the cause


class CodeSlowdown(NamedTuple):
    """One row. The counts are for one run of the module."""

    kernels_before: tuple[Kernel, ...]  # those whose code was read, the costliest first
    kernels_after: tuple[Kernel, ...]
    before: Count
    after: Count
    code_before: KernelCode  # of the costliest
    code_after: KernelCode


def code_slowdowns(ledger: Ledger) -> Iterator[CodeSlowdown]:
    """Where the code, more than the HLO, has made a row slower."""
    before, after = ledger.before, ledger.after
    for row in ledger.time_rows if after.code.priced_kernels else ():
        rise_ns = row.after.busy_ns - row.before.busy_ns
        if rise_ns <= 0:
            continue
        from_code = _ns_from_code(after, row.group.after) - _ns_from_code(before, row.group.before)
        if from_code < MAJORITY * rise_ns:
            continue
        kernels_before = before.costliest_first(filter(before.code.of, row.group.before))
        kernels_after = after.costliest_first(filter(after.code.of, row.group.after))
        was, now = (
            (before.code.of(kernels_before[0]), after.code.of(kernels_after[0]))
            if kernels_before and kernels_after
            else (None, None)
        )
        if was and now and was != now:  # more trips of the same code are the HLO's doing
            yield CodeSlowdown(
                kernels_before,
                kernels_after,
                _executed(before, kernels_before),
                _executed(after, kernels_after),
                was,
                now,
            )


def _ns_from_code(side: PricedProgram, kernels: Iterable[Kernel]) -> float:
    return sum(side.code.added_ns(kernel) * side.runs[kernel.index] for kernel in kernels)


def _executed(side: PricedProgram, kernels: Iterable[Kernel]) -> Count:
    codes = ((side.code.of(kernel), side.runs[kernel.index]) for kernel in kernels)
    return total(code.count.times(runs) for code, runs in codes if code and code.count)


def kernels_slowed_by_code(side: PricedProgram) -> Iterator[tuple[Kernel, KernelCode]]:
    """The kernels most of whose time shows only in their code."""
    for kernel in side.code.priced_kernels:
        code = side.code.of(kernel)
        if code and side.code.added_ns(kernel) > MAJORITY * side.times[kernel.index].busy:
            yield kernel, code


def largest_array(kernel: Kernel) -> int:
    """In elements, of those that the kernel computes."""
    return max(
        member.shape.first.count
        for member in kernel.members()
        if member.opcode != "parameter" or member is kernel.root
    )
