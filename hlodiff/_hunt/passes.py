"""After which compiler pass do two builds diverge, and which pass brings in each warning?"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import partial
from typing import Literal, NamedTuple

from hlodiff._align.matching import buckets
from hlodiff._align.modules import plain_name
from hlodiff._compare.builds import Settings, compare_builds
from hlodiff._compare.result import Diff
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, Entry
from hlodiff._inputs.dump_names import ModuleFiles, PassFile, compilations
from hlodiff._inputs.files import File
from hlodiff._inputs.folders import Folder
from hlodiff._inputs.load import innermost, open_source, read_file
from hlodiff._rules.finding import Finding
from hlodiff._wording import listed

INPUT, FINAL = "before_optimizations", "after_optimizations"
_HOW = "Dump with XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_pass_re=.*' and pass DIR."


class Point(NamedTuple):
    """Both modules as they are after one pass."""

    name: str
    pipeline: str
    wrote: Literal["both", "before", "after"]  # a pass that changes nothing writes no file
    before: File
    after: File


@dataclass(frozen=True)
class Blame:
    finding: Finding
    point: Point | None  # None if no pass shows it


@dataclass(frozen=True)
class ModulePasses:
    name: str
    divergence: Point | None
    diff: Diff | None  # right after the divergence
    final_same: bool | None  # None without a final module on both sides
    warnings: tuple[Blame, ...]


@dataclass(frozen=True)
class Passes:
    modules: tuple[ModulePasses, ...]
    notes: tuple[str, ...]
    errors: tuple[str, ...]


def trace_passes(before: str, after: str, module: str | None, progress: Callable[[str], None]) -> Passes:
    olds, news = (_with_passes(path, module) for path in (before, after))
    pairs = [pair for alike in buckets(olds, news, _name, _name) for pair in zip(*alike)]
    if len(olds) == len(news) == 1:
        pairs = [(olds[0], news[0])]
    if not pairs:
        raise HloDiffError(f"{before} and {after} have no module of one name with per-pass files. {_HOW}")
    paired = {id(files) for pair in pairs for files in pair}
    alone = [files.name for files in (*olds, *news) if id(files) not in paired]
    notes = [f"not compared, having no counterpart with per-pass files: {listed(alone)}."] * bool(alone)
    modules, errors = [], []
    for old, new in pairs:
        progress(f"following {new.name}")
        try:
            modules.append(_Follower(old, new, notes).run())
        except HloDiffError as error:
            errors.append(str(error))
    if not modules:
        raise HloDiffError(errors[0])
    modules.sort(key=lambda m: (not m.warnings, m.divergence is None))
    return Passes(tuple(modules), tuple(notes), tuple(errors))


def _name(files: ModuleFiles) -> tuple[str]:
    return (plain_name(files.name),)


def _with_passes(path: str, module: str | None) -> list[ModuleFiles]:
    folder = open_source(path)
    found = (
        [m for m in compilations(innermost(folder).files) if m.passes] if isinstance(folder, Folder) else []
    )
    if not found:
        raise HloDiffError(f"{path}: holds no per-pass dumps. {_HOW}")
    chosen = [m for m in found if module in (None, m.name, plain_name(m.name))]
    if not chosen:
        raise HloDiffError(
            f"{path}: no module is called {module}. It has {listed((m.name for m in found), 6)}."
        )
    return chosen


def _timeline(old: ModuleFiles, new: ModuleFiles) -> Iterator[Point]:
    """The two pipelines in step. File numbers shift, so passes are lined up by name."""
    olds, news = (sorted(files.passes, key=lambda p: p.step) for files in (old, new))
    before, after = old.unoptimized, new.unoptimized
    if before and after:
        yield Point(INPUT, "", "both", before, after)
    old_names, new_names = ([(p.pipeline, p.name) for p in side] for side in (olds, news))
    steps: list[tuple[PassFile | None, PassFile | None]] = []
    for tag, i, j, k, m in SequenceMatcher(None, old_names, new_names, autojunk=False).get_opcodes():
        if tag == "equal":
            steps += zip(olds[i:j], news[k:m])
        else:
            steps += [*((p, None) for p in olds[i:j]), *((None, p) for p in news[k:m])]
    for first, second in steps:
        before, after = first.file if first else before, second.file if second else after
        ran = second or first
        if before and after and ran:
            yield Point(
                ran.name,
                ran.pipeline,
                "both" if first and second else "before" if first else "after",
                before,
                after,
            )
    if old.optimized and new.optimized:
        yield Point(FINAL, "", "both", old.optimized[0], new.optimized[0])


class _Follower:
    def __init__(self, old: ModuleFiles, new: ModuleFiles, notes: list[str]) -> None:
        self._sides, self._notes = (old, new), notes
        self._points = list(_timeline(old, new))
        self._entries: dict[tuple[int, File], Entry] = {}

    def run(self) -> ModulePasses:
        # Modules can differ and agree again, so the first difference cannot be found by bisection.
        start = next((n for n, point in enumerate(self._points) if self._differs(point)), None)
        name, last = self._sides[1].name, self._points[-1]
        if start is None:
            return ModulePasses(name, None, None, True if last.name == FINAL else None, ())
        final = self._diff(last)
        warnings = tuple(Blame(f, self._first_with(f, start)) for f in final.findings if f.is_new_warning)
        same = final.identical if last.name == FINAL else None
        return ModulePasses(name, self._points[start], self._diff(self._points[start]), same, warnings)

    def _entry(self, side: int, file: File) -> Entry:
        if (side, file) not in self._entries:
            files = self._sides[side]
            entry = Entry(file.label, partial(read_file, file), files.name, "optimized", files.backend, file)
            start = files.unoptimized
            self._entries[side, file] = replace(
                entry,
                unoptimized=replace(entry, read=partial(read_file, start), file=start) if start else None,
                options_file=files.options,
                memory_file=files.memory if file in files.optimized else None,
            )
        return self._entries[side, file]

    def _differs(self, point: Point) -> bool:
        old, new = self._entry(0, point.before), self._entry(1, point.after)
        if old.same_bytes(new):
            return False
        for entry in (old, new):
            if entry.module.partial:
                raise HloDiffError(
                    f"{entry.source}: {entry.module.damage[0]}, so this pass cannot be judged. Dump it again."
                )
        differs = old.module.hash != new.module.hash
        if not differs:  # a long pipeline must not keep all its modules in memory
            self._entries = {(0, point.before): old, (1, point.after): new}
        return differs

    def _diff(self, point: Point, rule: str | None = None) -> Diff:
        builds = (Build(file.label, (self._entry(side, file),)) for side, file in enumerate(point[3:]))
        return compare_builds(next(builds), next(builds), None, Settings([rule]) if rule else None)

    def _first_with(self, finding: Finding, start: int) -> Point | None:
        """Bisects, on the assumption that a warning stays once it has come."""

        def shows(n: int) -> bool:
            found = [f for f in self._diff(self._points[n], finding.rule).findings if f.state == "new"]
            return any(f.key == finding.key or f.severity == "warning" for f in found)

        try:
            if shows(start):
                return self._points[start]
            low, high = start, len(self._points) - 1
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (low, middle) if shows(middle) else (middle, high)
        except HloDiffError as error:
            self._notes.append(f"the pass that brings in {finding.rule} is unknown: {error}")
            return None
        return None if self._points[high].name == FINAL else self._points[high]
