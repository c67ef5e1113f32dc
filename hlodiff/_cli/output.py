"""Printing and writing, shared by all commands."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hlodiff._errors import HloDiffError
from hlodiff._wording import one_line, printable

if TYPE_CHECKING:
    from hlodiff._report.screen import Screen

SAME, DIFFERENT, ERROR = 0, 1, 2
SCHEMA = 1
_PAGE_SUFFIXES = (".html", ".htm")

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
all_option = click.option("--all", "show_all", is_flag=True, help="Show everything, not just the first screen.")
module_option = click.option("--module", metavar="M", help="Only this module: a name, or a prefix of its hash.")
stage_option = click.option(
    "--stage", type=click.Choice(["optimized", "unoptimized"]), help="Which modules of a dump folder to read."
)
html_option = click.option(
    "--html", metavar="[FILE]", is_flag=False, flag_value="hlodiff.html", help="Write a page [hlodiff.html]."
)


def with_html_file(arguments: list[str]) -> list[str]:
    """Binds `--html` to the next word only if that names a page, so that a dump is never taken for it."""
    bound: list[str] = []
    for argument in arguments:
        if bound[-1:] == ["--html=hlodiff.html"] and argument.lower().endswith(_PAGE_SUFFIXES):
            bound[-1] = f"--html={argument}"
        else:
            bound.append("--html=hlodiff.html" if argument == "--html" else argument)
    return bound


def new_screen() -> Screen:
    from hlodiff._report.screen import Screen

    terminal = sys.stdout.isatty()
    colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    columns = shutil.get_terminal_size().columns if terminal or "COLUMNS" in os.environ else 110
    return Screen(min(max(columns, 20), 140), colour)


def show(text: object) -> None:
    """Prints to standard output. A reader that has left, like `head`, is no error."""
    progress("")
    try:
        encoding = sys.stdout.encoding or "utf-8"
        click.echo(str(text).encode(encoding, "backslashreplace").decode(encoding), color=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def show_json(report: dict[str, Any]) -> None:
    import json

    show(json.dumps({"schema": SCHEMA, **report}, allow_nan=False))


def tell(notes: Iterable[str], label: str = "note") -> None:
    """Prints to standard error."""
    progress("")
    for note in notes:
        click.echo(f"hlodiff: {label}: {printable(note)}", err=True)


def progress(text: str) -> None:
    """One status line, on a terminal only. Empty text clears it."""
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        click.echo(f"\r\x1b[K{one_line(text)[: shutil.get_terminal_size().columns - 1]}", err=True, nl=False)


def check_target(path: str | Path, inputs: Iterable[str]) -> None:
    """Refuses to write over an input, or over a file of an input folder's dump."""
    target = Path(path)
    if not target.exists():
        return
    for given in map(Path, inputs):
        dumped = target.suffix not in (*_PAGE_SUFFIXES, ".svg", ".dot") or "module_" in target.name
        inside = given.is_dir() and dumped and given.resolve() in target.resolve().parents
        if inside or (given.exists() and target.samefile(given)):
            raise HloDiffError(f"{path}: this is an input, so it is not overwritten. Name another output file.")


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
        mask = os.umask(0)
        os.umask(mask)
        os.chmod(temporary, 0o666 & ~mask)
        os.replace(temporary, target)
    except OSError as error:
        raise HloDiffError(f"{path}: cannot be written: {error.strerror}. Name another place.") from None
    finally:
        if temporary and os.path.exists(temporary):
            os.unlink(temporary)
