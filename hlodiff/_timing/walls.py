"""Compares the wall time of a module's runs, and its parts."""

from __future__ import annotations

from dataclasses import replace

from hlodiff._timing.noise import NoiseTest
from hlodiff._timing.result import ModuleTiming
from hlodiff._timing.split import WallTimes


def with_walls(
    timing: ModuleTiming,
    noise: NoiseTest,
    before: WallTimes | None,
    after: WallTimes | None,
    *,
    same: bool,
    doubt: str,
) -> ModuleTiming:
    earlier, later = before.walls if before else None, after.walls if after else None
    wall = noise.wall(earlier, later, same=same, doubt=doubt, inferred=timing.total.inferred)
    parts = {}
    if before and after:
        parts = {
            name: noise.part(before.series[name], after.series[name], wall, doubt=doubt)
            for name in before.series
        }
    return replace(
        timing,
        wall=wall,
        parts=parts,
        before_split=before.split if before else None,
        after_split=after.split if after else None,
        before_straggler=before.straggler if before else None,
        after_straggler=after.straggler if after else None,
    )
