"""`hlodiff bisect`"""

from __future__ import annotations

from typing import Any

import click

from hlodiff._cli import experiment
from hlodiff._cli.exit_codes import FOUND, NONE_FOUND


@click.command(
    "bisect", cls=experiment.TakesCommand, short_help="Which jax release brought the first warning?"
)
@click.argument("before", required=False)
@click.argument("after", required=False)
@experiment.good_option
@experiment.bad_option
@click.option("--time", "timed", is_flag=True, help="Judge by measured time on the CPU, not by the warning.")
@click.option("--nightlies", is_flag=True, help="Also try the pre-releases on your package index.")
@experiment.shared_options
def command(before: str | None, after: str | None, program: list[str], **options: Any) -> int:
    """Find the first release that shows the first warning of `hlodiff BEFORE AFTER`.

    The dumped input is compiled again by each release that is tried. With -- COMMAND, your program is
    recorded with each instead, and BEFORE and AFTER may be left out.

    Exit status: 0 found, 1 the release cannot be told, 2 error.
    """
    from hlodiff._experiments.bisect import Question, bisect
    from hlodiff._report.experiments import bisection_dict, bisection_report

    if after is None and (before or not program):
        raise click.UsageError("Name the two dumps BEFORE and AFTER, or a command after --.")
    question = Question(
        options["good"],
        options["bad"],
        experiment.choices(options),
        options["timed"],
        options["nightlies"],
        program,
    )
    with experiment.lab(options["timeout"]) as lab:
        result = bisect(lab, before, after, question)
    experiment.show(bisection_dict(result), bisection_report(result), lab, options["as_json"])
    return FOUND if result.first_bad else NONE_FOUND
