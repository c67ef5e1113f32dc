"""The public functions."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from typing import Literal

from hlodiff._compare.accepted import read_accepted, with_accepted
from hlodiff._compare.builds import Settings
from hlodiff._compare.result import Diff
from hlodiff._compare.sources import compare_sources, load_any
from hlodiff._errors import HloDiffError
from hlodiff._explain.catalogue import choose
from hlodiff._explain.own import RuleFunction
from hlodiff._inputs.build import Build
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
    # The first readable module settles it, so a large dump is still parsed only on demand.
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
    module: str | None = None,
    stage: _Stage | None = None,
    select: Collection[str] = (),
    ignore: Collection[str] = (),
    accepted: _Path | None = None,
    rules: Iterable[RuleFunction] = (),
) -> Diff:
    """Compares two builds, each a path, a Module, a Build, or a JAX `Lowered` or `Compiled`.

    `profiles` are the traces of the two builds, and `rules` your own rule functions, each of which takes a
    `RuleContext`. The other arguments are those of the command line.
    """
    content = read_accepted(accepted) if accepted else None
    result = compare_sources(before, after, profiles, module, stage, Settings(choose(select, ignore, rules)))
    return with_accepted(result, content) if content else result


def assert_no_new_warnings(
    before: object,
    after: object,
    *,
    module: str | None = None,
    select: Collection[str] = (),
    ignore: Collection[str] = (),
    accepted: _Path | None = None,
    rules: Iterable[RuleFunction] = (),
) -> None:
    """For tests: raises AssertionError, with the report, if `after` has a warning that `before` has not.

    It also fails if nothing is proved: when a side is partial or partly unreadable, or only one is optimized.
    """
    __tracebackhide__ = True
    result = diff(before, after, module=module, select=select, ignore=ignore, accepted=accepted, rules=rules)
    warned = any(finding.is_new_warning for finding in result.findings)
    if warned or result.unproven:
        problem = "new warnings" if warned else result.unproven
        raise AssertionError("\n".join([f"hlodiff: {problem}", *result.notes, *result.errors, str(result)]))
