"""How the input programs of two builds differ. Most do not, and this module alone settles that."""

from __future__ import annotations

from hlodiff._edits.model import Edits
from hlodiff._edits.release_marks import from_other_releases
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import BuildEntry
from hlodiff._ir.model import Module
from hlodiff._limits import paused_gc


def edits_between(before: BuildEntry, after: BuildEntry) -> Edits:
    """How the programs that the compiler was given differ. Never raises: a failure becomes a note."""
    before_input, after_input = (
        entry if entry.stage == "unoptimized" else entry.unoptimized for entry in (before, after)
    )
    if before_input is None or after_input is None:
        return Edits()
    try:
        if before_input.same_bytes(after_input):
            return Edits(known=True)
        if before_input.module.partial or after_input.module.partial:
            return Edits()
        with paused_gc():
            return edits_of_modules(before_input.module, after_input.module)
    except HloDiffError as error:
        return Edits(notes=(f"the origin of the change is unknown: {error}",))


def edits_of_modules(before: Module, after: Module) -> Edits:
    other_release = from_other_releases(before, after)
    if before.hash == after.hash:
        return Edits(known=True, other_release=other_release)
    from hlodiff._edits.graph_edits import edits_of_graphs

    return edits_of_graphs(before, after, other_release)
