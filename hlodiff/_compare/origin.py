"""Whether a change comes from the program, from a setting or from the compiler."""

from __future__ import annotations

from hlodiff._compare.result import Origin
from hlodiff._edits.model import Edits


def origin_of(edits: Edits, options: tuple[str, ...]) -> Origin:
    """`program` also where only the front end changed the input; `edits.drift` tells the two apart."""
    if not edits.known:
        return "unknown"
    if not edits.same:
        return "program"
    return "flags" if options else "compiler"
