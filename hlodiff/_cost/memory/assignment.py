"""Reads the compiler's buffer assignment."""

from __future__ import annotations

import re
from typing import NamedTuple

from hlodiff._inputs.files import File

_ALLOCATION = re.compile(r"allocation \d+: (?:0x\w+, )?size (\d{1,19})(.*)")
_VALUE = re.compile(r" value: <\d+ ([^\s{>]+)[^>]*> \(size=(\d{1,19}),offset=(\d+)\): (.*)")


class Buffer(NamedTuple):
    instruction: str
    shape: str
    bytes: int
    place: tuple[int, str]  # allocation and offset, which several values may share


class Memory(NamedTuple):
    peak: int  # all allocations: arguments, outputs, constants and temporaries
    temp: int | None
    buffers: tuple[Buffer, ...]  # the values in outputs and temporaries that do not reuse an argument


def read_memory(file: File) -> Memory | None:
    """From a buffer assignment, or else from a memory usage report. None if the file has no sizes."""
    text = file.text()
    peak = temp = number = 0
    buffers, own = [], False
    for line in text.partition("\nUsed values:")[0].splitlines():
        if allocation := _ALLOCATION.match(line):
            number += 1
            size, traits = int(allocation[1]), allocation[2]
            # A colour is another memory space, such as a TPU's on-chip memory.
            elsewhere = "thread-local" in traits or re.search(r"color [1-9]", traits)
            own = not elsewhere and "parameter" not in traits
            if not elsewhere:
                peak += size
                temp += size if "preallocated-temp" in traits else 0
        elif own and (value := _VALUE.match(line)):
            buffers.append(Buffer(value[1], value[4].partition("{")[0], int(value[2]), (number, value[3])))
    if peak:
        return Memory(peak, temp, tuple(buffers))
    total = re.search(r"^Total bytes(?: used)?: (\d{1,19})", text, re.M)
    return Memory(int(total[1]), None, ()) if total else None
