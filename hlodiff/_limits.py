"""Limits on hostile or broken input, each adjustable through an environment variable, and `paused_gc`."""

from __future__ import annotations

import gc
import os
import sys
from typing import NamedTuple

from hlodiff._errors import HloDiffError

_MOST_DIGITS = 18  # so that a limit fits into 64 bits
_MANY_OBJECTS = 10_000  # fewer are scanned in about a millisecond
_UNSCANNED_SHARE = 0.25  # of all objects. At this share CPython, too, runs a full collection.


class Limit(NamedTuple):
    variable: str
    default: int

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, "").strip()
        if not text:
            return self.default
        if not text.isdecimal() or len(text) > _MOST_DIGITS or int(text) == 0:
            raise HloDiffError(f"{self.variable}={text} is not a positive whole number. Correct or unset it.")
        return int(text)

    @property
    def advice(self) -> str:
        return f"If that is intended, raise {self.variable} (now {self.value})."


DEPTH = Limit("HLODIFF_MAX_DEPTH", 200)  # of nested calls and tuples; Python can recurse this far
UNPACKED_BYTES = Limit("HLODIFF_MAX_BYTES", 2 << 30)  # of one file or archive
UNPACKED_RATIO = Limit("HLODIFF_MAX_RATIO", 500)  # unpacked over packed size, against decompression bombs
LAYOUT_SECONDS = Limit("HLODIFF_LAYOUT_SECONDS", 20)  # for Graphviz, which is slow on a dense graph


class paused_gc:
    """Holds off the cycle collector, which would rescan millions of new, live objects for nothing.

    When the outermost pause ends, what was built goes straight to the oldest generation, unscanned. The
    collector does not count objects that get there this way, and so would never come for them. They are
    counted here, and a later pause starts with a full collection once there are many.

    `acyclic` says that the block builds no reference cycles, so that it neither owes nor runs a collection.
    """

    _unscanned = 0

    def __init__(self, acyclic: bool = False) -> None:
        self._acyclic = acyclic

    def __enter__(self) -> None:
        self._outermost = gc.isenabled()
        if not self._outermost:
            return
        owes = paused_gc._unscanned and not self._acyclic
        if owes and paused_gc._unscanned > _UNSCANNED_SHARE * sys.getallocatedblocks():
            gc.collect()
            paused_gc._unscanned = 0
        gc.disable()

    def __exit__(self, *_: object) -> None:
        if not self._outermost:
            return
        built = gc.get_count()[0]
        if built > _MANY_OBJECTS and not gc.get_freeze_count():  # what the caller froze must stay frozen
            gc.freeze()
            gc.unfreeze()
            paused_gc._unscanned += 0 if self._acyclic else built
        gc.enable()
