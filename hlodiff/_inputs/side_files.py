"""The files beside a module: compiler options and buffer assignment."""

from __future__ import annotations

import re
from typing import NamedTuple

from hlodiff._inputs.files import File

# These say what is dumped or where tools live, not how the program is compiled.
_IRRELEVANT_OPTION = re.compile(r"dump|_dir$|_path$|logging|^xla_enable_hlo_passes_dump")
_ALLOCATION = re.compile(r"allocation \d+: (?:0x\w+, )?size (\d{1,19})(.*)")
_VALUE = re.compile(r" value: <\d+ ([^\s{>]+)[^>]*> \(size=(\d{1,19}),offset=\d+\): (.*)")


class Buffer(NamedTuple):
    instruction: str
    shape: str
    bytes: int


class Memory(NamedTuple):
    peak: int  # all allocations: arguments, outputs, constants and temporaries
    temp: int | None
    buffers: tuple[Buffer, ...]  # the values in outputs and temporaries that do not reuse an argument


def read_options(file: File) -> dict[str, str]:
    """The options of a `.debug_options` file, which lists those that are not at their default."""
    options: dict[str, str] = {}
    key = ""
    for line in file.text().splitlines():
        field = re.match(r"(\w+)(?::|(?= \{))(.*)", line)
        key = field[1] if field else key
        value = (field[2] if field else line).strip()
        if key and value and not _IRRELEVANT_OPTION.search(key):
            options[key] = f"{options.get(key, '')} {value}".strip()
    return options


def read_memory(file: File) -> Memory | None:
    """From a buffer assignment, or else from a memory usage report. None if the file has no sizes."""
    text = file.text()
    peak = temp = 0
    buffers, own = [], False
    for line in text.partition("\nUsed values:")[0].splitlines():
        if allocation := _ALLOCATION.match(line):
            size, traits = int(allocation[1]), allocation[2]
            # A colour is another memory space, such as a TPU's on-chip memory.
            counts = "thread-local" not in traits and not re.search(r"color [1-9]", traits)
            own = counts and "parameter" not in traits
            peak += size * counts
            temp += size * (counts and "preallocated-temp" in traits)
        elif own and (value := _VALUE.match(line)):
            buffers.append(Buffer(value[1], value[3].partition("{")[0], int(value[2])))
    if peak:
        return Memory(peak, temp, tuple(buffers))
    total = re.search(r"^Total bytes(?: used)?: (\d{1,19})", text, re.M)
    return Memory(int(total[1]), None, ()) if total else None
