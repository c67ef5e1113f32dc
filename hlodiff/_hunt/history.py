"""In which of a series of builds did each finding appear, and in which did it go?"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from hlodiff._align.modules import plain_name
from hlodiff._compare.builds import Settings, compare_builds
from hlodiff._compare.result import Diff, Side
from hlodiff._compare.sources import check_build
from hlodiff._inputs.build import Build
from hlodiff._rules.finding import Finding
from hlodiff._rules.ranking import merely_describes


@dataclass(frozen=True)
class Snapshot:
    source: str
    same_as: int | None  # the first earlier build with the same HLO
    partial: bool
    modules: int
    kernels: int
    estimated_bytes: int
    peak_memory_bytes: int | None  # of the module that needs most


@dataclass(frozen=True)
class Episode:
    finding: Finding
    appeared: int
    resolved: int | None


@dataclass(frozen=True)
class History:
    builds: tuple[Snapshot, ...]
    episodes: tuple[Episode, ...]
    notes: tuple[str, ...]
    errors: tuple[str, ...]


def _identity(finding: Finding) -> tuple[str, str]:
    return plain_name(finding.module), finding.key


def trace_history(builds: Sequence[Build], settings: Settings) -> History:
    @cache
    def compare(old: int, new: int) -> Diff:
        """Against -1, a build is looked at alone."""
        settings.progress(f"build {new + 1} of {len(builds)}")
        return (
            compare_builds(builds[old], builds[new], None, settings)
            if old >= 0
            else check_build(builds[new], settings)
        )

    def new_in(old: int, new: int) -> list[Finding]:
        return [f for f in compare(old, new).findings if f.state == "new" and not merely_describes(f)]

    # A build that is partial or partly unreadable proves nothing, so findings are followed across it.
    whole = [n for n, build in enumerate(builds) if not _is_partial(build)]
    previous = dict(zip(whole, [-1, *whole]))
    steps = [compare(previous.get(n, -1), n) for n in range(len(builds))]

    def end_of(finding: Finding, appeared: int) -> int | None:
        # A regression lasts while a build still shows it against the last good one.
        arrivals = {_identity(f) for f in new_in(previous[appeared], appeared)}
        for later in (n for n in whole if n > appeared):
            if steps[later].identical and all(f.state == "existing" for f in steps[later].findings):
                continue
            arrivals |= {_identity(f) for f in new_in(previous[later], later)}
            if not any(_continues(finding, f, arrivals) for f in new_in(previous[appeared], later)):
                return later
        return None

    episodes: list[Episode] = []
    for n in whole:
        running = {_identity(e.finding) for e in episodes if e.resolved is None or e.resolved > n}
        episodes += [
            Episode(f, n, end_of(f, n)) for f in new_in(previous[n], n) if _identity(f) not in running
        ]
    episodes.sort(key=lambda e: (e.finding.severity != "warning", e.appeared == 0, e.appeared))
    notes, errors = (
        dict.fromkeys(text for step in steps for text in getattr(step, part)) for part in ("notes", "errors")
    )
    skipped = [
        f"{build.source}: is incomplete, so no finding is said to appear or go there. Dump it again."
        for build in builds
        if _is_partial(build)
    ]
    sides = ([m.after for m in step.modules if m.after] for step in steps)
    return History(_snapshots(builds, sides), tuple(episodes), tuple(notes), (*errors, *skipped))


def _is_partial(build: Build) -> bool:
    return bool(build.errors) or any(module.partial for module in build.values())


def _continues(original: Finding, candidate: Finding, arrivals: set[tuple[str, str]]) -> bool:
    """The same finding, perhaps in other shapes now, rather than one that arrived by itself."""
    if _identity(candidate) == _identity(original):
        return True
    alike = (candidate.rule, _identity(candidate)[0]) == (original.rule, _identity(original)[0])
    return alike and _identity(candidate) not in arrivals and candidate.severity == original.severity


def _snapshots(builds: Sequence[Build], all_sides: Iterable[list[Side]]) -> tuple[Snapshot, ...]:
    first: dict[frozenset[str], int] = {}
    snapshots = []
    for n, (build, sides) in enumerate(zip(builds, all_sides)):
        partial = _is_partial(build)
        earliest = n if partial else first.setdefault(frozenset(side.hash for side in sides), n)
        peaks = [side.totals.peak_memory_bytes for side in sides if side.totals.peak_memory_bytes is not None]
        kernels, traffic = sum(s.totals.kernels for s in sides), sum(s.totals.estimated_bytes for s in sides)
        same_as = earliest if earliest < n else None
        snapshots.append(
            Snapshot(build.source, same_as, partial, len(sides), kernels, traffic, max(peaks, default=None))
        )
    return tuple(snapshots)
