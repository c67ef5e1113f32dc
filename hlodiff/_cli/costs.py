"""The options that `diff` and `check` share."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import click

from hlodiff._cli import output

if TYPE_CHECKING:
    from hlodiff._compare.builds import Settings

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


def settings(options: dict[str, Any], jobs: int = 1) -> Settings:
    from hlodiff._compare.builds import Settings
    from hlodiff._cost.devices import device_named

    device = None if options["device"] is None else device_named(options["device"])
    return Settings(output.chosen_rules(options["select"], options["ignore"]), jobs, output.progress, device)


def source_root(options: dict[str, Any]) -> str | None:
    if options["no_source"] and options["source_root"]:
        raise click.UsageError("--source and --no-source contradict each other. Choose one.")
    return None if options["no_source"] else os.path.abspath(options["source_root"] or ".")
