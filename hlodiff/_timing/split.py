"""Splits the wall time of each run into compute, exposed communication, transfers and idle time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from hlodiff._ir.kernels import Kernel
from hlodiff._ir.opcodes import COLLECTIVES, base_opcode
from hlodiff._timing.events import PS_PER_NS, Label, Profile
from hlodiff._timing.names import is_collective, is_transfer
from hlodiff._timing.result import Split, Straggler

if TYPE_CHECKING:
    from numpy.typing import NDArray

    _Floats = NDArray[np.float64]

Activity = Literal["compute", "communication", "transfer", "idle"]
PARTS: tuple[Activity, ...] = ("compute", "communication", "transfer", "idle")  # the first that fits counts
_HOST_TRANSFERS = ("infeed", "outfeed")
_LEAST_WAIT = 0.05  # of the wall time; devices always differ by a little
_UPPER_QUARTILE, _LOWER_QUARTILE = 0.75, 0.25
_ENOUGH_RUNS = 3  # for one late start not to make a straggler


def activity_of(label: Label, kernel: Kernel | None = None) -> Activity:
    if is_collective(label):
        return "communication"
    if is_transfer(label.kernel):
        return "transfer"
    if kernel is None or label.kernel:
        return "compute"
    # On a TPU or CPU, the wait for an asynchronous operation is the event of its end.
    started = kernel.instruction
    while started.operands and started.opcode.endswith(("-done", "async-update")):
        started = started.operands[0]
    if started.opcode == "async-start" and started.callees:
        started = started.callees[0].root
    opcode = base_opcode(started.form)
    if opcode in _HOST_TRANSFERS or started.form.normalized.get("is_host_transfer") == "true":
        return "transfer"
    return "communication" if opcode in (*COLLECTIVES, "send", "recv") else "compute"


class DeviceTimeline:
    """What one device was busy with at any moment."""

    def __init__(self, profile: Profile, device: str, activities: Mapping[Label, Activity]) -> None:
        handed_off = profile.handed_off.get(device, ())
        events = [*profile.timeline[device], *handed_off]
        self._zero = zero = events[0][0]  # clocks that count from 1970 overflow 64 bits in picoseconds
        ranks = {label: PARTS.index(activity) for label, activity in activities.items()}
        starts = np.array([event[0] - zero for event in events], dtype=float)
        ends = starts + np.array([event[1] for event in events], dtype=float)
        rank = np.array([ranks[event[2]] for event in events])
        later = slice(len(events) - len(handed_off), None)
        self._handed_off_starts = starts[later]
        self._handed_off_ends = np.concatenate([[-np.inf], np.maximum.accumulate(ends[later])])
        # Computing; computing or communicating; and doing anything at all.
        self._busy = [
            _IntervalUnion(starts[rank <= most], ends[rank <= most]) for most in range(len(PARTS) - 1)
        ]

    def split(self, windows: Sequence[tuple[int, int]]) -> DeviceRuns:
        """For runs given by their starts and ends."""
        starts, ends = np.array(
            [(start - self._zero, end - self._zero) for start, end in sorted(windows)], dtype=float
        ).T
        # A run goes on until the work that its ops handed off is done.
        ends = np.maximum(ends, self._handed_off_ends[np.searchsorted(self._handed_off_starts, ends)])
        covered = [np.zeros(len(starts)), *(busy.within(starts, ends) for busy in self._busy), ends - starts]
        gaps = ends[:-1], np.maximum(starts[1:], ends[:-1])
        between = gaps[1] - gaps[0] - self._busy[1].within(*gaps)
        return DeviceRuns(np.diff(covered, axis=0).T / PS_PER_NS, between / PS_PER_NS)


class _IntervalUnion:
    """The union of some intervals."""

    def __init__(self, starts: _Floats, ends: _Floats) -> None:
        order = np.argsort(starts, kind="stable")
        ends = np.maximum.accumulate(ends[order])
        previous_ends = np.concatenate([[-np.inf], ends])[:-1]
        starts = np.maximum(starts[order], previous_ends)  # now they are disjoint
        self._starts, self._ends = np.concatenate([[-np.inf], starts]), np.concatenate([[-np.inf], ends])
        self._covered = np.concatenate([[0], np.cumsum(ends - starts)])  # up to each end

    def within(self, starts: _Floats, ends: _Floats) -> _Floats:
        return self._up_to(ends) - self._up_to(starts)

    def _up_to(self, moments: _Floats) -> _Floats:
        last = np.searchsorted(self._starts, moments, side="right") - 1
        covered: _Floats = self._covered[last] - np.maximum(self._ends[last] - moments, 0)
        return covered


@dataclass(frozen=True)
class DeviceRuns:
    """The runs of one module on one device, in nanoseconds."""

    parts: _Floats  # a row for each run, a column for each of `PARTS`
    between: _Floats  # from each run to the next, less what other modules took


class WallTimes:
    """The runs of one module on all its devices."""

    def __init__(self, devices: Mapping[str, DeviceRuns]) -> None:
        self._devices = devices
        self._parts = np.concatenate([runs.parts for runs in devices.values()])
        self.walls: list[float] = self._parts.sum(axis=1).tolist()
        self.series: dict[str, list[float]] = dict(zip(PARTS, self._parts.T.tolist()))
        self.series["between"] = np.concatenate([runs.between for runs in devices.values()]).tolist()

    @property
    def split(self) -> Split:
        """That of the run with the median wall time, since the medians of the parts would not add up."""
        order = np.argsort(self.walls, kind="stable")
        compute, communication, transfer, idle = (
            self._parts[order[[(len(order) - 1) // 2, len(order) // 2]]].mean(axis=0).round(3).tolist()
        )
        between = round(float(np.median(self.series["between"])), 3) if self.series["between"] else None
        return Split(compute, communication, transfer, idle, between)

    @property
    def straggler(self) -> Straggler | None:
        """A collective ends on all devices at once, so the device that comes last spends least in it."""
        column = PARTS.index("communication")
        waits = {name: runs.parts[:, column] for name, runs in self._devices.items()}
        if len(waits) <= 1 or min(map(len, waits.values())) < _ENOUGH_RUNS:
            return None
        last = min(waits, key=lambda name: float(np.median(waits[name])))
        own = waits.pop(last)
        others = np.concatenate(list(waits.values()))
        wait = float(np.median(others) - np.median(own))
        in_most_runs = np.quantile(own, _UPPER_QUARTILE) < np.quantile(others, _LOWER_QUARTILE)
        if own.any() and in_most_runs and wait >= _LEAST_WAIT * np.median(self.walls):
            return Straggler(last, round(wait, 3))
        return None
