"""From the old total to the new, one step for each finding."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import NamedTuple

from markupsafe import Markup

from hlodiff._compare.balance import Balance
from hlodiff._report.writers.html import render
from hlodiff._wording import counted

_MOST_STEPS = 10
_STUB = 0.2  # of the width, for the part of the totals that a cut axis leaves out
_CUT_FROM = 0.6  # the axis is cut if all steps lie beyond this share of it


class _Bar(NamedTuple):
    label: str
    place: str
    link: str | None
    amount: str
    kind: str  # total, up or down
    left: float  # percent
    width: float


def waterfall(
    balance: Balance, numbers: Mapping[int, int], show: Callable[[float, bool], str], other_link: str | None
) -> Markup:
    """`numbers` are those of the findings on the page, by identity."""
    steps, more, more_amount = balance.largest(_MOST_STEPS)
    parts: list[tuple[str, str, str | None, float]] = []
    for finding, amount in steps:
        number = numbers.get(id(finding))
        label = f"{'resolved ' if finding.state == 'resolved' else ''}{finding.rule}"
        link = f"finding-{number}" if number else None
        parts.append(
            (f"#{number} {label}" if number else label, "".join(finding.locations[:1]), link, amount)
        )
    if more:
        parts.append((counted(more, "smaller finding"), "", "findings", more_amount))
    if round(balance.other):
        parts.append(
            ("other changes" if parts else "changes without a finding", "", other_link, balance.other)
        )

    levels = list(accumulate((part[3] for part in parts), initial=balance.before))
    low, high = min(levels), max(*levels, balance.after)
    is_cut = high > low > _CUT_FROM * high
    start = low - (high - low) * _STUB / (1 - _STUB) if is_cut else min(low, 0)

    def at(value: float) -> float:
        return 100 * (value - start) / (high - start or 1)

    def total(label: str, value: float) -> _Bar:
        left = at(max(start, 0))
        return _Bar(label, "", None, show(value, False), "total", left, at(value) - left)

    bars = [
        _Bar(
            label,
            place,
            link,
            show(amount, True),
            "up" if amount > 0 else "down",
            at(min(a, b)),
            abs(at(b) - at(a)),
        )
        for (label, place, link, amount), a, b in zip(parts, levels, levels[1:])
    ]
    bars = [total("Before", balance.before), *bars, total("After", balance.after)]
    return Markup(render("waterfall.html", bars=bars, start=show(start, False) if is_cut else ""))
