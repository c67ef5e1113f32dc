"""The files beside a module that tell how the compiler was set up."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from textwrap import dedent
from typing import Any

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File
from hlodiff._inputs.folders import Folder

RECORD_NAME, _RECORD_FORMAT = "hlodiff-record.json", 1
# These say what is dumped or logged, or where tools and caches live, not how the program is compiled.
_IRRELEVANT = re.compile(r"dump|logging|_(?:data|cache)_dir$|_cache_file$|_compilation_parallelism$")
_DEVICE = re.compile(r'^(?:device_description_str: "|platform_version: "(?:TFRT )?(?=TPU))([^"\\\n]+)', re.M)
_FIELD = re.compile(r"^([\w.\[\]]+)(?::|(?= ?\{))", re.M)
_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*"?)|(?:#|//).*')


@dataclass(frozen=True)
class Setup:
    """What a dump records of one compilation besides the program. Each release writes only some of it."""

    options: File | None = None  # those that are not at their default
    target: str = ""  # a GPU's architecture, from the file names
    device: File | None = None  # names the chip
    tpu_options: File | None = None  # all of them, defaults too
    tpu_release: str = ""
    config: File | None = None  # the module's configuration: partitioner, device counts, effort levels
    record: File | None = None  # left by `hlodiff record` and `hlodiff compile`
    request: Callable[[], Folder] | None = None  # opens the sub-folder with what JAX asked the compiler for

    @cached_property
    def build_options(self) -> Mapping[str, str]:
        """The fields of JAX's request. Empty if the dump does not hold it."""
        files = self.request().files if self.request else []
        file = next((file for file in files if file.name == "compile_options.textproto"), None)
        return nested_fields(read_options(file).get("executable_build_options", "")) if file else {}


NO_SETUP = Setup()


def read_options(file: File) -> Mapping[str, str]:
    """The top-level fields of a text protobuf. The values of a repeated field are joined."""
    return _fields(file.text())


@lru_cache(maxsize=32)
def nested_fields(value: str) -> Mapping[str, str]:
    """The fields of a value that is itself a message."""
    return _fields(dedent(value.removeprefix("{").removesuffix("}")))


@lru_cache(maxsize=32)  # the modules of a dump mostly have the same options
def _fields(text: str) -> Mapping[str, str]:
    if "#" in text or "//" in text:
        text = _COMMENT.sub(r"\1", text)
    _, *parts = _FIELD.split(text)
    values: dict[str, list[str]] = {}
    for key, value in zip(parts[::2], parts[1::2]):
        values.setdefault(key, []).append(value.strip())
    return {key: " ".join(repeats) for key, repeats in values.items() if not _IRRELEVANT.search(key)}


def read_device(file: File) -> str:
    """The chip's name in a GPU target configuration or a TPU topology. Empty if it has none."""
    found = _DEVICE.search(file.text())
    return found[1] if found else ""


def device_file(chip: str) -> File:
    """Names a chip as a dump would."""
    return File("<device>", f'device_description_str: "{chip}"\n'.encode())


def read_record(file: File) -> dict[str, Any]:
    try:
        content = json.loads(file.text())
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict) or content.get("format") != _RECORD_FORMAT:
        raise HloDiffError(f"{file.label}: is damaged, or from a newer hlodiff. Record again, or upgrade.")
    return content
