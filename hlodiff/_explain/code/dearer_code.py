"""Code that executes more instructions, or shares them among fewer threads, for no more particular reason."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.code.count import MATH_CALL, Count
from hlodiff._explain.code.local_memory import spilled
from hlodiff._explain.code.recomputation import recomputes
from hlodiff._explain.code.rises import MOST, Rise, about, change_of_emitter, rises
from hlodiff._explain.code.scalar_loops import lost_vectors
from hlodiff._explain.code.whole_buffer import rewrites_buffer
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._ledger.module import Ledger
from hlodiff._wording import counted, listed

_CLEARLY = 1.5  # times. Counts differ by less between any two releases of LLVM.


def _find(ledger: Ledger) -> Iterator[Explanation]:
    for rise in rises(ledger):
        if _has_a_rule_of_its_own(rise):
            continue
        old, new = rise.old_code, rise.new_code
        # With more work in the HLO, more instructions are no news.
        flops = ledger.new.of(rise.news).flops / max(ledger.old.of(rise.olds).flops, 1)
        if rise.after.instructions > _CLEARLY * max(flops, 1) * rise.before.instructions:
            yield Explanation(
                _instructions(ledger, rise),
                rise.news,
                kind="instructions",
                effects=change_of_emitter(old, new),
            )
        elif (
            old.blocks > _CLEARLY * new.blocks
            or old.blocks * old.threads > _CLEARLY * new.blocks * new.threads
        ):
            was, now = (
                f"{counted(code.blocks, 'block')} of {counted(code.threads, 'thread')}" for code in (old, new)
            )
            message = f"{rise.news[0].name} leaves most of the GPU idle: it runs as {now}, in place of {was}."
            yield Explanation(message, rise.news, kind="threads")


def _has_a_rule_of_its_own(rise: Rise) -> bool:
    old, new = (rise.olds[0], rise.old_code), (rise.news[0], rise.new_code)
    new_defect = any(shows(*new) and not shows(*old) for shows in (rewrites_buffer, recomputes))
    return new_defect or spilled(rise) or (lost_vectors(rise) and not rise.new_code.blocks)


def _instructions(ledger: Ledger, rise: Rise) -> str:
    runs = ledger.new.runs[rise.news[0].index] or 1
    before, after = rise.before.times(1 / runs), rise.after.times(1 / runs)
    same = [k.digest for k in rise.olds] == [k.digest for k in rise.news]
    return (
        f"The emitted code of {listed((kernel.name for kernel in rise.news), 2)} executes about "
        f"{about(after.instructions)} instructions in place of {about(before.instructions)}"
        f"{', for the same HLO' if same else ''}{_above_all(before, after)}."
    )


def _above_all(before: Count, after: Count) -> str:
    if (after.math_calls - before.math_calls) * MATH_CALL > MOST * (after.instructions - before.instructions):
        return f": it calls the C math library {about(after.math_calls)} times, one element at a time"
    if after.data_elements > _CLEARLY * before.data_elements > 0:
        times = after.data_elements / before.data_elements
        return f": its loops load, compute and store {times:,.{int(times < 10)}f} times as many values"
    if before.lanes > _CLEARLY * after.lanes:
        return f": its mean vector width is {after.lanes:.0f} in place of {before.lanes:.0f}"
    return ""


DEARER_CODE = Regression(
    "dearer-code",
    "Compare the code on the page (--html). `hlodiff cure` looks for a flag that brings back the old.",
    _find,
)
