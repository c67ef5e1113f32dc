"""Printing to standard output and standard error."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from hlodiff._cli.exit_codes import DIFFERENT, ERROR, SAME
from hlodiff._version import SCHEMA
from hlodiff._wording import one_line, printable

if TYPE_CHECKING:
    from hlodiff._compare.result import Diff
    from hlodiff._report.document import Document

_NARROWEST, _WIDEST = 20, 140  # columns: less holds no table, and longer lines are hard to read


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


def report_errors(errors: Sequence[str]) -> int:
    """Prints them, and gives the exit status: any error fails the command, even if the rest was handled."""
    tell(errors, "error")
    return ERROR if errors else SAME


def warning_status(result: Diff) -> int:
    """The exit status: 1 for a new warning. Without one, 0 only if the rules have seen everything."""
    if any(finding.is_new_warning for finding in result.findings):
        return DIFFERENT
    return report_errors([result.unproven] if result.unproven else [])


def show_hlo(text: str) -> None:
    """A dump's strings can hold anything, so what could steer a terminal is escaped."""
    show(printable(text.rstrip("\n").replace("\t", " ")))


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
