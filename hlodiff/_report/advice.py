"""The command to run next, where one can help."""

from __future__ import annotations

import os
import shlex

from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._report.document import Code, Section, Text
from hlodiff._report.summary import modules_by_finding


def next_step(diff: Diff) -> Section:
    """Suggests `hlodiff cure` for the first new warning. The command is `Code`, so it is never wrapped."""
    warning = next((finding for finding in diff.findings if finding.is_new_warning), None)
    module = modules_by_finding(diff).get(id(warning))
    entry = module.after.entry if module and module.after else None
    if module is None or entry is None or not _a_flag_may_help(module):
        return Section([])
    if entry.unoptimized is None or not entry.side_files:  # `cure` compiles a dump's input module again
        return Section([])
    inputs = f"{_as_argument(diff.before, 'BEFORE')} {_as_argument(diff.after, 'AFTER')}"
    release = "" if entry.setup.record else " --jax RELEASE"
    bisect = "`hlodiff bisect` finds the release. " if module.origin == "compiler" else ""
    blocks = [
        Text(f"{bisect}To search for a flag that helps:", "advice", backticks=True),
        Code(f"hlodiff cure {inputs}{release}"),
    ]
    return Section(blocks, noun="", least=len(blocks))


def _a_flag_may_help(module: ModuleDiff) -> bool:
    """No flag undoes an edit of the program, and `cure` takes no suite."""
    return module.before is not None and not module.model and module.origin in ("compiler", "flags")


def _as_argument(source: str, placeholder: str) -> str:
    """A build's path, quoted for a shell. The placeholder if it cannot be read again, as with a pipe."""
    paths = source, source.rpartition("@")[0]  # the second for PATH@MODULE
    if not source.isprintable() or not any(os.path.isdir(path) or os.path.isfile(path) for path in paths):
        return placeholder
    return shlex.quote(f"./{source}" if source.startswith("-") else source)
