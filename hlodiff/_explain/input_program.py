"""The program as the compiler got it."""

from __future__ import annotations

from contextlib import suppress

from hlodiff._errors import HloDiffError
from hlodiff._ir.model import Module
from hlodiff._ledger.pricing import PricedProgram


def input_of(side: PricedProgram) -> Module | None:
    """It has what optimization removes: the names of mesh axes, whole shapes, barriers and donations."""
    with suppress(HloDiffError):  # the comparison of the inputs reports it
        return side.entry.unoptimized.module if side.entry and side.entry.unoptimized else None
    return None
