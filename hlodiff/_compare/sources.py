"""Works out what kind of things are to be compared: builds, suites of builds, or traces."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from hlodiff._compare.builds import Settings, assemble, compare_builds
from hlodiff._compare.modules import compare_modules
from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, Stage
from hlodiff._inputs.folders import Folder
from hlodiff._inputs.load import Suite, build_of, from_folder, innermost, load_build, open_source, suite_in
from hlodiff._timing.profile import is_trace, read_profile
from hlodiff._wording import listed

if TYPE_CHECKING:
    from hlodiff._timing.profile import Profile


def compare_sources(
    before: object,
    after: object,
    profiles: Sequence[str | os.PathLike[str]] | None = None,
    module: str | None = None,
    stage: Stage | None = None,
    settings: Settings | None = None,
) -> Diff:
    settings = settings or Settings()
    if before == after == "-":
        raise HloDiffError("standard input can be read only once. Use process substitution: <(command).")
    if profiles is not None and (isinstance(profiles, (str, os.PathLike)) or len(profiles) != 2):
        raise HloDiffError("profiles must be two paths: the trace before and the trace after.")
    traces = [_trace(source) for source in (before, after)]
    timed = (read_profile(profiles[0]), read_profile(profiles[1])) if profiles else None
    if traces[0] and traces[1]:
        timed = timed or (traces[0], traces[1])
        embedded = [_embedded(trace) for trace in traces if trace]
        if embedded[0] is None or embedded[1] is None:
            from hlodiff._compare.by_name import compare_by_name

            if module is not None:
                raise HloDiffError("--module needs HLO, and these traces hold none. Leave it out.")
            return compare_by_name(*timed)
        opened: list[object] = list(embedded)
    else:
        opened = [_hlo_of(t) if t else open_source(source) for source, t in zip((before, after), traces)]
    old, new = opened
    if isinstance(old, Folder) and isinstance(new, Folder):
        suites = _suite(old), _suite(new)
        sizes = [len(suite.models) for suite in suites]
        if min(sizes) > 0 and max(sizes) > 1:
            if timed:
                raise HloDiffError(
                    f"{old.label}: holds several models, but --profile times one. Name its folder."
                )
            return _compare_suites((old.label, new.label), suites, module, stage, settings)
    builds = build_of(old, stage), build_of(new, stage)
    return compare_builds(*_narrowed(builds, module), timed, settings)


def load_any(source: object, stage: Stage | None = None) -> Build:
    """Like `load_build`, and for a trace the HLO that is embedded in it."""
    trace = _trace(source)
    return _hlo_of(trace) if trace else load_build(source, stage)


def _trace(source: object) -> Profile | None:
    return read_profile(source) if isinstance(source, (str, os.PathLike)) and is_trace(source) else None


def _embedded(trace: Profile) -> Build | None:
    from hlodiff._timing.embedded import embedded_build

    return embedded_build(trace)


def _hlo_of(trace: Profile) -> Build:
    build = _embedded(trace)
    if build is None:
        raise HloDiffError(
            f"{trace.source}: this trace holds no HLO. Pass HLO dumps, and the traces after --profile."
        )
    return build


def _narrowed(builds: tuple[Build, Build], module: str | None) -> tuple[Build, Build]:
    if module is None:
        return builds
    old, new = (build.matching(module) for build in builds)
    if old.entries and not new.entries:
        new = _partner(old, builds[1], module)
    elif new.entries and not old.entries:
        old = _partner(new, builds[0], module)
    elif not old.entries:
        raise builds[0].missing(module)
    return old, new


def _partner(found: Build, other: Build, module: str) -> Build:
    """A hash names a module of one side only. On the other, its name tells, unless there is no choice."""
    partner = other if len(other.entries) == 1 else other.matching(found.entries[0].module.name)
    if not partner.entries:
        raise other.missing(module)
    return partner


def _suite(folder: Folder) -> Suite:
    return suite_in(innermost(folder, stop_above_dump=True))


def _compare_suites(
    labels: tuple[str, str],
    found: tuple[Suite, Suite],
    module: str | None,
    stage: Stage | None,
    settings: Settings,
) -> Diff:
    modules: list[ModuleDiff] = []
    notes = [
        f"{label}: no dump, so not read: {listed(suite.skipped)}."
        for label, suite in zip(labels, found)
        if suite.skipped
    ]
    errors: list[str] = []
    suites = [suite.models for suite in found]
    identical = suites[0].keys() == suites[1].keys()
    for model in sorted(suites[0].keys() | suites[1].keys()):
        try:
            builds = [from_folder(suite[model], stage) for suite in suites if model in suite]
            builds = [build.matching(module) for build in builds] if module else builds
            if len(builds) == 2 and all(build.entries for build in builds):
                part = compare_builds(builds[0], builds[1], None, settings)
            else:
                sides = [s for s, suite in enumerate(suites) if model in suite]
                part = _one_sided(dict(zip(sides, builds)), settings)
        except HloDiffError as error:
            errors.append(str(error))
            continue
        identical &= part.identical
        modules += [replace(m, model=model) for m in part.modules]
        notes += part.notes
        errors += part.errors
    if not modules:
        raise HloDiffError(errors[0] if errors else f"{labels[1]}: no model has a module called {module}.")
    return assemble(*labels, identical and not errors, modules, notes, errors)


def _one_sided(builds: dict[int, Build], settings: Settings) -> Diff:
    """Modules without a counterpart: side 0 was removed, side 1 added."""
    modules, notes, errors = [], [], []
    for side, build in builds.items():
        notes += list(build.notes)
        errors += list(build.errors)
        for entry in build.parsed[0]:
            module, more = compare_modules(None if side else entry, entry if side else None, settings.rules)
            modules.append(module)
            notes += more
    return assemble("", "", not modules, modules, notes, errors)


def check_build(build: Build, settings: Settings) -> Diff:
    """What looks costly in one build. With nothing before it, every finding is new."""
    if not build.parsed[0]:
        raise HloDiffError(build.errors[0])
    return replace(_one_sided({1: build}, settings), after=build.source)
