"""The options that several commands share, and what their values stand for."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from hlodiff._cli import output
from hlodiff._cli.files import PAGE_SUFFIXES

if TYPE_CHECKING:
    from hlodiff._compare.builds import Settings
    from hlodiff._explain.catalogue import RuleSet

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
by_option = click.option(
    "--by", type=click.Choice(["line", "scope"]), help="Show the cost of each source line or name scope."
)
device_option = click.option(
    "--device", metavar="NAME", help="The chip to assume, such as h100 or v5e, where the dump does not tell."
)
source_option = click.option(
    "--source",
    "source_root",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="Quote source lines from the Python files under this folder [the working folder].",
)
no_source_option = click.option("--no-source", is_flag=True, help="Quote no source lines.")


def chosen_rules(select: Iterable[str], ignore: Iterable[str]) -> RuleSet:
    from hlodiff._explain.catalogue import choose

    return choose(_split_at_commas(select), _split_at_commas(ignore))


def _split_at_commas(values: Iterable[str]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",") if name.strip()]


def chosen_settings(options: dict[str, Any], workers: int = 1) -> Settings:
    from hlodiff._compare.builds import Settings
    from hlodiff._cost.devices import device_named

    device = None if options["device"] is None else device_named(options["device"])
    return Settings(chosen_rules(options["select"], options["ignore"]), workers, output.progress, device)


def source_root(options: dict[str, Any]) -> str | None:
    if options["no_source"] and options["source_root"]:
        raise click.UsageError("--source and --no-source contradict each other. Choose one.")
    return None if options["no_source"] else os.path.abspath(options["source_root"] or ".")


def with_optional_files(arguments: list[str]) -> list[str]:
    """Binds `--html` to the next word only if that names a page, so that a dump is never taken for it."""
    defaults = {"--html": "hlodiff.html"}
    if arguments[:1] == ["show"]:  # elsewhere, --svg always takes a folder
        defaults["--svg"] = "-"
    suffixes = {"--html": PAGE_SUFFIXES, "--svg": (".svg",)}
    # What follows `--` belongs to the user's own command.
    end = arguments.index("--") if "--" in arguments else len(arguments)
    bound: list[str] = []
    for previous, word in zip(["", *arguments], arguments[:end]):
        if previous in defaults and word.lower().endswith(suffixes[previous]):
            bound[-1] = f"{previous}={word}"
        else:
            bound.append(f"{word}={defaults[word]}" if word in defaults else word)
    return bound + arguments[end:]
