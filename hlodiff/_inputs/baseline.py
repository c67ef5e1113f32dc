"""Stores a JAX `Compiled` for later comparison, as the dump folder that XLA would have written."""

from __future__ import annotations

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from hlodiff._errors import HloDiffError
from hlodiff._inputs import jaxlib_adapter
from hlodiff._inputs.jaxlib_memory import ASSIGNMENT_SUFFIX, REPORT_SUFFIX, memory_file_of

_OPTIMIZED, _UNOPTIMIZED = "module_0000.after_optimizations", "module_0000.before_optimizations"
_OWN_FILES = frozenset(
    {f"{_UNOPTIMIZED}.txt", *(_OPTIMIZED + suffix for suffix in (".txt", ASSIGNMENT_SUFFIX, REPORT_SUFFIX))}
)


def write_baseline(folder: object, program: object) -> None:
    """Creates the folder, or replaces an earlier baseline in it. Anything else is left alone."""
    if not isinstance(folder, str | os.PathLike) or not jaxlib_adapter.is_jax_object(program):
        raise HloDiffError(
            "update=True needs the path of a folder as `before`, and a JAX Compiled or Lowered as `after`."
        )
    path, contents = Path(folder), _contents(program)
    try:
        if path.is_file():
            raise HloDiffError(
                f"{path}: is a file, but a baseline that holds memory is a folder. Name a new one."
            )
        present = {file.name for file in path.iterdir() if file.name[0] != "."} if path.exists() else set()
        if foreign := sorted(present - _OWN_FILES):
            raise HloDiffError(
                f"{path}: holds {foreign[0]}, so it is no baseline. Name a new or empty folder."
            )
        path.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path, prefix=".") as scratch:  # a full disk must not spoil the old one
            for name, content in contents.items():
                Path(scratch, name).write_bytes(content)
            for name in contents:
                os.replace(Path(scratch, name), path / name)
        for name in present - contents.keys():
            (path / name).unlink()
    except OSError as error:
        raise HloDiffError(f"{path}: cannot write the baseline ({error.strerror}). Check the path.") from None


def require_baseline(folder: object, program: object) -> None:
    """The first run of a new test finds none, and should learn how to make one."""
    if not isinstance(folder, str | os.PathLike) or not jaxlib_adapter.is_jax_object(program):
        return
    path = os.fspath(folder)
    without_module = path.rpartition("@")[0]
    if "\n" not in path and not os.path.exists(path) and not os.path.exists(without_module):
        raise HloDiffError(
            f"{path}: there is no such baseline. Check the path, or store one with update=True."
        )


def _contents(program: object) -> dict[str, bytes]:
    text = jaxlib_adapter.text_of(program).encode()
    if jaxlib_adapter.is_lowered(program):
        return {f"{_UNOPTIMIZED}.txt": text}
    contents = {f"{_OPTIMIZED}.txt": text}
    if memory := memory_file_of(program):
        contents[_OPTIMIZED + memory.name[memory.name.index("-") :]] = memory.read()
    return contents
