"""`hlodiff cure`"""

from __future__ import annotations

from typing import Any

import click

from hlodiff._cli import experiment
from hlodiff._cli.exit_codes import FOUND, NONE_FOUND


@click.command("cure", short_help="Which XLA flag makes the first warning go away?")
@click.argument("before")
@click.argument("after")
@experiment.jax_option
@click.option(
    "--good", metavar="V", help="BEFORE's release, whose defaults are then tried first [the dump's]."
)
@experiment.budget_option
@click.option("--all", "exhaustive", is_flag=True, help="Go on to the unlikely flags after a cure is found.")
@experiment.shared_options
def command(before: str, after: str, jax: str | None, good: str | None, budget: int, **options: Any) -> int:
    """Search for flags that remove the first warning of `hlodiff BEFORE AFTER`.

    A cure lowers the cost, makes neither time nor memory worse, and on CPU gives the same outputs.

    Exit status: 0 found, 1 none found, 2 error.
    """
    from hlodiff._experiments.cure import cure
    from hlodiff._report.experiments import cures_dict, cures_report

    with experiment.lab(options["timeout"]) as lab:
        result = cure(
            lab, before, after, jax, good, experiment.choices(options), budget, options["exhaustive"]
        )
    experiment.show(cures_dict(result), cures_report(result), lab, options["as_json"])
    return FOUND if result.cures else NONE_FOUND
