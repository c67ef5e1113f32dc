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


class Rise(NamedTuple):
    """One row. The counts are for one run of the module."""

    olds: tuple[Kernel, ...]  # those whose code was read, the dearest first
    news: tuple[Kernel, ...]
    before: Count
    after: Count
    old_code: KernelCode  # of the dearest
    new_code: KernelCode


def rises(ledger: Ledger) -> Iterator[Rise]:
    """Where the code, more than the HLO, has made a row dearer."""
    old, new = ledger.old, ledger.new
    for row in ledger.time_rows if new.code.admitted else ():
        rise = row.after.busy_ns - row.before.busy_ns
        if rise <= 0 or _added(new, row.group.after) - _added(old, row.group.before) < MOST * rise:
            continue
        olds = old.dearest_first(filter(old.code.of, row.group.before))
        news = new.dearest_first(filter(new.code.of, row.group.after))
        was, now = (old.code.of(olds[0]), new.code.of(news[0])) if olds and news else (None, None)
        if was and now and was != now:  # more trips of the same code are the HLO's doing
            yield Rise(olds, news, executed(old, olds), executed(new, news), was, now)


def _added(side: Priced, kernels: Iterable[Kernel]) -> float:
    return sum(side.code.added_ns(kernel) * side.runs[kernel.index] for kernel in kernels)


def executed(side: Priced, kernels: Iterable[Kernel]) -> Count:
    codes = ((side.code.of(kernel), side.runs[kernel.index]) for kernel in kernels)
    return total(code.count.times(runs) for code, runs in codes if code and code.count)


def set_by_code(side: Priced) -> Iterator[tuple[Kernel, KernelCode]]:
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


def about(count: float) -> str:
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


def with_old_code(ledger: Ledger, explanation: Explanation) -> Explanation:
    """Adds what the kernel's counterpart executed."""
    olds = ledger.old.dearest_first(filter(ledger.old.code.of, ledger.counterparts(explanation.kernels[:1])))
    old, new = ledger.old.code.of(olds[0]) if olds else None, ledger.new.code.of(explanation.kernels[0])
    if not (old and old.count and new and new.count):
        return explanation
    was, now = about(old.count.instructions), about(new.count.instructions)
    counts = f"One run of it executes about {now} instructions in place of {was}."
    return replace(explanation, effects=(*explanation.effects, counts, *change_of_emitter(old, new)))
