"""Compares the wall time of a module's runs, and its parts."""

from __future__ import annotations

from dataclasses import replace

from hlodiff._timing.noise import Judge
from hlodiff._timing.result import ModuleTiming
from hlodiff._timing.split import WallTimes


def with_walls(
    timing: ModuleTiming,
    noise: Judge,
    old: WallTimes | None,
    new: WallTimes | None,
    *,
    same: bool,
    doubt: str,
) -> ModuleTiming:
    earlier, later = old.walls if old else None, new.walls if new else None
    wall = noise.wall(earlier, later, same=same, doubt=doubt, inferred=timing.total.inferred)
    parts = {}
    if old and new:
        parts = {
            name: noise.part(old.series[name], new.series[name], wall, doubt=doubt) for name in old.series
        }
    return replace(
        timing,
        wall=wall,
        parts=parts,
        before_split=old.split if old else None,
        after_split=new.split if new else None,
        before_straggler=old.straggler if old else None,
        after_straggler=new.straggler if new else None,
    )
