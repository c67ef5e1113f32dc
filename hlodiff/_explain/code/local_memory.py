"""A GPU kernel that keeps in local memory what it used to keep in registers."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.code.compared import MATH_TABLE_BYTES
from hlodiff._explain.code.rises import Rise, rises
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._ledger.module import Ledger
from hlodiff._wording import size


def spilled(rise: Rise) -> bool:
    was, now = rise.old_code.local_bytes, rise.new_code.local_bytes
    return was is not None and now is not None and now > max(2 * was, MATH_TABLE_BYTES)


def _find(ledger: Ledger) -> Iterator[Explanation]:
    for rise in rises(ledger):
        if spilled(rise):
            was, now = rise.old_code.local_bytes or 0, rise.new_code.local_bytes or 0
            message = (
                f"Each thread of {rise.news[0].name} keeps {size(now)} in local memory, in place of "
                f"{size(was)}. That is far slower than registers."
            )
            yield Explanation(message, rise.news)


LOCAL_MEMORY = Regression(
    "local-memory",
    "Give the kernel less to hold at once: split its fusion with jax.lax.optimization_barrier.",
    _find,
)
