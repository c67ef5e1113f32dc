"""The command to run next, where one can help."""

from __future__ import annotations

from hlodiff._compare.result import Diff
from hlodiff._report.document import Section, Text
from hlodiff._report.summary import owners


def next_step(diff: Diff) -> Section:
    """Experiments compile the dumped input again, so they need it, and cannot undo an edit of the program."""
    warning = next((finding for finding in diff.findings if finding.is_new_warning), None)
    module = owners(diff).get(id(warning))
    entry = module.after.entry if module and module.before and module.after else None
    if module is None or module.model or module.origin not in ("compiler", "flags"):
        return Section([])
    if entry is None or entry.unoptimized is None or not entry.side_files:
        return Section([])
    release = "" if entry.setup.record else " --jax RELEASE"
    cure = f"`hlodiff cure BEFORE AFTER{release}` searches for a flag that helps"
    bisect = "; `hlodiff bisect` finds the release" if module.origin == "compiler" else ""
    return Section([Text(f"{cure}{bisect}.", "advice", backticks=True)], noun="")
