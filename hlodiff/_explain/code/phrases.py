"""Words for emitted code."""

from __future__ import annotations

from dataclasses import replace

from hlodiff._cost.code.emitted import KernelCode
from hlodiff._explain.explainer import Explanation
from hlodiff._ledger.module import Ledger

COMPARE_ADVICE = (
    "Compare the code on the page (--html). `hlodiff cure` looks for a flag that brings back the old."
)


def rounded_count(count: float) -> str:
    """Two digits, since the counts are estimates."""
    rounded = float(f"{count:.2g}")
    for size, word in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if rounded >= size:
            return f"{rounded / size:g} {word}"
    return f"{rounded:,.0f}"


def change_of_emitter(before: KernelCode, after: KernelCode) -> tuple[str, ...]:
    if before.emitter == after.emitter:
        return ()
    return (f"Its code comes from {after.emitter}, in place of {before.emitter}.",)


def with_code_before(ledger: Ledger, explanation: Explanation) -> Explanation:
    """Adds what the kernel's counterpart executed."""
    counterparts = ledger.before.costliest_first(ledger.counterparts(explanation.kernels[:1]))
    before = next(filter(None, map(ledger.before.code.of, counterparts)), None)
    after = ledger.after.code.of(explanation.kernels[0])
    if not (before and before.count and after and after.count):
        return explanation
    was, now = rounded_count(before.count.instructions), rounded_count(after.count.instructions)
    counts = f"One run of it executes about {now} instructions in place of {was}."
    return replace(explanation, effects=(*explanation.effects, counts, *change_of_emitter(before, after)))
