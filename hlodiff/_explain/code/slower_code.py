"""Code that executes more instructions, or shares them among fewer threads, for no more particular reason."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.code.count import MATH_CALL, Count
from hlodiff._cost.code.emitted import KernelCode
from hlodiff._explain.code.local_memory import spilled
from hlodiff._explain.code.phrases import COMPARE_ADVICE, change_of_emitter, rounded_count
from hlodiff._explain.code.recomputation import recomputes
from hlodiff._explain.code.scalar_loops import lost_vectors
from hlodiff._explain.code.slowdowns import MAJORITY, CodeSlowdown, code_slowdowns
from hlodiff._explain.code.whole_buffer import rewrites_buffer
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._ledger.module import Ledger
from hlodiff._wording import counted, listed

_CLEAR_FACTOR = 1.5  # counts differ by less between any two releases of LLVM
_MOST_KERNELS = 2  # that a message names
_DECIMAL_BELOW = 10  # a larger factor is shown as a whole number


def _find(ledger: Ledger) -> Iterator[Explanation]:
    for slowdown in code_slowdowns(ledger):
        if _has_a_rule_of_its_own(slowdown):
            continue
        before, after = slowdown.code_before, slowdown.code_after
        # With more work in the HLO, more instructions are to be expected.
        flops_before = max(ledger.before.of(slowdown.kernels_before).flops, 1)
        flops_factor = ledger.after.of(slowdown.kernels_after).flops / flops_before
        if slowdown.after.instructions > _CLEAR_FACTOR * max(flops_factor, 1) * slowdown.before.instructions:
            yield Explanation(
                _instructions(ledger, slowdown),
                slowdown.kernels_after,
                kind="instructions",
                effects=change_of_emitter(before, after),
            )
        elif _is_less_parallel(before, after):
            was, now = (
                f"{counted(code.blocks, 'block')} of {counted(code.threads, 'thread')}"
                for code in (before, after)
            )
            message = (
                f"{slowdown.kernels_after[0].name} leaves most of the GPU idle: it runs as {now}, in place "
                f"of {was}."
            )
            yield Explanation(message, slowdown.kernels_after, kind="threads")


def _is_less_parallel(before: KernelCode, after: KernelCode) -> bool:
    fewer_blocks = before.blocks > _CLEAR_FACTOR * after.blocks
    return fewer_blocks or before.blocks * before.threads > _CLEAR_FACTOR * after.blocks * after.threads


def _has_a_rule_of_its_own(slowdown: CodeSlowdown) -> bool:
    before = slowdown.kernels_before[0], slowdown.code_before
    after = slowdown.kernels_after[0], slowdown.code_after
    new_defect = any(shows(*after) and not shows(*before) for shows in (rewrites_buffer, recomputes))
    return new_defect or spilled(slowdown) or (lost_vectors(slowdown) and not slowdown.code_after.blocks)


def _instructions(ledger: Ledger, slowdown: CodeSlowdown) -> str:
    runs = ledger.after.runs[slowdown.kernels_after[0].index] or 1
    before, after = slowdown.before.times(1 / runs), slowdown.after.times(1 / runs)
    names = listed((kernel.name for kernel in slowdown.kernels_after), _MOST_KERNELS)
    same = [k.digest for k in slowdown.kernels_before] == [k.digest for k in slowdown.kernels_after]
    return (
        f"The emitted code of {names} executes about "
        f"{rounded_count(after.instructions)} instructions in place of {rounded_count(before.instructions)}"
        f"{', for the same HLO' if same else ''}{_main_reason(before, after)}."
    )


def _main_reason(before: Count, after: Count) -> str:
    in_math_calls = (after.math_calls - before.math_calls) * MATH_CALL
    if in_math_calls > MAJORITY * (after.instructions - before.instructions):
        return f": it calls the C math library {rounded_count(after.math_calls)} times, one element at a time"
    if after.data_elements > _CLEAR_FACTOR * before.data_elements > 0:
        times = after.data_elements / before.data_elements
        decimals = 1 if times < _DECIMAL_BELOW else 0
        return f": its loops load, compute and store {times:,.{decimals}f} times as many values"
    if before.lanes > _CLEAR_FACTOR * after.lanes:
        return f": its mean vector width is {after.lanes:.0f} in place of {before.lanes:.0f}"
    return ""


SLOWER_CODE = Regression("slower-code", COMPARE_ADVICE, _find)
