"""A source line that got costlier, although no explainer knows why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from hlodiff._cost.program import Cost, sum_costs
from hlodiff._explain.explainer import Explanation, Symptom
from hlodiff._explain.phrases import work_name
from hlodiff._ledger.module import Ledger, RowSet
from hlodiff._wording import counted, duration, quantity, size

_LEAST_SHARE = 0.01  # of the module's time; a line that adds less is not worth a finding
_MOST_LINES = 5  # that get a finding
_MOST_KERNELS = 8  # that one finding names
_MOST_COUNTS = 2  # of flops, traffic and launches, in one sentence
_NOTABLE_FACTOR = 1.2  # flops, traffic or launches are named if they grew by this much


def _costlier_lines(ledger: Ledger, unclaimed: RowSet) -> Iterator[Explanation]:
    if not ledger.is_change:
        return
    by_line: defaultdict[str | None, set[int]] = defaultdict(set)
    for number in sorted(unclaimed.time):
        row = ledger.time_rows[number]
        if row.before != row.after:
            by_line[row.location].add(number)
    total = ledger.accounts.after
    lines = []
    for line, numbers in by_line.items():
        net = ledger.net(RowSet(frozenset(numbers)))
        lines.append((max(net.ns / (total.ns or 1), net.busy_ns / (total.busy_ns or 1)), line, numbers))
    lines.sort(key=lambda item: -item[0])
    for rank, (share, line, numbers) in enumerate(lines[:_MOST_LINES]):
        # The first is always reported, so that a rise that is spread over many lines has a finding.
        if share >= _LEAST_SHARE or (rank == 0 and share > 0):
            yield _costlier_line(ledger, line, numbers)


def _costlier_line(ledger: Ledger, line: str | None, numbers: set[int]) -> Explanation:
    rows = sorted(
        (ledger.time_rows[n] for n in sorted(numbers)), key=lambda row: row.before.ns - row.after.ns
    )
    risen = (row for row in rows if row.after.ns > row.before.ns or row.after.busy_ns > row.before.busy_ns)
    kernels = [k for row in risen for k in ledger.after.costliest_first(row.group.after)]
    before, after = sum_costs(row.before for row in rows), sum_costs(row.after for row in rows)
    where = "this line" if line else "kernels without a source line"
    what = f"{work_name(kernels[0])} in {kernels[0].name}" if kernels else "a kernel"
    if not ledger.alignment.two_sided:
        message = f"This module has no counterpart. Here it runs {what}, and moves {size(after.bytes)}."
    elif not before.ns:
        message = f"New work on {where}: {what}. It adds {_changes(before, after)}."
    else:
        message = (
            f"No known cause, but the work of {where} takes {_changes(before, after)}, above all for {what}."
        )
    return Explanation(
        message,
        tuple(kernels[:_MOST_KERNELS]),
        kind="traffic",
        location=line,
        rows=RowSet(frozenset(numbers)),
    )


def _changes(before: Cost, after: Cost) -> str:
    counts = (
        ("flops", before.flops, after.flops, quantity),
        ("traffic", before.bytes, after.bytes, size),
        ("launches", before.launches, after.launches, quantity),
    )
    if not before.ns:
        return (
            f"{size(after.bytes)} of traffic, {quantity(after.flops)} flops and "
            f"{counted(round(after.launches), 'launch', 'launches')}"
        )
    risen = [
        f"{now / was:,.1f} times the {name} ({show(now)} in place of {show(was)})"
        for name, was, now, show in counts
        if now >= _NOTABLE_FACTOR * was > 0
    ]
    return (
        " and ".join(risen[:_MOST_COUNTS])
        or f"an estimated {duration(after.ns)} in place of {duration(before.ns)}"
    )


COST_GREW = Symptom(
    "cost-grew",
    "Compare the two sides of these kernels on the page (--html), and see --by line.",
    _costlier_lines,
)
