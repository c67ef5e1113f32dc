"""Writing output files: never over an input, and never in part."""

from __future__ import annotations

import os
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path

import click

from hlodiff._cli.output import show, tell
from hlodiff._errors import HloDiffError

PAGE_SUFFIXES = (".html", ".htm")


def check_page(path: str | None, inputs: Iterable[str], prints_more: bool) -> None:
    """Refuses a bad `--html` before any work is done. `prints_more` if standard output is taken."""
    if path == "-" and prints_more:
        raise click.UsageError("--html=- prints the page, and so nothing else. Name a file for it.")
    if path:
        check_target(path, inputs)


def check_target(path: str | Path, inputs: Iterable[str]) -> None:
    """Refuses to write over an input, or over a file of an input folder's dump."""
    target = Path(path)
    if not target.exists():
        return
    for given in map(_input_path, inputs):
        is_in_dump = given.is_dir() and _may_be_dumped(target) and given.resolve() in target.resolve().parents
        if is_in_dump or (given.exists() and target.samefile(given)):
            raise HloDiffError(
                f"{path}: this is an input, so it is not overwritten. Name another output file."
            )


def _input_path(argument: str) -> Path:
    """Without the module, for `PATH@MODULE`."""
    return Path(argument if os.path.exists(argument) else argument.rpartition("@")[0] or argument)


def _may_be_dumped(file: Path) -> bool:
    """False only for our own pages and drawings. XLA writes such files too, with `module_` in the name."""
    return file.suffix not in (*PAGE_SUFFIXES, ".svg", ".dot") or "module_" in file.name


def write_or_show(path: str, text: str, inputs: Iterable[str]) -> None:
    if path == "-":
        show(text)
    else:
        write_file(path, text, inputs)
        tell([f"wrote {path}"])


def write_file(path: str | Path, text: str, inputs: Iterable[str]) -> None:
    """Writes the whole file or nothing."""
    check_target(path, inputs)
    target, content, temporary = Path(path), text.encode("utf-8", "backslashreplace"), None
    try:
        if target.exists() and not target.is_file():  # /dev/stdout or a pipe cannot be replaced
            target.write_bytes(content)
            return
        target = target.resolve()
        handle, temporary = tempfile.mkstemp(dir=target.parent, prefix=".hlodiff-")
        with os.fdopen(handle, "wb") as stream:
            stream.write(content)
        os.chmod(temporary, _mode_for(target))
        os.replace(temporary, target)
    except OSError as error:
        raise HloDiffError(f"{path}: cannot be written: {error.strerror}. Name another place.") from None
    finally:
        if temporary and os.path.exists(temporary):
            os.unlink(temporary)


def _mode_for(target: Path) -> int:
    """The mode that the file has, or else the one that `open` would give it."""
    if target.exists():
        return stat.S_IMODE(target.stat().st_mode)
    mask = os.umask(0)
    os.umask(mask)
    return 0o666 & ~mask
