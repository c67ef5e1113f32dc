"""Joins two traces to the modules of their builds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hlodiff._align.alignment import Alignment
from hlodiff._inputs.build import BuildEntry
from hlodiff._timing.result import ModuleTiming

if TYPE_CHECKING:
    from hlodiff._timing.profile import Profile


class JoinedTraces:
    """Called with an alignment, it gives the measured times of those two modules."""

    def __init__(
        self, profiles: tuple[Profile | None, Profile], befores: list[BuildEntry], afters: list[BuildEntry]
    ) -> None:
        from hlodiff._timing.joining.join import Joined, join

        self._joined = [
            join(profile, [entry.program for entry in entries], entries) if profile else Joined(None, ())
            for profile, entries in zip(profiles, (befores, afters))
        ]
        self.attributed = self._joined[0].attributed, self._joined[1].attributed
        self.notes = [note for part in self._joined for note in part.notes]
        self.chips = profiles[0].chip if profiles[0] else "", profiles[1].chip

    def __call__(self, alignment: Alignment) -> ModuleTiming | None:
        from hlodiff._timing.compare import compare_times

        return compare_times(alignment, *self._joined)
