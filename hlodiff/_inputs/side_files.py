"""The files beside a module: how the compiler was set up, and its buffer assignment."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from hlodiff._inputs.files import File

# These say what is dumped or where tools live, not how the program is compiled.
_IRRELEVANT_OPTION = re.compile(r"dump|_dir$|_path$|logging")
_DEVICE = re.compile(r'^(?:device_description_str: "|platform_version: "(?:TFRT )?(?=TPU))([^"\\\n]+)', re.M)
_ALLOCATION = re.compile(r"allocation \d+: (?:0x\w+, )?size (\d{1,19})(.*)")
_VALUE = re.compile(r" value: <\d+ ([^\s{>]+)[^>]*> \(size=(\d{1,19}),offset=(\d+)\): (.*)")


@dataclass(frozen=True)
class Setup:
    """What a dump records of one compilation besides the program. Each release writes only some of it."""

    options: File | None = None  # those that are not at their default
    target: str = ""  # a GPU's architecture, from the file names
    device: File | None = None  # names the chip
    tpu_options: File | None = None  # all of them, defaults too
    tpu_release: str = ""


class Buffer(NamedTuple):
    instruction: str
    shape: str
    bytes: int
    place: tuple[int, str]  # allocation and offset, which several values may share


class Memory(NamedTuple):
    peak: int  # all allocations: arguments, outputs, constants and temporaries
    temp: int | None
    buffers: tuple[Buffer, ...]  # the values in outputs and temporaries that do not reuse an argument


def read_options(file: File) -> dict[str, str]:
    """The top-level fields of a text protobuf. Repeated and nested ones are joined into one value."""
    options: dict[str, str] = {}
    key = ""
    for line in file.text().splitlines():
        field = re.match(r"(\w+)(?::|(?= \{))(.*)", line)
        key = field[1] if field else key
        value = (field[2] if field else line).strip()
        if key and value and not _IRRELEVANT_OPTION.search(key):
            options[key] = f"{options.get(key, '')} {value}".strip()
    return options


def read_device(file: File) -> str:
    """The chip's name in a GPU target configuration or a TPU topology. Empty if it has none."""
    found = _DEVICE.search(file.text())
    return found[1] if found else ""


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
