"""Whose change is it: the program's, a setting's or the compiler's?"""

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
