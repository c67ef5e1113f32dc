"""Finds the command that a command line names, and turns its errors into messages."""

from __future__ import annotations

import errno
import os
from collections.abc import Sequence
from importlib import import_module

import click

from hlodiff._cli import output
from hlodiff._cli.exit_codes import ERROR
from hlodiff._cli.options import with_optional_files
from hlodiff._errors import HloDiffError
from hlodiff._version import __version__

# Each lives in the file of its name, as `command`, and imports its work only when it runs.
_COMMANDS = (
    *("diff", "record", "ls", "show", "check", "top", "steps", "metrics", "passes", "history", "extract"),
    *("compile", "bisect", "cure", "reduce", "envs"),
)
_LEAST_SIMILARITY = 0.75  # difflib's ratio; one wrong letter in four still counts as a typo
_NO_MEMORY = "not enough memory. Allow the process more, or give it less at once: --module NAME, --jobs 1."


class _LazyGroup(click.Group):
    """Imports a command only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"hlodiff._cli.{cmd_name}").command if cmd_name in _COMMANDS else None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="hlodiff")
def commands() -> None:
    """Compare XLA HLO dumps from two builds: what changed, what it costs, and where in your code.

    \b
      hlodiff record DIR -- COMMAND  run a program, and dump what it compiles
      hlodiff BEFORE AFTER           files, --xla_dump_to folders or archives
      hlodiff BEFORE AFTER --html    also write a page with drawings
      hlodiff diff --help            all options of a comparison

    Exit status: 0 same, 1 different, 2 error.
    """


def dispatch(arguments: Sequence[str]) -> int:
    """Runs one command line and returns its exit status."""
    words = with_optional_files(list(arguments))
    if words and words[0] not in (*_COMMANDS, "-h", "--help", "--version"):
        if meant := _misspelled_command(words[0]):
            output.tell([f"{words[0]} is neither a command nor a file. Did you mean {meant}?"], "error")
            return ERROR
        words.insert(0, "diff")
    try:
        return int(commands.main(words, "hlodiff", standalone_mode=False) or 0) if words else _usage()
    except click.ClickException as error:
        error.show()
    except HloDiffError as error:
        output.tell([str(error)], "error")
    except click.Abort:
        raise KeyboardInterrupt from None
    except Exception as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            error.__traceback__ = None  # its frames hold the memory
            output.tell([_NO_MEMORY], "error")
            return ERROR
        # Python would exit with 1 here, which a script would read as "different".
        if os.environ.get("HLODIFF_DEBUG"):
            raise
        fault = f"{type(error).__name__}: {error}"
        output.tell([f"internal fault ({fault}). Please report it; HLODIFF_DEBUG=1 shows where."], "error")
    return ERROR


def _misspelled_command(word: str) -> str | None:
    if not word.isalpha() or os.path.exists(word):
        return None
    from difflib import get_close_matches

    return next(iter(get_close_matches(word, _COMMANDS, 1, cutoff=_LEAST_SIMILARITY)), None)


def _usage() -> int:
    click.echo(commands.get_help(click.Context(commands, info_name="hlodiff")), err=True)
    return ERROR
