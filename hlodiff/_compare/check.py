"""The costs and findings of one build alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hlodiff._compare.builds import Settings, assemble
from hlodiff._compare.joined_traces import JoinedTraces
from hlodiff._compare.modules import ModulePair, compare_modules
from hlodiff._compare.result import Diff
from hlodiff._compare.verdict import with_judgement
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build
from hlodiff._limits import paused_gc

if TYPE_CHECKING:
    from hlodiff._timing.profile import Profile


def check_build(build: Build, settings: Settings, profile: Profile | None = None) -> Diff:
    """What is costly in one build, and what is waste. With nothing before it, every finding is new."""
    entries = build.parsed[0]
    if not entries:
        raise HloDiffError(build.errors[0])
    traces = JoinedTraces((None, profile), [], entries) if profile else None
    modules, notes = [], [*build.notes, *(traces.notes if traces else ())]
    pairs = (ModulePair.of(None, entry, is_change=False) for entry in entries)
    with paused_gc():
        for module, more in compare_modules(pairs, settings.rules, traces, settings.device):
            modules.append(module)
            notes += more
    modules = with_judgement(modules, two_builds=False)
    gaps = [*(gap.reason for gap in build.gaps), *(reason for m in modules for reason in m.proof_gaps)]
    attributed = traces.attributed if traces else None
    return assemble("", build.source, False, modules, notes, build.errors, attributed, gaps, two_builds=False)
