"""Compares two builds, module by module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hlodiff._align.alignment import Alignment
from hlodiff._compare.modules import compare_modules
from hlodiff._compare.protobufs import like
from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._compare.roster import Roster
from hlodiff._compare.workers import compare_ahead
from hlodiff._explain.catalogue import RuleSet
from hlodiff._explain.ranking import importance, ranked
from hlodiff._inputs.build import Build, Entry
from hlodiff._limits import paused_gc
from hlodiff._timing.result import ModuleTiming
from hlodiff._wording import counted

if TYPE_CHECKING:
    from hlodiff._timing.profile import Profile


_NOT_A_HELPER = 30  # instructions


@dataclass(frozen=True)
class Settings:
    rules: RuleSet = field(default_factory=RuleSet)
    jobs: int = 1
    progress: Callable[[str], None] = lambda _: None


def compare_builds(
    before: Build,
    after: Build,
    profiles: tuple[Profile, Profile] | None = None,
    settings: Settings | None = None,
) -> Diff:
    with paused_gc():
        return _compare(like(before, after), like(after, before), profiles, settings or Settings())


def _compare(
    before: Build, after: Build, profiles: tuple[Profile, Profile] | None, settings: Settings
) -> Diff:
    ahead = {} if profiles else compare_ahead(before, after, settings.rules, settings.jobs, settings.progress)
    roster = Roster(before, after, ahead, settings.progress)
    timer = _Timer(profiles, roster.olds, roster.news) if profiles else None
    modules, notes = [], list(roster.notes)
    for number, (old, new) in enumerate(roster.pairs, 1):
        settings.progress(f"comparing module {number} of {len(roster.pairs)}")
        done = ahead.get((old, new)) if old and new else None
        module, more = (done.result, done.notes) if done else compare_modules(old, new, settings.rules, timer)
        modules.append(module)
        notes += more
    notes += [*_recompiles(modules, after.source), *(timer.notes if timer else ())]
    identical = roster.same_hashes and not roster.errors and not any(module.partial for module in modules)
    attributed = timer.attributed if timer else None
    return assemble(before.source, after.source, identical, modules, notes, roster.errors, attributed)


def assemble(
    before: str,
    after: str,
    identical: bool,
    modules: Iterable[ModuleDiff],
    notes: Iterable[str],
    errors: Iterable[str],
    attributed: tuple[float | None, float | None] | None = None,
) -> Diff:
    ordered = tuple(sorted(modules, key=_module_importance))
    findings = tuple(ranked(finding for module in ordered for finding in module.findings))
    return Diff(
        before,
        after,
        identical,
        ordered,
        findings,
        tuple(dict.fromkeys(notes)),
        tuple(dict.fromkeys(errors)),
        attributed,
    )


def _module_importance(module: ModuleDiff) -> tuple[object, ...]:
    warning = next((importance(f) for f in module.findings if f.is_new_warning), None)
    traffic = max(side.totals.estimated_bytes for side in (module.before, module.after) if side)
    status = ("changed", "added", "removed", "same").index(module.status)
    return warning is None, warning or (), status, -traffic


def _recompiles(modules: list[ModuleDiff], source: str) -> list[str]:
    """JAX compiles its one-line helpers for each shape, so only larger modules are worth a word."""
    paired = {m.name for m in modules if m.before and m.after}
    added = Counter(
        m.name for m in modules if m.after and not m.before and m.after.instructions >= _NOT_A_HELPER
    )
    return [
        f"{name} is compiled {counted(count, 'more time')} than before; `hlodiff steps {source}` says why."
        for name, count in added.items()
        if name in paired
    ]


class _Timer:
    def __init__(self, profiles: tuple[Profile, Profile], olds: list[Entry], news: list[Entry]) -> None:
        from hlodiff._timing.joining.join import join

        self._joined = [join(p, [e.program for e in entries]) for p, entries in zip(profiles, (olds, news))]
        self.attributed = self._joined[0].attributed, self._joined[1].attributed
        self.notes = [note for part in self._joined for note in part.notes]

    def __call__(self, alignment: Alignment) -> ModuleTiming | None:
        from hlodiff._timing.compare import compare_times

        return compare_times(alignment, *self._joined)
