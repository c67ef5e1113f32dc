"""The rows that got dearer through their emitted code, and words for such code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from hlodiff._cost.code.count import Count, total
from hlodiff._cost.code.emitted import KernelCode
from hlodiff._explain.explainer import Explanation
from hlodiff._ir.kernels import Kernel
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import Priced

MOST = 0.5  # of a rise: what a cause must account for


class CodeSlowdown(NamedTuple):
    """One row. The counts are for one run of the module."""

    kernels_before: tuple[Kernel, ...]  # those whose code was read, the dearest first
    kernels_after: tuple[Kernel, ...]
    before: Count
    after: Count
    code_before: KernelCode  # of the dearest
    code_after: KernelCode


def code_slowdowns(ledger: Ledger) -> Iterator[CodeSlowdown]:
    """Where the code, more than the HLO, has made a row dearer."""
    old, new = ledger.old, ledger.new
    for row in ledger.time_rows if new.code.admitted else ():
        slowdown = row.after.busy_ns - row.before.busy_ns
        if slowdown <= 0 or _added(new, row.group.after) - _added(old, row.group.before) < MOST * slowdown:
            continue
        kernels_before = old.dearest_first(filter(old.code.of, row.group.before))
        kernels_after = new.dearest_first(filter(new.code.of, row.group.after))
        was, now = (
            (old.code.of(kernels_before[0]), new.code.of(kernels_after[0]))
            if kernels_before and kernels_after
            else (None, None)
        )
        if was and now and was != now:  # more trips of the same code are the HLO's doing
            yield CodeSlowdown(
                kernels_before,
                kernels_after,
                executed(old, kernels_before),
                executed(new, kernels_after),
                was,
                now,
            )


def _added(side: Priced, kernels: Iterable[Kernel]) -> float:
    return sum(side.code.added_ns(kernel) * side.runs[kernel.index] for kernel in kernels)


def executed(side: Priced, kernels: Iterable[Kernel]) -> Count:
    codes = ((side.code.of(kernel), side.runs[kernel.index]) for kernel in kernels)
    return total(code.count.times(runs) for code, runs in codes if code and code.count)


def kernels_slowed_by_code(side: Priced) -> Iterator[tuple[Kernel, KernelCode]]:
    """The kernels most of whose time shows only in their code."""
    for kernel in side.code.admitted:
        code = side.code.of(kernel)
        if code and side.code.added_ns(kernel) > MOST * side.times[kernel.index].busy:
            yield kernel, code


def largest_array(kernel: Kernel) -> int:
    """In elements, of those that the kernel computes."""
    return max(
        member.shape.first.count
        for member in kernel.members()
        if member.opcode != "parameter" or member is kernel.root
    )


def rounded_count(count: float) -> str:
    """Two digits, since the counts are estimates."""
    rounded = float(f"{count:.2g}")
    for size, word in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if rounded >= size:
            return f"{rounded / size:g} {word}"
    return f"{rounded:,.0f}"


def change_of_emitter(old: KernelCode, new: KernelCode) -> tuple[str, ...]:
    return (
        (f"Its code comes from {new.emitter}, in place of {old.emitter}.",)
        if old.emitter != new.emitter
        else ()
    )


def with_code_before(ledger: Ledger, explanation: Explanation) -> Explanation:
    """Adds what the kernel's counterpart executed."""
    kernels_before = ledger.old.dearest_first(
        filter(ledger.old.code.of, ledger.counterparts(explanation.kernels[:1]))
    )
    old, new = (
        ledger.old.code.of(kernels_before[0]) if kernels_before else None,
        ledger.new.code.of(explanation.kernels[0]),
    )
    if not (old and old.count and new and new.count):
        return explanation
    was, now = rounded_count(old.count.instructions), rounded_count(new.count.instructions)
    counts = f"One run of it executes about {now} instructions in place of {was}."
    return replace(explanation, effects=(*explanation.effects, counts, *change_of_emitter(old, new)))
