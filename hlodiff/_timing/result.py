"""Measured times, for each module run and device. What was not measured is None, never zero."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Times:
    """One kernel group, or one module, on the two sides."""

    before_ns: float | None = None  # the median over runs
    after_ns: float | None = None
    before_spread_ns: float | None = None  # the interquartile range; None with too few runs
    after_spread_ns: float | None = None
    delta_ns: float | None = None  # also for an added or removed group, whose other side has no kernel
    real: bool = False  # whether the change stands out from the noise and the drift
    inferred: bool = False  # joined by kernel name and order, not by instruction
    doubt: str = ""  # why the two traces cannot be compared here, whatever the noise
    unconfirmed: bool = False  # not real, but too large to be called noise


@dataclass(frozen=True, slots=True)
class Split:
    """Where the wall time of a typical run goes. Each moment counts once, for the first part that fits."""

    compute_ns: float
    communication_ns: float  # exposed: a collective runs or is waited for, and nothing computes
    transfer_ns: float  # to and from the host
    idle_ns: float
    between_ns: float | None = None  # outside the wall time: the device waits for the host's next run

    @property
    def wall_ns(self) -> float:
        return self.compute_ns + self.communication_ns + self.transfer_ns + self.idle_ns


@dataclass(frozen=True, slots=True)
class Straggler:
    """The device for which the others wait in their collectives."""

    device: str
    wait_ns: float  # how much longer a typical other device spends in exposed communication, in each run


@dataclass(frozen=True, slots=True)
class ModuleTiming:
    total: Times
    groups: tuple[Times, ...]  # one for each group of the alignment, in its order
    before_runs: int
    after_runs: int
    drift: float | None  # after over before, for the unchanged kernels
    before_attributed: float | None  # the share of this module's device time that found a kernel
    after_attributed: float | None
    notes: tuple[str, ...] = ()
    # Whether `total` is the length of whole runs, since a side has no per-op events to add up.
    from_spans: bool = False
    wall: Times = Times()  # from a run's first event to its last
    before_split: Split | None = None
    after_split: Split | None = None
    parts: Mapping[str, Times] = field(default_factory=dict)  # by field of `Split`, without `_ns`
    before_straggler: Straggler | None = None
    after_straggler: Straggler | None = None
    # How often a kernel ran in one run of the module, by `Kernel.index`, where only the trace tells.
    before_launches: Mapping[int, float] = field(default_factory=dict)
    after_launches: Mapping[int, float] = field(default_factory=dict)
    # The groups that a trace shows only as part of a call, each with the call's group, which has their time.
    folded: Mapping[int, int] = field(default_factory=dict)
