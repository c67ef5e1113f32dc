"""From the total before to the total after, one step for each finding."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

from markupsafe import Markup

from hlodiff._compare.waterfall import Waterfall
from hlodiff._report.writers.html import render
from hlodiff._wording import counted

_MOST_STEPS = 10  # the smaller findings share one
_STUB = 0.2  # of the width, for the part of the totals that a cut axis leaves out
_CUT_FROM = 0.6  # if all steps lie beyond this share of the axis, it is cut, or they would be slivers


class _WaterfallStep(NamedTuple):
    label: str
    place: str
    link: str | None
    amount: float


class _WaterfallBar(NamedTuple):
    label: str
    place: str
    link: str | None
    amount: str
    kind: str  # total, up or down
    left: float  # percent
    width: float


def waterfall(
    account: Waterfall, numbers: Mapping[int, int], show: Callable[[float, bool], str], other_link: str | None
) -> Markup:
    """`numbers` are those of the page's findings, by identity. The unexplained rest links to `other_link`."""
    steps = list(_steps(account, numbers, other_link))
    levels = list(accumulate((step.amount for step in steps), initial=account.before))
    low, high = min(levels), max(*levels, account.after)
    is_cut = high > low > _CUT_FROM * high
    start = low - (high - low) * _STUB / (1 - _STUB) if is_cut else min(low, 0)

    def position(value: float) -> float:
        return 100 * (value - start) / (high - start or 1)

    def total(label: str, value: float) -> _WaterfallBar:
        left = position(max(start, 0))
        return _WaterfallBar(label, "", None, show(value, False), "total", left, position(value) - left)

    def bar(step: _WaterfallStep, level: float, next_level: float) -> _WaterfallBar:
        left, right = sorted((position(level), position(next_level)))
        kind = "up" if step.amount > 0 else "down"
        return _WaterfallBar(
            step.label, step.place, step.link, show(step.amount, True), kind, left, right - left
        )

    bars = [
        total("Before", account.before),
        *map(bar, steps, levels, levels[1:]),
        total("After", account.after),
    ]
    return Markup(render("waterfall.html", bars=bars, start=show(start, False) if is_cut else ""))


def _steps(
    account: Waterfall, numbers: Mapping[int, int], other_link: str | None
) -> Iterator[_WaterfallStep]:
    largest, more, more_amount = account.largest(_MOST_STEPS)
    for finding, amount in largest:
        label, link = f"{'resolved ' if finding.state == 'resolved' else ''}{finding.rule}", None
        if number := numbers.get(id(finding)):
            label, link = f"#{number} {label}", f"finding-{number}"
        yield _WaterfallStep(label, "".join(finding.locations[:1]), link, amount)
    if more:
        yield _WaterfallStep(counted(more, "smaller finding"), "", "findings", more_amount)
    if round(account.other):
        label = "other changes" if largest else "changes without a finding"
        yield _WaterfallStep(label, "", other_link, account.other)
