"""After which compiler pass do two builds diverge, and which pass brings in each warning?"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from hlodiff._align.modules import Outline, pair_modules, plain_name
from hlodiff._compare.builds import Settings, compare_builds
from hlodiff._compare.result import Diff
from hlodiff._errors import HloDiffError
from hlodiff._explain.catalogue import RuleSet
from hlodiff._explain.finding import Finding, same_finding
from hlodiff._inputs.build import Build, BuildEntry
from hlodiff._inputs.dump_names import ModuleFiles, compilations
from hlodiff._inputs.files import File
from hlodiff._inputs.folders import Folder
from hlodiff._inputs.load import innermost, open_source, read_file, suite_in
from hlodiff._series.pipelines import FINAL, PassGroup, PassPoint, breaks_off, timeline
from hlodiff._wording import listed

_HOW = "Dump with XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_pass_re=.*' and pass DIR."
_PASS_FILTER = re.compile(r'^xla_dump_hlo_pass_re: "(.*)"', re.M)
_ALL_PASSES = ".*"
_MOST_NAMED = 6  # modules in an error message
_MODULES_KEPT = 8  # parsed; a long pipeline must not keep them all in memory

_CompilationPair = tuple[ModuleFiles, ModuleFiles]


@dataclass(frozen=True)
class Divergence:
    point: PassPoint
    diff: Diff  # right after that pass

    @property
    def in_kernels(self) -> bool:
        return _kernels_differ(self.diff)


@dataclass(frozen=True)
class WarningOrigin:
    """A warning about the final modules, and the pass that brings it in."""

    finding: Finding
    point: PassPoint | None  # None if it cannot be told


@dataclass(frozen=True)
class ModulePasses:
    name: str
    first: Divergence | None
    later: Divergence | None  # where the kernels differ, if the first difference spares them or is undone
    final_same: bool | None  # None without a final module on both sides
    warnings: tuple[WarningOrigin, ...]
    all_dumped: bool  # if not, a pass without a file may be the real cause


@dataclass(frozen=True)
class Passes:
    modules: tuple[ModulePasses, ...]
    notes: tuple[str, ...]
    errors: tuple[str, ...]


def trace_passes(before: str, after: str, module: str | None, progress: Callable[[str], None]) -> Passes:
    befores, afters = _with_passes(before, module), _with_passes(after, module)
    pairs = _paired(befores, afters)
    if not pairs:
        raise HloDiffError(f"{before} and {after} have no module in common with per-pass files. {_HOW}")
    notes = []
    if alone := [files.name for files in _unpaired([*befores, *afters], pairs)]:
        notes.append(f"not compared, having no counterpart with per-pass files: {listed(alone)}.")
    modules, errors = [], []
    for before_files, after_files in pairs:
        progress(f"following {after_files.name}")
        try:
            modules.append(_PassSearch(before_files, after_files, notes).run())
        except HloDiffError as error:
            errors.append(str(error))
    if not modules:
        raise HloDiffError(errors[0])
    modules.sort(key=lambda m: (not m.warnings, m.first is None, bool(m.final_same)))
    return Passes(tuple(modules), tuple(dict.fromkeys(notes)), tuple(errors))


def _with_passes(path: str, module: str | None) -> list[ModuleFiles]:
    source = open_source(path)
    if not isinstance(source, Folder):
        raise HloDiffError(f"{path}: is not a dump folder, so it holds no per-pass dumps. {_HOW}")
    folder = innermost(source)
    found = [files for files in compilations(folder.files) if files.passes]
    if not found and (inner := suite_in(folder).models):
        raise HloDiffError(f"{path}: holds several dump folders ({listed(inner)}). Name one of them.")
    if not found:
        raise HloDiffError(f"{path}: holds no per-pass dumps. {_HOW}")
    chosen = [files for files in found if module in (None, files.name, plain_name(files.name))]
    if not chosen:
        names = listed((files.name for files in found), _MOST_NAMED)
        raise HloDiffError(f"{path}: no module is called {module}. It has {names}.")
    return chosen


def _pass_filter(files: ModuleFiles) -> str:
    """Which passes were dumped. Older releases do not record it."""
    used = _PASS_FILTER.search(files.setup.options.text()) if files.setup.options else None
    return used[1] if used else _ALL_PASSES


def _paired(befores: list[ModuleFiles], afters: list[ModuleFiles]) -> list[_CompilationPair]:
    """As a diff pairs them, but by their input programs: a crashed compile has no final module."""
    pairs = pair_modules([_outline(files) for files in befores], [_outline(files) for files in afters])
    return [(befores[a], afters[b]) for a, b in pairs if a is not None and b is not None]


def _unpaired(modules: list[ModuleFiles], pairs: list[_CompilationPair]) -> list[ModuleFiles]:
    paired = {id(files) for pair in pairs for files in pair}
    return [files for files in modules if id(files) not in paired]


def _outline(files: ModuleFiles) -> Outline:
    first = files.unoptimized or min(files.passes, key=lambda p: p.step).file
    try:
        return Outline.of(read_file(first))
    except HloDiffError:  # pairs by name, and is reported when it is followed
        return Outline(plain_name(files.name), first.label)


def _kernels_differ(diff: Diff) -> bool:
    return any(group.status != "same" for module in diff.modules for group in module.groups)


class _PassSearch:
    """Follows one module through both pipelines."""

    def __init__(self, before: ModuleFiles, after: ModuleFiles, notes: list[str]) -> None:
        self._before, self._after, self._notes = before, after, notes
        self._filters = {_pass_filter(before), _pass_filter(after)}
        self._groups: list[PassGroup] = timeline(before, after, matched_only=len(self._filters) > 1)
        self._inputs = [
            _entry(side, side.unoptimized) if side.unoptimized else None for side in (before, after)
        ]
        self._entry = lru_cache(_MODULES_KEPT)(self._make_entry)

    def run(self) -> ModulePasses:
        # Modules can differ and agree again, so the first difference cannot be found by bisection.
        start = next((n for n, group in enumerate(self._groups) if self._differs(group[-1])), None)
        self._check_ends(diverged=start is not None)
        first = later = None
        if start is not None:
            point = next(filter(self._differs, self._groups[start]))
            first = Divergence(point, self._diff(point))
        last = self._groups[-1][-1]
        final = first.diff if first and first.point == last else self._diff(last)
        warnings = [finding for finding in final.findings if finding.is_new_warning]
        if start is None or first is None:  # memory and run order are not in the hash
            origins = [WarningOrigin(finding, last) for finding in warnings]
        else:
            later = self._kernel_divergence(first, start) if _kernels_differ(final) else None
            origins = [WarningOrigin(finding, self._first_with(finding, start)) for finding in warnings]
        final_same = final.identical if last.name == FINAL else None
        all_dumped = self._filters == {_ALL_PASSES}
        if first and not all_dumped:
            self._notes.append(f"only some passes were dumped. {_HOW}")
        return ModulePasses(self._after.name, first, later, final_same, tuple(origins), all_dumped)

    def _check_ends(self, diverged: bool) -> None:
        for files, other in ((self._before, self._after), (self._after, self._before)):
            if breaks_off(files, other):
                last = max(files.passes, key=lambda p: p.step).file
                problem = f"{last.label}: the dump of {files.name} breaks off here, before its final module."
                if not diverged:
                    raise HloDiffError(f"{problem} No pass up to there shows a difference. Dump it again.")
                self._notes.append(f"{problem} Later passes are not compared.")
        if not self._groups:
            raise HloDiffError(f"the two dumps of {self._after.name} have no pass in common. {_HOW}")

    def _kernel_divergence(self, first: Divergence, start: int) -> Divergence | None:
        """Where the kernels start to differ for good. None if that is at the first difference."""

        def differ(point: PassPoint) -> bool:
            return self._differs(point) and _kernels_differ(self._diff(point, rules=[]))

        try:
            if first.in_kernels:
                if first.point.changed == "both":
                    return None
                # The other build may do the same a little later.
                ahead = range(start + 1, len(self._groups))
                start = next((n for n in ahead if self._groups[n][-1].changed == "both"), start)
                if differ(self._groups[start][-1]):
                    return None
            point = self._bisect(differ, start)
            return None if point == first.point else Divergence(point, self._diff(point))
        except HloDiffError as error:
            self._notes.append(f"later passes are not compared: {error}")
            return None

    def _first_with(self, finding: Finding, start: int) -> PassPoint | None:
        def shows(point: PassPoint) -> bool:
            found = self._diff(point, [finding.rule]).findings
            return any(other.state == "new" and same_finding(finding, other) for other in found)

        try:
            return self._bisect(shows, start)
        except HloDiffError as error:
            self._notes.append(f"the pass that brings in {finding.rule} is unknown: {error}")
            return None

    def _bisect(self, holds: Callable[[PassPoint], bool], start: int) -> PassPoint:
        """The first point from `start` on where this holds, given that it then does until the end."""
        low, high = start, len(self._groups) - 1
        if holds(self._groups[start][-1]):
            high = start
        while high - low > 1:
            middle = (low + high) // 2
            if holds(self._groups[middle][-1]):
                high = middle
            else:
                low = middle
        *earlier, last = self._groups[high]
        return next(filter(holds, earlier), last)

    def _make_entry(self, side: int, file: File) -> BuildEntry:
        """`side` is 0 for before and 1 for after."""
        start = self._inputs[side]
        if start and start.file == file:
            return replace(start, read=lambda: start.module, unoptimized=start)
        return replace(_entry(self._after if side else self._before, file), unoptimized=start)

    def _entries(self, point: PassPoint) -> tuple[BuildEntry, BuildEntry]:
        before, after = self._entry(0, point.before), self._entry(1, point.after)
        before.share_with(after)
        for entry in (before, after):
            if entry.module.partial:
                damage = entry.module.damage[0]
                raise HloDiffError(f"{entry.source}: {damage}, so this pass cannot be judged. Dump it again.")
        return before, after

    def _differs(self, point: PassPoint) -> bool:
        if self._entry(0, point.before).same_bytes(self._entry(1, point.after)):
            return False
        before, after = self._entries(point)
        return before.module.hash != after.module.hash

    def _diff(self, point: PassPoint, rules: list[str] | None = None) -> Diff:
        before, after = self._entries(point)
        settings = Settings() if rules is None else Settings(RuleSet(rules))
        return compare_builds(
            Build(before.source, (before,)), Build(after.source, (after,)), settings=settings
        )


def _entry(files: ModuleFiles, file: File) -> BuildEntry:
    return BuildEntry(
        source=file.label,
        read=partial(read_file, file),
        name=files.name,
        stage="optimized",
        backend=files.backend,
        file=file,
        setup=files.setup,
        memory_file=files.memory if file in files.optimized else None,
    )
