"""How much tracing itself adds to a module on a CPU, where each op writes its own events."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median

from hlodiff._timing.joining.measure import ProgramTimes
from hlodiff._timing.result import Times
from hlodiff._wording import duration

TRACING = "tracing itself may account for it"
# What one traced op adds to a run. Untraced, dispatching it takes about 0.1 us.
_LEAST_NS, _MOST_NS = 1000, 5000
_NOTABLE_SHARE = 0.25  # of a run; less does not change which build is faster
_MANY_EVENTS = 100  # in a run; fewer add less than the timer's floor


def _events(side: ProgramTimes | None) -> float:
    return sum(side.events.values()) if side and side.on_cpu else 0


def inflation_note(sides: Sequence[ProgramTimes | None]) -> str:
    inflated = [
        side
        for side in sides
        if side and side.wall and _events(side) >= _MANY_EVENTS
        if _events(side) * _MOST_NS >= _NOTABLE_SHARE * median(side.wall.walls)
    ]
    if not inflated:
        return ""
    most = max(inflated, key=_events)
    events, wall = _events(most), median(most.wall.walls if most.wall else ())
    return (
        f"Tracing inflates this module: a run of {duration(wall)} has {events:,.0f} events, and each may add "
        f"{duration(_LEAST_NS)} to {duration(_MOST_NS)}. Time it without the profiler too."
    )


def may_be_tracing(wall: Times, sides: Sequence[ProgramTimes | None]) -> bool:
    """Whether the slower side has so many more events that recording them could be the whole change."""
    more = _events(sides[1]) - _events(sides[0])
    is_large = wall.real or wall.unconfirmed
    return is_large and abs(more) >= _MANY_EVENTS and 0 < (wall.delta_ns or 0) / more <= _MOST_NS
