"""Limits on hostile or broken input, each adjustable through an environment variable."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hlodiff._errors import HloDiffError


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, "").strip()
        if not text:
            return self.default
        if not text.isdecimal() or len(text) > 18 or int(text) == 0:
            raise HloDiffError(f"{self.variable}={text} is not a positive whole number. Correct or unset it.")
        return int(text)

    @property
    def advice(self) -> str:
        return f"If that is intended, raise {self.variable} (now {self.value})."


_MANY_OBJECTS = 10_000

DEPTH = Limit("HLODIFF_MAX_DEPTH", 200)
UNPACKED_BYTES = Limit("HLODIFF_MAX_BYTES", 2 << 30)
UNPACKED_RATIO = Limit("HLODIFF_MAX_RATIO", 500)
LAYOUT_SECONDS = Limit("HLODIFF_LAYOUT_SECONDS", 20)


@contextmanager
def paused_gc(acyclic: bool = False) -> Iterator[None]:
    """Holds off the cycle collector, which would rescan millions of new, live objects for nothing.

    With `acyclic`, what was built goes straight to the oldest generation, which spares three more scans.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if acyclic and gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
