"""In which of a series of builds did each finding appear, and in which did it go?"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from hlodiff._align.modules import plain_name
from hlodiff._compare.builds import Settings, compare_builds
from hlodiff._compare.check import check_build
from hlodiff._compare.result import Diff, Group, ModuleDiff, Side
from hlodiff._errors import HloDiffError
from hlodiff._explain.finding import Finding, same_finding
from hlodiff._inputs.build import Build, BuildEntry
from hlodiff._wording import listed

# Nearly every new compiler brings some of these, so they count only where they have a cost.
_ROUTINE_RULES = ("fusion-root-changed", "schedule-changed")

_DiffSince = Callable[[Build | None], Diff]  # from an earlier build, or from none, to the one being added


@dataclass(frozen=True)
class BuildSummary:
    """The fields are those of the JSON."""

    source: str
    same_as: int | None = None  # the first earlier build with the same HLO
    partial: bool = True
    modules: int = 0  # none if the build cannot be read at all
    kernels: int = 0
    estimated_bytes: int = 0
    peak_memory_bytes: int | None = None  # of the module that needs most
    estimated_ns: float = 0  # for one run of each module, other than eager and init ones


@dataclass(frozen=True)
class FindingLifetime:
    finding: Finding
    appeared: int  # the number of a build
    resolved: int | None  # the first build without it, if there is one


@dataclass(frozen=True)
class History:
    builds: tuple[BuildSummary, ...]
    lifetimes: tuple[FindingLifetime, ...]
    notes: tuple[str, ...]
    errors: tuple[str, ...]


def trace_history(sources: Sequence[str], load: Callable[[str], Build], settings: Settings) -> History:
    """Loads one build at a time: months of nightlies do not fit in memory together."""
    builder = _HistoryBuilder(settings)
    for number, source in enumerate(sources):
        settings.progress(f"build {number + 1} of {len(sources)}")
        try:
            builder.add(load(source))
        except HloDiffError as error:  # one failed nightly must not hide the others
            builder.errors.append(str(error))
            builder.summaries.append(BuildSummary(source))
    if not any(summary.modules for summary in builder.summaries):
        raise HloDiffError(builder.errors[0])
    return builder.history()


_ModuleId = tuple[str, str]  # where a module was read, and its name. It holds within one build.


def _module_id(side: Side | None) -> _ModuleId | None:
    return (side.source, side.name) if side else None


@dataclass(eq=False)
class _OpenFinding:
    """A finding that has appeared and not yet gone."""

    finding: Finding  # as it appeared
    appeared: int
    baseline: Build | None  # the last whole build without it
    last_seen: Build  # the latest build that has its module
    module: _ModuleId | None  # in that build; None for a finding about a module that was removed
    module_name: str  # in that build
    kernels: set[str]  # their names in that build

    def follow(self, build: Build, module: ModuleDiff, kernels: Iterable[str]) -> None:
        self.last_seen, self.module, self.module_name = build, _module_id(module.after), module.name
        self.kernels = set(kernels)

    @property
    def renamed(self) -> Finding:
        """The finding under its module's latest name."""
        return replace(self.finding, module=self.module_name)

    def grew_into(self, new: Finding, module: ModuleDiff) -> bool:
        """Whether a step reports this finding again, only larger. A hint that became a warning is news."""
        is_promoted = self.finding.severity == "hint" and new.severity == "warning"
        if is_promoted or self.module != _module_id(module.after) or not same_finding(new, self.renamed):
            return False
        # One source line can hold several findings, so the kernels must overlap too.
        return not (self.kernels and new.after and self.kernels.isdisjoint(new.after))


class _BuildStep:
    """The diff from one build to a later one. Its pairs say what became of each module and kernel."""

    def __init__(self, diff: Diff) -> None:
        self.adds_modules = any(module.before is None for module in diff.modules)
        self._modules = {_module_id(module.before): module for module in diff.modules if module.before}
        self._groups = {
            (key, kernel): group
            for key, module in self._modules.items()
            for group in module.groups
            for kernel in group.before
        }

    def module_of(self, followed: _OpenFinding) -> ModuleDiff | None:
        """None unless its module has a partner in the later build."""
        module = self._modules.get(followed.module)
        return module if module and module.after else None

    def groups_of(self, followed: _OpenFinding) -> list[Group]:
        groups = (self._groups.get((followed.module, kernel)) for kernel in followed.kernels)
        return [group for group in groups if group]


def _may_have_ended(finding: Finding, module: ModuleDiff, groups: Sequence[Group]) -> bool:
    """Only if something of it got better. Comparing every build with every baseline would be quadratic."""
    if any(other.state == "resolved" and other.rule == finding.rule for other in module.findings):
        return True
    account, change = finding.significance.account, module.accounts.after.minus(module.accounts.before)
    if account == "memory":
        return change.memory_bytes < 0
    if account == "compiles":
        return change.compile_size < 0
    if account is None:  # it costs nothing, so any change may undo it
        return module.status != "same"
    return any(map(_got_no_worse, groups)) if groups else change.ns < 0


def _got_no_worse(group: Group) -> bool:
    """Whether it got faster, or changed at no cost."""
    if group.after_estimated_ns == group.before_estimated_ns:
        return group.status != "same"
    return group.after_estimated_ns < group.before_estimated_ns


class _HistoryBuilder:
    def __init__(self, settings: Settings) -> None:
        self.summaries: list[BuildSummary] = []
        self.errors: list[str] = []
        self._settings = settings
        self._notes: list[str] = []
        self._earliest: Build | None = None  # the first whole build
        self._previous: Build | None = None  # and the last
        self._first_with_hashes: dict[frozenset[str], int] = {}
        self._names: set[str] = set()  # of all modules so far
        self._open: list[_OpenFinding] = []
        self._ended: list[FindingLifetime] = []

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
        self.summaries.append(self._summary(build.source, step, partial))

    def history(self) -> History:
        lasting = [FindingLifetime(followed.finding, followed.appeared, None) for followed in self._open]
        lifetimes = sorted([*lasting, *self._ended], key=self._importance)
        notes, errors = tuple(dict.fromkeys(self._notes)), tuple(dict.fromkeys(self.errors))
        return History(tuple(self.summaries), tuple(lifetimes), notes, errors)

    def _importance(self, lifetime: FindingLifetime) -> tuple[bool, bool, int]:
        """Warnings first, and regressions before what was there from the start."""
        return lifetime.finding.severity != "warning", lifetime.appeared == self._start, lifetime.appeared

    @property
    def _start(self) -> int:
        """The number of the first whole build."""
        return min(self._first_with_hashes.values())

    def _compare(self, before: Build | None, after: Build) -> Diff:
        if before is None:
            return check_build(_without_repeats(after), self._settings)
        return compare_builds(before, after, settings=self._settings)

    def _follow(self, build: Build, diff: Diff) -> None:
        """Ends the findings that this build lacks, and opens those that are new in `diff`."""
        number, followed = len(self.summaries), self._open
        # Findings that share an earlier build share the comparison with it.
        diffs = {id(self._previous): diff}

        def since(earlier: Build | None) -> Diff:
            if id(earlier) not in diffs:
                diffs[id(earlier)] = self._compare(earlier, build)
            return diffs[id(earlier)]

        self._open = self._still_open(build, since)
        self._ended += [
            FindingLifetime(f, self._start, number) for f in self._gone_but_never_new(followed, since)
        ]
        self._ended += [
            FindingLifetime(e.finding, e.appeared, number) for e in followed if e not in self._open
        ]
        self._open += [
            _OpenFinding(f, number, self._previous, build, _module_id(m.after), m.name, set(f.after))
            for f, m in _new_findings(diff)
            if not any(earlier.grew_into(f, m) for earlier in self._open)
        ]
        self._names |= _module_names(build)

    def _still_open(self, build: Build, since: _DiffSince) -> list[_OpenFinding]:
        """A regression lasts while a build still shows it against the last good one."""
        steps = {id(self._previous): _BuildStep(since(self._previous))}
        names = _module_names(build)
        lasting, missing_modules = [], set()
        for followed in self._open:
            # A module that the previous build lacked can only come back as an added one.
            if id(followed.last_seen) not in steps and steps[id(self._previous)].adds_modules:
                steps[id(followed.last_seen)] = _BuildStep(since(followed.last_seen))
            step = steps.get(id(followed.last_seen))
            if step and (module := step.module_of(followed)):
                groups = step.groups_of(followed)
                followed.follow(build, module, (kernel for group in groups for kernel in group.after))
                if not _may_have_ended(followed.finding, module, groups):
                    lasting.append(followed)
                    continue
            elif self._looks_like_a_cache_hit(followed, names):
                missing_modules.add(plain_name(followed.module_name))
                lasting.append(followed)
                continue
            else:
                followed.module = None
            if shown := _occurrences(followed, since(followed.baseline)):
                followed.follow(build, shown[0][1], (kernel for f, _ in shown for kernel in f.after))
                lasting.append(followed)
        if missing_modules:
            self._notes.append(
                f"{build.source}: lacks {listed(sorted(missing_modules))}, whose findings are kept."
            )
        return lasting

    def _looks_like_a_cache_hit(self, followed: _OpenFinding, names: set[str]) -> bool:
        """For a module without a partner: its function is missing, and no new one has taken its place."""
        return plain_name(followed.module_name) not in names and names <= self._names

    def _gone_but_never_new(self, followed: Sequence[_OpenFinding], since: _DiffSince) -> list[Finding]:
        """Warnings that were there from the start, and show only now that a build is without them."""
        known = [each.renamed for each in followed]
        gone = [f for f in _resolved_warnings(since(self._previous)) if not _among(f, known)]
        at_start = _resolved_warnings(since(self._earliest)) if gone else []
        return [_as_present(finding) for finding in gone if _among(finding, at_start)]

    def _summary(self, source: str, step: Diff, partial: bool) -> BuildSummary:
        # A graph that was compiled several times counts once, as it does in a comparison.
        distinct = {
            (m.after.hash, plain_name(m.after.name)): (m.after, m.role) for m in step.modules if m.after
        }
        sides = [side for side, _ in distinct.values()]
        first = number = len(self.summaries)
        if not partial:
            first = self._first_with_hashes.setdefault(frozenset(side.hash for side in sides), number)
        peaks = [side.totals.peak_memory_bytes for side in sides]
        work = [side for side, role in distinct.values() if role not in ("eager", "init")]
        return BuildSummary(
            source=source,
            same_as=first if first < number else None,
            partial=partial,
            modules=len(sides),
            kernels=sum(side.totals.kernels for side in sides),
            estimated_bytes=sum(side.totals.estimated_bytes for side in sides),
            peak_memory_bytes=max((peak for peak in peaks if peak is not None), default=None),
            estimated_ns=math.fsum(side.totals.estimated_ns for side in work),
        )


def _share_equal_files(before: Build, after: Build) -> None:
    """Most nightlies repeat their predecessor byte for byte, and need no parsing."""
    for earlier, later in zip(before.entries, after.entries):
        earlier.share_with(later)


def _without_repeats(build: Build) -> Build:
    """With only the first compile of each graph, as in a diff, whose pairs could not follow the others."""
    first: dict[tuple[str, str], BuildEntry] = {}
    repeats = {
        entry
        for entry in build.parsed[0]
        if first.setdefault((entry.module.hash, plain_name(entry.module.name)), entry) is not entry
    }
    if not repeats:
        return build
    return replace(build, entries=tuple(entry for entry in build.entries if entry not in repeats))


def _module_names(build: Build) -> set[str]:
    return {plain_name(module.name) for module in build.values()}


def _new_findings(diff: Diff) -> list[tuple[Finding, ModuleDiff]]:
    """Each with its module, the most important first."""
    module_of = {id(finding): module for module in diff.modules for finding in module.findings}
    return [
        (finding, module_of[id(finding)])
        for finding in diff.findings
        if finding.state == "new" and (finding.has_cost or finding.rule not in _ROUTINE_RULES)
    ]


def _occurrences(followed: _OpenFinding, diff: Diff) -> list[tuple[Finding, ModuleDiff]]:
    """Where a diff shows the finding as new: in its own module, or in any if it has lost that."""
    found = [(f, module) for f, module in _new_findings(diff) if same_finding(followed.renamed, f)]
    has_module = followed.module and any(_module_id(m.after) == followed.module for m in diff.modules)
    return [(f, m) for f, m in found if _module_id(m.after) == followed.module] if has_module else found


def _resolved_warnings(diff: Diff) -> list[Finding]:
    return [f for f in diff.findings if f.state == "resolved" and f.severity == "warning"]


def _as_present(resolved: Finding) -> Finding:
    """Without its prefix, since a series has no one build before."""
    return replace(resolved, message=resolved.message.removeprefix("In the build before: "))


def _among(finding: Finding, others: Sequence[Finding]) -> bool:
    return any(same_finding(finding, other) for other in others)
