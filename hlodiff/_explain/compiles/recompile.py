"""A function that one run compiles more often than the other did."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.compiles.retraces.eager import is_operation
from hlodiff._explain.explainer import Defect, Explanation, Regression
from hlodiff._inputs.build import BuildEntry
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._ledger.roles import module_role
from hlodiff._wording import counted

# An eager operation is compiled for each shape that it meets, and a model has a few. This many show a loop.
MANY_COMPILES = 8


def source_lines_of(entry: BuildEntry) -> frozenset[str]:
    """Modules of one name are one function if these overlap: all lambdas share a name. Empty if unknown."""
    if entry.frame:  # PyTorch/XLA's graphs go by the line that ran them
        return frozenset([entry.frame])
    metadata = {i.metadata for body in entry.module.computations.values() for i in body.instructions}
    return frozenset(filter(None, map(entry.module.sources.user_line, metadata)))


def _more_often(ledger: Ledger) -> Iterator[Explanation]:
    extra = len(ledger.after.compiles) - len(ledger.before.compiles)
    if extra <= 0 or len(ledger.after.compiles) < 2 or module_role(ledger) == "init":
        return
    if extra >= MANY_COMPILES or not is_operation(ledger.after.program.module):
        yield _explained(ledger.after, f"{counted(extra, 'more time')} than in the other build")


def _many_compiles(side: PricedProgram) -> Iterator[Explanation]:
    if len(side.compiles) >= MANY_COMPILES:
        yield _explained(side, counted(len(side.compiles), "time"))


def _explained(side: PricedProgram, how_often: str) -> Explanation:
    from hlodiff._explain.compiles.retraces.explanation import explain_compiles  # few diffs need it

    return explain_compiles(side, how_often)


RECOMPILED = Regression("recompiled", "", _more_often)
KEEPS_COMPILING = Defect("recompiled", "", _many_compiles)
