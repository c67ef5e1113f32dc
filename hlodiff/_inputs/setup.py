"""The files beside a module that tell how the compiler was set up."""

from __future__ import annotations

import re
from dataclasses import dataclass

from hlodiff._inputs.files import File

# These say what is dumped or where tools live, not how the program is compiled.
_IRRELEVANT_OPTION = re.compile(r"dump|_dir$|_path$|logging")
_DEVICE = re.compile(r'^(?:device_description_str: "|platform_version: "(?:TFRT )?(?=TPU))([^"\\\n]+)', re.M)


@dataclass(frozen=True)
class Setup:
    """What a dump records of one compilation besides the program. Each release writes only some of it."""

    options: File | None = None  # those that are not at their default
    target: str = ""  # a GPU's architecture, from the file names
    device: File | None = None  # names the chip
    tpu_options: File | None = None  # all of them, defaults too
    tpu_release: str = ""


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
