"""A loop that makes more trips."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.neighbours import with_body
from hlodiff._ledger.module import Ledger
from hlodiff._wording import counted

_SAME_WORK_FACTOR = 1.05  # up to this much more traffic, the other side has only unrolled the loop


def _more_trips(ledger: Ledger) -> Iterator[Explanation]:
    for loop_before, loop, trips_before, trips_after in ledger.loop_pairs():
        if trips_after <= trips_before:
            continue
        body_before, body = with_body(ledger.before, loop_before), with_body(ledger.after, loop)
        if ledger.after.of(body).bytes > _SAME_WORK_FACTOR * ledger.before.of(body_before).bytes:
            message = f"{loop.name} makes {counted(trips_after, 'trip')} in place of {trips_before:,}."
            yield Explanation(
                message, (loop,), kind=f"{trips_before} -> {trips_after}", serving=body, replaced=body_before
            )


TRIP_COUNT_GREW = Regression(
    "trip-count-grew", "Check the loop's bounds, or the length of what it scans over.", _more_trips
)
