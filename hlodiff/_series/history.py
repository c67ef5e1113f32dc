"""In which of a series of builds did each finding appear, and in which did it go?"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from hlodiff._align.modules import plain_name
from hlodiff._compare.builds import Settings, compare_builds
from hlodiff._compare.check import check_build
from hlodiff._compare.result import Diff, Group, ModuleDiff
from hlodiff._errors import HloDiffError
from hlodiff._explain.finding import Finding, same_finding
from hlodiff._inputs.build import Build
from hlodiff._wording import listed

# They say how a kernel or the order changed, which nearly every new compiler does somewhere.
_REMARKS = ("fusion-root-changed", "schedule-changed")


@dataclass(frozen=True)
class Snapshot:
    source: str
    same_as: int | None = None  # the first earlier build with the same HLO
    partial: bool = True
    modules: int = 0  # none if the build cannot be read at all
    kernels: int = 0
    estimated_bytes: int = 0
    peak_memory_bytes: int | None = None  # of the module that needs most
    estimated_ns: float = 0  # for one run of each module, other than eager and init ones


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


@dataclass(eq=False)
class _Open:
    """A finding that has appeared and not yet gone."""

    finding: Finding
    appeared: int
    baseline: Build | None  # the last whole build without it
    kernels: set[str]  # its kernels' names in the latest build

    @property
    def module(self) -> str:
        return plain_name(self.finding.module)

    def grew_into(self, new: Finding) -> bool:
        """One line can hold several findings, so the kernels count. A hint that became a warning is news."""
        if self.finding.severity != new.severity == "warning" or not same_finding(new, self.finding):
            return False
        return not (self.kernels and new.after and self.kernels.isdisjoint(new.after))


class _Step:
    """What one build changed in the one before, as far as that can end a finding."""

    def __init__(self, diff: Diff) -> None:
        self._resolved = {(plain_name(f.module), f.rule) for f in diff.findings if f.state == "resolved"}
        self._modules: dict[str, list[ModuleDiff]] = {}
        self._groups: dict[tuple[str, str], list[Group]] = {}
        for module in diff.modules:
            name = plain_name(module.before.name if module.before else module.name)
            self._modules.setdefault(name, []).append(module)
            for group in module.groups:
                for kernel in group.before:
                    self._groups.setdefault((name, kernel), []).append(group)

    def groups(self, each: _Open) -> list[Group]:
        return [group for kernel in each.kernels for group in self._groups.get((each.module, kernel), ())]

    def may_end(self, each: _Open) -> bool:
        """Only if something of it got better. Asking the baseline every time would be quadratic."""
        modules = self._modules.get(each.module, ())
        if (each.module, each.finding.rule) in self._resolved or not all(
            m.before and m.after for m in modules
        ):
            return True
        account = each.finding.significance.account
        changes = [module.accounts.after.minus(module.accounts.before) for module in modules]
        if account == "memory":
            return any(change.memory_bytes < 0 for change in changes)
        if account == "compiles":
            return any(change.compile_size < 0 for change in changes)
        if account is None:  # it costs nothing, so any change may undo it
            return any(module.status != "same" for module in modules)
        if groups := self.groups(each):
            return any(g.after_estimated_ns < g.before_estimated_ns or _is_swap(g) for g in groups)
        return any(change.ns < 0 for change in changes)


def _is_swap(group: Group) -> bool:
    return group.status != "same" and group.after_estimated_ns == group.before_estimated_ns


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
        self._open: list[_Open] = []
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
        lasting = [Episode(each.finding, each.appeared, None) for each in self._open]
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

    def _follow(self, build: Build, diff: Diff) -> None:
        number = len(self.snapshots)
        self._ended += [Episode(finding, self._start, number) for finding in self._gone_unseen(build, diff)]
        self._end_what_is_gone(build, _Step(diff), number)
        arrivals = [f for f in _new_findings(diff) if not any(each.grew_into(f) for each in self._open)]
        self._open += [_Open(finding, number, self._previous, set(finding.after)) for finding in arrivals]

    def _absent_modules(self, build: Build) -> set[str]:
        """Those with findings that this build lacks, as after a cache hit, unless they may be renamed."""
        names = {plain_name(module.name) for module in build.values()}
        followed = {each.module for each in self._open}
        absent = followed - names if names <= self._names else set()
        self._names |= names
        if absent:
            self._notes.append(f"{build.source}: lacks {listed(sorted(absent))}, whose findings are kept.")
        return absent

    def _gone_unseen(self, build: Build, step: Diff) -> list[Finding]:
        """Warnings that were there from the start, and show only now that a build is without them."""
        running = [each.finding for each in self._open]
        gone = [f for f in _resolved_warnings(step) if not _among(f, running)]
        if not gone or self._earliest is self._previous:
            return [*map(_as_present, gone)]
        at_start = _resolved_warnings(self._compare(self._earliest, build))
        return [_as_present(finding) for finding in gone if _among(finding, at_start)]

    def _end_what_is_gone(self, build: Build, step: _Step, number: int) -> None:
        """A regression lasts while a build still shows it against the last good one."""
        absent = self._absent_modules(build)
        shown: dict[int, list[Finding]] = {}  # by the build in which they appeared
        lasting = []
        for each in self._open:
            if each.module not in absent and step.may_end(each):
                if each.appeared not in shown:
                    shown[each.appeared] = _new_findings(self._compare(each.baseline, build))
                still = [finding for finding in shown[each.appeared] if same_finding(each.finding, finding)]
                if not still:
                    self._ended.append(Episode(each.finding, each.appeared, number))
                    continue
                each.kernels = {kernel for finding in still for kernel in finding.after}
            else:
                each.kernels = {kernel for group in step.groups(each) for kernel in group.after}
            lasting.append(each)
        self._open = lasting

    def _snapshot(self, source: str, step: Diff, partial: bool) -> Snapshot:
        # A graph that was compiled several times counts once, as it does in a comparison.
        distinct = {
            (m.after.hash, plain_name(m.after.name)): (m.after, m.role) for m in step.modules if m.after
        }
        sides = [side for side, _ in distinct.values()]
        first = number = len(self.snapshots)
        if not partial:
            first = self._first_with_hashes.setdefault(frozenset(side.hash for side in sides), number)
        peaks = [side.totals.peak_memory_bytes for side in sides]
        work = [side for side, role in distinct.values() if role not in ("eager", "init")]
        return Snapshot(
            source=source,
            same_as=first if first < number else None,
            partial=partial,
            modules=len(sides),
            kernels=sum(side.totals.kernels for side in sides),
            estimated_bytes=sum(side.totals.estimated_bytes for side in sides),
            peak_memory_bytes=max((peak for peak in peaks if peak is not None), default=None),
            estimated_ns=math.fsum(side.totals.estimated_ns for side in work),
        )


def _share_equal_files(old: Build, new: Build) -> None:
    """Most nightlies repeat their predecessor byte for byte, and need no parsing."""
    for earlier, later in zip(old.entries, new.entries):
        earlier.share_with(later)


def _new_findings(diff: Diff) -> list[Finding]:
    return [f for f in diff.findings if f.state == "new" and (f.has_cost or f.rule not in _REMARKS)]


def _resolved_warnings(diff: Diff) -> list[Finding]:
    return [f for f in diff.findings if f.state == "resolved" and f.severity == "warning"]


def _as_present(resolved: Finding) -> Finding:
    """In a series there is no one build before."""
    return replace(resolved, message=resolved.message.removeprefix("In the build before: "))


def _among(finding: Finding, others: Sequence[Finding]) -> bool:
    return any(same_finding(finding, other) for other in others)
