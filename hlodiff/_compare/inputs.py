"""Works out what the two inputs are: builds, suites of builds, or traces."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hlodiff._compare.builds import Settings
from hlodiff._compare.paired_builds import PairedBuilds
from hlodiff._compare.processes import compare_processes
from hlodiff._compare.result import Diff
from hlodiff._compare.suites import compare_suites
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, Stage, Wanted, wanted_names
from hlodiff._inputs.folder_trees import Suite, innermost, suite_in
from hlodiff._inputs.folders import Folder
from hlodiff._inputs.load import build_of, load_build, open_source
from hlodiff._limits import paused_gc
from hlodiff._timing.profile import is_trace, read_profile

if TYPE_CHECKING:
    from hlodiff._timing.profile import Profile


def compare_inputs(
    before: object,
    after: object,
    profiles: Sequence[str | os.PathLike[str]] | None = None,
    module: Wanted = None,
    stage: Stage | None = None,
    settings: Settings | None = None,
) -> Diff:
    with paused_gc():
        return _compare(before, after, profiles, module, stage, settings or Settings())


def _compare(
    before: object,
    after: object,
    profiles: Sequence[str | os.PathLike[str]] | None,
    module: Wanted,
    stage: Stage | None,
    settings: Settings,
) -> Diff:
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

            if module:
                raise HloDiffError("--module needs HLO, and these traces hold none. Leave it out.")
            return compare_by_name(*timed)
        opened: list[object] = list(embedded)
    else:
        opened = [_hlo_of(t) if t else open_source(source) for source, t in zip((before, after), traces)]
    before_input, after_input = opened
    if isinstance(before_input, Folder) and isinstance(after_input, Folder):
        suites = _suite(before_input), _suite(after_input)
        sizes = [len(suite.models) + len(suite.errors) for suite in suites]
        if min(sizes) > 0 and max(sizes) > 1:
            if timed:
                raise HloDiffError(
                    f"{before_input.label}: holds several models, but --profile times one. Name its folder."
                )
            return compare_suites((before_input.label, after_input.label), suites, module, stage, settings)
    return compare_processes(
        *_narrowed(build_of(before_input, stage), build_of(after_input, stage), module), timed, settings
    )


def load_any(source: object, stage: Stage | None = None) -> Build:
    """Like `load_build`, and for a trace the HLO that is embedded in it."""
    return load_with_trace(source, stage)[0]


def load_with_trace(source: object, stage: Stage | None) -> tuple[Build, Profile | None]:
    trace = _trace(source)
    return _hlo_of(trace) if trace else load_build(source, stage), trace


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


def _narrowed(before: Build, after: Build, wanted: Wanted) -> tuple[Build, Build]:
    """Only the wanted modules. One that a name or hash finds on one side only brings its partner."""
    before_names, after_names = wanted_names(wanted), wanted_names(wanted)
    for name in wanted_names(wanted):
        in_before, in_after = before.matching(name).entries, after.matching(name).entries
        if in_before and in_after:
            continue
        lacking = after if in_before else before
        if not (in_before or in_after) or any(gap.subject == name for gap in lacking.gaps):
            raise lacking.missing(name)
        pairs = PairedBuilds(before, after, {}, lambda _: None).pairs
        found = {entry.module.hash for entry in in_before or in_after}
        sides = pairs if in_before else [(b, a) for a, b in pairs]
        partners = [other.module.hash for own, other in sides if own and other and own.module.hash in found]
        if not partners:
            raise lacking.missing(name)
        (after_names if in_before else before_names).extend(partners)
    return before.matching(before_names), after.matching(after_names)


def _suite(folder: Folder) -> Suite:
    return suite_in(innermost(folder, stop_above_dump=True))
