"""The public functions."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Literal

from hlodiff._compare.accepted import read_accepted, with_accepted
from hlodiff._compare.builds import Settings
from hlodiff._compare.inputs import compare_inputs, load_any
from hlodiff._compare.result import Diff
from hlodiff._cost.devices import device_named
from hlodiff._errors import HloDiffError
from hlodiff._explain.catalogue import choose
from hlodiff._explain.user_rules import RuleFunction
from hlodiff._inputs.baseline import require_baseline, write_baseline
from hlodiff._inputs.build import Build, Wanted
from hlodiff._inputs.load import parse_text
from hlodiff._ir.model import Module

_Path = str | os.PathLike[str]
_Stage = Literal["optimized", "unoptimized"]


def parse(text: str) -> Module:
    """Parses the text of one HLO module. A cut-off text gives a module whose `partial` is true."""
    if not isinstance(text, str):
        raise HloDiffError(f"parse takes HLO text, not a {type(text).__name__}. For files, use hlodiff.load.")
    return parse_text(text)


def load(source: object, *, stage: _Stage | None = None) -> Build:
    """Reads a file, dump folder, archive or trace, or a JAX `Lowered` or `Compiled`.

    Modules that cannot be read are listed in the build's `errors`; if none can, that is raised.
    """
    build = load_any(source, stage)
    # One readable module is enough, so the rest of a large dump is still parsed only on demand.
    for entry in build.entries:
        try:
            entry.module  # noqa: B018
        except HloDiffError:
            continue
        return build
    raise HloDiffError(build.errors[0])


def diff(
    before: object,
    after: object,
    profiles: tuple[_Path, _Path] | None = None,
    *,
    module: Wanted = None,
    stage: _Stage | None = None,
    select: Collection[str] = (),
    ignore: Collection[str] = (),
    accepted: _Path | None = None,
    rules: Iterable[RuleFunction] = (),
    device: str | None = None,
    source: _Path | None = ".",
) -> Diff:
    """Compares two builds, each a path, a Module, a Build, or a JAX `Lowered` or `Compiled`.

    `profiles` are the traces of the two builds, and `rules` your own rule functions, each of which takes a
    `RuleContext`. `source=None` is `--no-source`. The other arguments are those of the command line.
    """
    accepted_content = read_accepted(accepted) if accepted else None
    settings = Settings(
        choose(select, ignore, rules), device=None if device is None else device_named(device)
    )
    result = compare_inputs(before, after, profiles, module, stage, settings)
    result = replace(result, source_root=None if source is None else os.path.abspath(source))
    return with_accepted(result, accepted_content) if accepted_content else result


def recompile(
    source: object,
    folder: _Path,
    *,
    jax: str | None = None,
    device: str | None = None,
    flags: Iterable[str] = (),
    module: str | None = None,
) -> Build:
    """`hlodiff compile`: compiles a dump, StableHLO or a JAX `Lowered` into a new folder, and reads that."""
    from hlodiff._experiments.recompile import recompiled

    return recompiled(source, folder, jax, device, flags, module)


def assert_no_new_warnings(
    before: object,
    after: object,
    *,
    module: Wanted = None,
    select: Collection[str] = (),
    ignore: Collection[str] = (),
    accepted: _Path | None = None,
    rules: Iterable[RuleFunction] = (),
    device: str | None = None,
    update: bool = False,
) -> None:
    """For tests: raises AssertionError, with the report, if `after` has a warning that `before` has not.

    It also fails if nothing is proved: when a part was not compared, or only one side is optimized.
    With `update`, `after` is first stored in the folder `before`, as the new baseline.
    """
    __tracebackhide__ = True
    if update:
        write_baseline(before, after)
    else:
        require_baseline(before, after)
    result = diff(
        before,
        after,
        module=module,
        select=select,
        ignore=ignore,
        accepted=accepted,
        rules=rules,
        device=device,
    )
    warned = any(finding.is_new_warning for finding in result.findings)
    if warned or result.unproven:
        problem = "new warnings" if warned else result.unproven
        raise AssertionError("\n".join([f"hlodiff: {problem}", *result.notes, *result.errors, str(result)]))
