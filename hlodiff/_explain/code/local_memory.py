"""A GPU kernel that keeps in local memory what it used to keep in registers."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.code.compared import MATH_TABLE_BYTES
from hlodiff._explain.code.slowdowns import CodeSlowdown, code_slowdowns
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._ledger.module import Ledger
from hlodiff._wording import size

_LEAST_FACTOR = 2  # times the local memory; less may be another layout of the same stack frame


def spilled(slowdown: CodeSlowdown) -> bool:
    was, now = slowdown.code_before.local_bytes, slowdown.code_after.local_bytes
    return was is not None and now is not None and now > max(_LEAST_FACTOR * was, MATH_TABLE_BYTES)


def _find(ledger: Ledger) -> Iterator[Explanation]:
    for slowdown in code_slowdowns(ledger):
        if spilled(slowdown):
            was, now = slowdown.code_before.local_bytes or 0, slowdown.code_after.local_bytes or 0
            message = (
                f"Each thread of {slowdown.kernels_after[0].name} keeps {size(now)} in local memory, in "
                f"place of {size(was)}. That is far slower than registers."
            )
            yield Explanation(message, slowdown.kernels_after)


LOCAL_MEMORY = Regression(
    "local-memory",
    "Give the kernel less to hold at once: split its fusion with jax.lax.optimization_barrier.",
    _find,
)
