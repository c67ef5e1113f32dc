"""A kernel that moved into a loop, or out of a branch."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.neighbours import loops_around
from hlodiff._ir.kernels import Kernel
from hlodiff._ledger.module import Ledger
from hlodiff._wording import counted

_LEAST_FACTOR = 2  # times as many runs: a loop has at least two trips


def _entered_a_loop(ledger: Ledger, before: Kernel, after: Kernel) -> bool:
    """Only one that both sides have: a loop that the other side unrolls does no more work."""
    loops = loops_around(after)
    if len(loops) <= len(loops_around(before)):
        return False
    return any(k.instruction.opcode == "while" for k in ledger.counterparts(loops[:1]))


def _run_more_often(ledger: Ledger) -> Iterator[Explanation]:
    if not (ledger.after.kernels_with("while") or ledger.before.kernels_with("conditional")):
        return
    for group in ledger.alignment.groups:
        if not len(group.before) == len(group.after) == 1:
            continue
        (before,), (after,) = group.before, group.after
        if after.trips <= before.trips and after.in_branch == before.in_branch:
            continue
        computes_an_array = after.role == "work" and after.instruction.shape.first.count > 1
        if not computes_an_array or before.root.opcode != after.root.opcode:
            continue
        what = f"{after.name} (root {after.root.opcode})"
        if after.trips >= _LEAST_FACTOR * before.trips > 0 and _entered_a_loop(ledger, before, after):
            yield Explanation(
                f"{what} lies in a loop, "
                f"and runs {counted(int(after.trips), 'time')} in place of {before.trips:,.0f}.",
                (after,),
                kind="into a loop",
                advice="Compute it before the loop, if it does not depend on the loop's state.",
            )
        elif before.in_branch and not after.in_branch:
            yield Explanation(
                f"{what} always runs, where the other build has it in a branch. "
                "The estimate takes each branch to be as likely as the others.",
                (after,),
                kind="out of a branch",
                advice="jnp.where, and jax.lax.cond under vmap, compute both branches.",
            )


RUNS_MORE_OFTEN = Regression("costlier-lowering", "", _run_more_often)
