"""In which of a series of builds did each finding appear, and in which did it go?"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hlodiff._align.modules import plain_name
from hlodiff._compare.builds import Settings, compare_builds
from hlodiff._compare.check import check_build
from hlodiff._compare.result import Diff
from hlodiff._errors import HloDiffError
from hlodiff._explain.finding import Finding
from hlodiff._inputs.build import Build
from hlodiff._wording import listed

_Identity = tuple[str, str]


@dataclass(frozen=True)
class Snapshot:
    source: str
    same_as: int | None = None  # the first earlier build with the same HLO
    partial: bool = True
    modules: int = 0  # none if the build cannot be read at all
    kernels: int = 0
    estimated_bytes: int = 0
    peak_memory_bytes: int | None = None  # of the module that needs most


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


def trace_history(sources: Sequence[str], load: Callable[[str], Build], settings: Settings) -> History:
    """Loads one build at a time: months of nightlies do not fit in memory together."""
    tracker = _Tracker(settings)
    for number, source in enumerate(sources):
        settings.progress(f"build {number + 1} of {len(sources)}")
        try:
            tracker.add(load(source))
        except HloDiffError as error:  # one failed nightly must not hide the others
            tracker.errors.append(str(error))
            tracker.snapshots.append(Snapshot(source))
    if not any(snapshot.modules for snapshot in tracker.snapshots):
        raise HloDiffError(tracker.errors[0])
    return tracker.history()


@dataclass
class _Onset:
    """The findings that appeared in one build and are still there."""

    number: int
    baseline: Build | None  # the last whole build without them
    findings: list[Finding]
    arrivals: set[_Identity]  # all that have appeared in or since that build


class _Tracker:
    def __init__(self, settings: Settings) -> None:
        self.snapshots: list[Snapshot] = []
        self.errors: list[str] = []
        self._settings = settings
        self._notes: list[str] = []
        self._earliest: Build | None = None  # the first whole build
        self._previous: Build | None = None  # and the last
        self._first_with_hashes: dict[frozenset[str], int] = {}
        self._names: set[str] = set()  # of all modules so far
        self._onsets: list[_Onset] = []
        self._ended: list[Episode] = []

    def add(self, build: Build) -> None:
        if self._previous is not None:
            _share_equal_files(self._previous, build)
        # A build that is partial or partly unreadable proves nothing, so findings are followed across it.
        partial = bool(build.errors) or any(module.partial for module in build.values())
        step = self._compare(None if partial else self._previous, build)
        self._notes += step.notes
        self.errors += step.errors
        if partial:
            self.errors.append(
                f"{build.source}: is incomplete, so no finding is said to appear or go there. Dump it again."
            )
        else:
            self._follow(build, step)
            self._earliest, self._previous = self._earliest or build, build
        self.snapshots.append(self._snapshot(build.source, step, partial))

    def history(self) -> History:
        lasting = [Episode(f, onset.number, None) for onset in self._onsets for f in onset.findings]
        episodes = sorted([*lasting, *self._ended], key=self._importance)
        notes, errors = tuple(dict.fromkeys(self._notes)), tuple(dict.fromkeys(self.errors))
        return History(tuple(self.snapshots), tuple(episodes), notes, errors)

    def _importance(self, episode: Episode) -> tuple[bool, bool, int]:
        return episode.finding.severity != "warning", episode.appeared == self._start, episode.appeared

    @property
    def _start(self) -> int:
        """The number of the first whole build."""
        return min(self._first_with_hashes.values())

    def _compare(self, old: Build | None, new: Build) -> Diff:
        if old is None:
            return check_build(new, self._settings)
        return compare_builds(old, new, settings=self._settings)

    def _follow(self, build: Build, step: Diff) -> None:
        if step.identical and all(finding.state == "existing" for finding in step.findings):
            return
        number, arrived = len(self.snapshots), _new_findings(step)
        self._ended += [Episode(finding, self._start, number) for finding in self._gone_unseen(build, step)]
        absent = self._absent_modules(build)
        for onset in self._onsets:
            onset.arrivals.update(map(_identity, arrived))
            self._end_what_is_gone(onset, build, number, absent)
        self._onsets = [onset for onset in self._onsets if onset.findings]
        running = {_identity(finding) for onset in self._onsets for finding in onset.findings}
        if fresh := [finding for finding in arrived if _identity(finding) not in running]:
            self._onsets.append(_Onset(number, self._previous, fresh, set(map(_identity, arrived))))

    def _absent_modules(self, build: Build) -> set[str]:
        """Those with findings that this build lacks, as after a cache hit, unless they may be renamed."""
        names = {plain_name(module.name) for module in build.values()}
        followed = {plain_name(finding.module) for onset in self._onsets for finding in onset.findings}
        absent = followed - names if names <= self._names else set()
        self._names |= names
        if absent:
            self._notes.append(f"{build.source}: lacks {listed(sorted(absent))}, whose findings are kept.")
        return absent

    def _gone_unseen(self, build: Build, step: Diff) -> list[Finding]:
        """Warnings that were there from the start, and show only now that a build is without them."""
        running = {_kind(finding) for onset in self._onsets for finding in onset.findings}
        gone = [finding for finding in _resolved_warnings(step) if _kind(finding) not in running]
        if not gone or self._earliest is self._previous:
            return gone
        at_start = set(map(_kind, _resolved_warnings(self._compare(self._earliest, build))))
        return [finding for finding in gone if _kind(finding) in at_start]

    def _end_what_is_gone(self, onset: _Onset, build: Build, number: int, absent: set[str]) -> None:
        """A regression lasts while a build still shows it against the last good one."""
        shown = _new_findings(self._compare(onset.baseline, build))
        lasting = []
        for finding in onset.findings:
            unknown = plain_name(finding.module) in absent
            if unknown or any(_continues(finding, candidate, onset.arrivals) for candidate in shown):
                lasting.append(finding)
            else:
                self._ended.append(Episode(finding, onset.number, number))
        onset.findings = lasting

    def _snapshot(self, source: str, step: Diff, partial: bool) -> Snapshot:
        sides = [module.after for module in step.modules if module.after]
        first = number = len(self.snapshots)
        if not partial:
            first = self._first_with_hashes.setdefault(frozenset(side.hash for side in sides), number)
        peaks = [side.totals.peak_memory_bytes for side in sides]
        return Snapshot(
            source=source,
            same_as=first if first < number else None,
            partial=partial,
            modules=len(sides),
            kernels=sum(side.totals.kernels for side in sides),
            estimated_bytes=sum(side.totals.estimated_bytes for side in sides),
            peak_memory_bytes=max((peak for peak in peaks if peak is not None), default=None),
        )


def _share_equal_files(old: Build, new: Build) -> None:
    """Most nightlies repeat their predecessor byte for byte, and need no parsing."""
    for earlier, later in zip(old.entries, new.entries):
        earlier.share_with(later)


def _new_findings(diff: Diff) -> list[Finding]:
    return [
        finding
        for finding in diff.findings
        if finding.state == "new"
        and (finding.has_cost or finding.rule not in ("fusion-root-changed", "schedule-changed"))
    ]


def _resolved_warnings(diff: Diff) -> list[Finding]:
    return [f for f in diff.findings if f.state == "resolved" and f.severity == "warning"]


def _identity(finding: Finding) -> _Identity:
    return plain_name(finding.module), finding.key


def _kind(finding: Finding) -> tuple[str, str, str]:
    return plain_name(finding.module), finding.rule, finding.severity


def _continues(original: Finding, candidate: Finding, arrivals: set[_Identity]) -> bool:
    """The same finding, perhaps in other shapes now, rather than one that arrived by itself."""
    if _identity(candidate) == _identity(original):
        return True
    return _kind(candidate) == _kind(original) and _identity(candidate) not in arrivals
