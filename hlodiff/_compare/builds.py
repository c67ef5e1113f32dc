"""Compares two builds, module by module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hlodiff._align.alignment import Alignment
from hlodiff._align.matching import buckets
from hlodiff._align.modules import Outline, pair_modules
from hlodiff._compare.modules import compare_modules
from hlodiff._compare.protobufs import like
from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._compare.workers import compare_ahead
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, Entry
from hlodiff._limits import paused_gc
from hlodiff._rules.catalogue import NAMES
from hlodiff._rules.ranking import importance, ranked
from hlodiff._timing.result import ModuleTiming
from hlodiff._wording import counted

if TYPE_CHECKING:
    from hlodiff._timing.profile import Profile


_NOT_A_HELPER = 30  # instructions


@dataclass(frozen=True)
class Settings:
    rules: Collection[str] = NAMES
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
    outlines: dict[Entry, Outline] = {}
    for (old, new), done in ahead.items():
        outlines[old], outlines[new] = done.before, done.after
    notes, errors = [*before.notes, *after.notes], [*before.unread, *after.unread]
    _share_equal_files(before, after, outlines)
    olds, news = (_readable(build, outlines, errors, settings) for build in (before, after))
    if not olds or not news:
        raise HloDiffError(errors[0])
    olds, news = (
        _without_unread_partners(olds, after, outlines, notes),
        _without_unread_partners(news, before, outlines, notes),
    )
    timer = _Timer(profiles, olds, news) if profiles else None
    olds, news = (
        _distinct(olds, outlines, notes, before.source),
        _distinct(news, outlines, notes, after.source),
    )
    modules = []
    pairs = pair_modules([outlines[e] for e in olds], [outlines[e] for e in news])
    for number, (a, b) in enumerate(pairs, 1):
        settings.progress(f"comparing module {number} of {len(pairs)}")
        first, second = None if a is None else olds[a], None if b is None else news[b]
        if first and second and (first, second) in ahead:
            module, more = ahead[first, second][2:]
        else:
            module, more = compare_modules(first, second, settings.rules, timer)
            more += [note for entry in (first, second) if entry for note in entry.reading_notes]
            more += _stage_warning(first, second) if first and second else []
        modules.append(module)
        notes += more
    notes += _recompiles(modules, after.source)
    same_hashes = {outlines[e].hash for e in olds} == {outlines[e].hash for e in news}
    identical = same_hashes and not errors and not any(module.partial for module in modules)
    notes += timer.notes if timer else []
    return assemble(
        before.source, after.source, identical, modules, notes, errors, timer.attributed if timer else None
    )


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


def _share_equal_files(before: Build, after: Build, outlines: dict[Entry, Outline]) -> None:
    """A file that is the same in both builds is parsed once."""

    def key(entry: Entry) -> object:
        return entry.file and entry not in outlines and (entry.name, entry.file.size)

    for olds, news in buckets(before.entries, after.entries, key, key):
        for old, new in zip(olds, news):
            old.share_with(new)


def _readable(
    build: Build, outlines: dict[Entry, Outline], errors: list[str], settings: Settings
) -> list[Entry]:
    for entry in build.entries:
        if entry not in outlines:
            settings.progress(f"reading {entry.source}")
            try:
                outlines[entry] = Outline.of(entry.module)
            except HloDiffError as error:
                errors.append(str(error))
    return [entry for entry in build.entries if entry in outlines]


def _without_unread_partners(
    entries: list[Entry], other: Build, outlines: dict[Entry, Outline], notes: list[str]
) -> list[Entry]:
    """A module whose only possible partner is unreadable was neither added nor removed."""
    unread = (
        {e.name for e in other.entries if e not in outlines}
        - {e.name for e in other.entries if e in outlines}
        - {""}
    )
    notes += [
        f"{e.source} is not compared, because its counterpart cannot be read."
        for e in entries
        if e.name in unread
    ]
    return [entry for entry in entries if entry.name not in unread]


def _distinct(
    entries: list[Entry], outlines: dict[Entry, Outline], notes: list[str], source: str
) -> list[Entry]:
    """One entry for each graph and name: compiling a module twice does not add one."""
    first: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        first.setdefault((outlines[entry].hash, outlines[entry].name), entry)
    if len(first) < len(entries):
        notes.append(
            f"{source}: {counted(len(entries) - len(first), 'repeat')} of a module with the same graph "
            "count once."
        )
    return list(first.values())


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


def _stage_warning(before: Entry, after: Entry) -> list[str]:
    stages = before.apparent_stage, after.apparent_stage
    if "unknown" in stages or stages[0] == stages[1]:
        return []
    return [
        f"{before.source} is {stages[0]} but {after.source} is {stages[1]}, so most differences are the "
        "compiler's "
        "ordinary work. Compare like with like; for dump folders, --stage chooses."
    ]


class _Timer:
    def __init__(self, profiles: tuple[Profile, Profile], olds: list[Entry], news: list[Entry]) -> None:
        from hlodiff._timing.join import join

        self._joined = [join(p, [e.program for e in entries]) for p, entries in zip(profiles, (olds, news))]
        self.attributed = self._joined[0].attributed, self._joined[1].attributed
        self.notes = [note for part in self._joined for note in part.notes]

    def __call__(self, alignment: Alignment) -> ModuleTiming | None:
        from hlodiff._timing.compare import compare_times

        return compare_times(alignment, *self._joined)
