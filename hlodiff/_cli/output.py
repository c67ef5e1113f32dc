"""Printing and writing, shared by all commands."""

from __future__ import annotations

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hlodiff._errors import HloDiffError
from hlodiff._version import SCHEMA
from hlodiff._wording import one_line, printable

if TYPE_CHECKING:
    from hlodiff._compare.result import Diff
    from hlodiff._explain.catalogue import RuleSet
    from hlodiff._report.document import Document

SAME, DIFFERENT, ERROR = 0, 1, 2
_PAGE_SUFFIXES = (".html", ".htm")
_NARROWEST, _WIDEST = 20, 140  # columns: less holds no table, and longer lines are hard to read

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
all_option = click.option(
    "--all", "show_all", is_flag=True, help="Show everything, not just the first screen."
)
# Gives None, one name, or a tuple of several.
module_option = click.option(
    "--module",
    metavar="M",
    multiple=True,
    callback=lambda _context, _option, names: names[0] if len(names) == 1 else names or None,
    help="Only this module: a name, or a prefix of its hash. May be repeated.",
)
stage_option = click.option(
    "--stage", type=click.Choice(["optimized", "unoptimized"]), help="Which modules of a dump folder to read."
)
select_option = click.option("--select", multiple=True, metavar="RULES", help="Run only these rules.")
ignore_option = click.option("--ignore", multiple=True, metavar="RULES", help="Do not run these rules.")
html_option = click.option(
    "--html", metavar="[FILE]", is_flag=False, flag_value="hlodiff.html", help="Write a page [hlodiff.html]."
)


def chosen_rules(select: Iterable[str], ignore: Iterable[str]) -> RuleSet:
    from hlodiff._explain.catalogue import choose

    return choose(_split_at_commas(select), _split_at_commas(ignore))


def _split_at_commas(values: Iterable[str]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",") if name.strip()]


def with_optional_files(arguments: list[str]) -> list[str]:
    """Binds `--html` to the next word only if that names a page, so that a dump is never taken for it."""
    optional: dict[str, tuple[str, tuple[str, ...]]] = {"--html": ("hlodiff.html", _PAGE_SUFFIXES)}
    if arguments[:1] == ["show"]:
        optional["--svg"] = ("-", (".svg",))
    # What follows `--` belongs to the user's own command.
    end = arguments.index("--") if "--" in arguments else len(arguments)
    bound: list[str] = []
    for previous, word in zip(["", *arguments], arguments[:end]):
        if previous in optional and word.lower().endswith(optional[previous][1]):
            bound[-1] = f"{previous}={word}"
        else:
            bound.append(f"{word}={optional[word][0]}" if word in optional else word)
    return bound + arguments[end:]


def show_report(document: Document, show_all: bool = False, rest: str = "--all") -> None:
    """`rest` is the option that shows what a first screen leaves out."""
    from hlodiff._report.writers.terminal import PIPED_WIDTH, terminal_text

    terminal = sys.stdout.isatty()
    colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    columns = shutil.get_terminal_size().columns if terminal or "COLUMNS" in os.environ else PIPED_WIDTH
    show(terminal_text(document, show_all, min(max(columns, _NARROWEST), _WIDEST), colour, rest))


def show(text: object) -> None:
    """Prints to standard output."""
    progress("")
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(str(text).encode(encoding, "backslashreplace").decode(encoding), color=True)


def finish(errors: Sequence[str]) -> int:
    """Reports what could not be read. That is an error, even if the rest was handled."""
    tell(errors, "error")
    return ERROR if errors else SAME


def gate(result: Diff) -> int:
    """1 for a new warning. Without one, 0 only if the rules have seen everything."""
    if any(finding.is_new_warning for finding in result.findings):
        return DIFFERENT
    return finish([result.unproven] if result.unproven else [])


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


def check_page(path: str | None, inputs: Iterable[str], prints_more: bool) -> None:
    """Before any work is done."""
    if path == "-" and prints_more:
        raise click.UsageError("--html=- prints the page, and so nothing else. Name a file for it.")
    if path:
        check_target(path, inputs)


def check_target(path: str | Path, inputs: Iterable[str]) -> None:
    """Refuses to write over an input, or over a file of an input folder's dump."""
    target = Path(path)
    if not target.exists():
        return
    for given in (Path(name if os.path.exists(name) else name.rpartition("@")[0] or name) for name in inputs):
        dumped = target.suffix not in (*_PAGE_SUFFIXES, ".svg", ".dot") or "module_" in target.name
        inside = given.is_dir() and dumped and given.resolve() in target.resolve().parents
        if inside or (given.exists() and target.samefile(given)):
            raise HloDiffError(
                f"{path}: this is an input, so it is not overwritten. Name another output file."
            )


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
