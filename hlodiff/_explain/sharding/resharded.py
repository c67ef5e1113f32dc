"""An edit of a sharding that makes the compiler move data between devices."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.sharding.edited import (
    advice_to_undo,
    all_changed_rows,
    edit_sentence,
    lines_of,
    only_resharded,
    sharding_edit,
)
from hlodiff._explain.sharding.in_loop import COLLECTIVE_IN_LOOP
from hlodiff._explain.sharding.regathered import GATHERED_AND_SLICED
from hlodiff._explain.sharding.replicated import WORK_REPLICATED
from hlodiff._explain.sharding.stack import STACK_GATHERED
from hlodiff._explain.sharding.traffic import more_traffic
from hlodiff._explain.sharding.unpartitioned import GATHERED_FOR_ONE_OPERATION, NOT_PARTITIONED
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram

_MAIN_SHARE = 0.5  # of the rise in time: a mechanism that costs this much stands for all that one edit did
DEFECTS = (STACK_GATHERED, GATHERED_FOR_ONE_OPERATION, NOT_PARTITIONED, GATHERED_AND_SLICED)


def _resharding(ledger: Ledger) -> Iterator[Explanation]:
    for explanation in more_traffic(ledger) if sharding_edit(ledger) else ():
        line = ledger.after.program.user_line(explanation.kernels[0], explanation.focus)
        edit = sharding_edit(ledger, line)
        assert edit is not None
        yield replace(
            explanation,
            message=f"{explanation.message} {edit_sentence(ledger, edit)}".strip(),
            advice=advice_to_undo(edit),
            location=next(iter(lines_of(edit)), None) if not ledger.mirror_of else None,
            further_lines=(*filter(None, [line]), *explanation.further_lines),
        )


def _ns(side: PricedProgram, explanations: Iterable[Explanation]) -> float:
    return side.of({k for e in explanations for k in (*e.kernels, *e.serving)}).ns


def _one_finding_for_the_edit(ledger: Ledger) -> Iterator[Explanation]:
    """One edit is one finding. Unless one mechanism is most of its cost, all are its side effects."""
    before, after = ledger.before, ledger.after
    if not only_resharded(ledger) or after.total.ns <= before.total.ns:
        return
    costs = [_ns(after, defect.find(after)) - _ns(before, defect.find(before)) for defect in DEFECTS]
    for regression in (COLLECTIVE_IN_LOOP, WORK_REPLICATED):
        found = list(regression.find(ledger))
        costs.append(
            _ns(after, found) - before.of(ledger.counterparts(k for e in found for k in e.kernels)).ns
        )
    if max(costs) < _MAIN_SHARE * (after.total.ns - before.total.ns):
        yield from (
            replace(explanation, rows=all_changed_rows(ledger)) for explanation in _resharding(ledger)
        )


ONLY_RESHARDED = Regression("collective-added", "", _one_finding_for_the_edit)
RESHARDING_ADDED = Regression("collective-added", "", _resharding)
