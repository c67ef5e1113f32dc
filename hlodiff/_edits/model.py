"""What the comparison of two input programs finds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

SideName = Literal["before", "after"]
Change = Literal["added", "removed", "changed"]
# In the order in which edits are shown: the first kinds explain the most.
EditKind = Literal[
    "devices",
    "shape",
    "sharding",
    "donation",
    "checkpoint",
    "barrier",
    "loop",
    "repeat",
    "callback",
    "placement",
    "dtype",
    "operation",
    "layout",
    "signature",
    "constant",
    "wiring",
]


@dataclass(frozen=True, slots=True)
class Edit:
    """One place where the input programs differ."""

    kind: EditKind
    message: str
    location: str | None = None  # `file:line`; None for what has no line, such as an argument
    side: SideName = "after"  # whose source `location` counts the lines of
    change: Change = "changed"
    also: tuple[str, ...] = ()  # further lines with the same edit
    drift: bool = False  # the front end traced an unchanged line in another way


@dataclass(frozen=True, slots=True)
class Edits:
    """The edits of one module, the most important first. It holds no module, so it is cheap to keep."""

    items: tuple[Edit, ...] = ()  # what the user changed
    drifted: tuple[Edit, ...] = ()  # what another jax release traces differently
    known: bool = False  # whether both input programs were there, and whole
    other_release: bool = False  # the two dumps were written by different jax releases
    notes: tuple[str, ...] = ()
    # For each line, the edits that reach it, nearest first.
    reach: Mapping[tuple[SideName, str], tuple[Edit, ...]] = field(default_factory=dict, repr=False)

    @property
    def same(self) -> bool:
        """Whether the compiler got the same program both times."""
        return self.known and not self.items and not self.drifted

    @property
    def drift(self) -> bool:
        """Whether the inputs differ, and only through the front end."""
        return bool(self.drifted) and not self.items

    def upstream_of(self, location: str | None, side: SideName = "after") -> tuple[Edit, ...]:
        """The edits that a line lies at or downstream of, nearest first."""
        return self.reach.get((side, location or ""), ())
