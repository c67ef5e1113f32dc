"""`hlodiff reduce`"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from hlodiff._cli import experiment
from hlodiff._cli.exit_codes import FOUND, NONE_FOUND
from hlodiff._cli.files import check_target, write_file
from hlodiff._errors import HloDiffError


@click.command("reduce", short_help="The smallest program that shows the first warning.")
@click.argument("before")
@click.argument("after")
@click.option(
    "-o",
    "--output",
    "target",
    metavar="FILE",
    required=True,
    help="For the module; the report goes to FILE.md.",
)
@experiment.good_option
@experiment.bad_option
@click.option("--good-flag", multiple=True, metavar="F", help="An XLA flag of the good side only.")
@click.option("--bad-flag", multiple=True, metavar="F", help="An XLA flag of the bad side only.")
@experiment.budget_option
@experiment.shared_options
def command(before: str, after: str, target: str, budget: int, **options: Any) -> int:
    """Shrink the program while it stays good on one side and bad on the other, and write a bug report.

    The sides may differ by release or by flag. Names, paths and large constants are taken out.

    Exit status: 0 made smaller, 1 only stripped, 2 error.
    """
    from hlodiff._experiments.bug_report import bug_report, kept_from_the_user
    from hlodiff._experiments.reduce import reduce
    from hlodiff._report.experiments import reduction_dict, reduction_report

    files = target, f"{target}.md"
    for path in files:  # before minutes are spent
        check_target(path, [before, after])
        if path == "-" or Path(path).is_dir() or not Path(path).absolute().parent.is_dir():
            raise HloDiffError(f"{path}: cannot be written. Name a file in a folder that exists.")
    pair, own_flags = (options["good"], options["bad"]), (options["good_flag"], options["bad_flag"])
    with experiment.lab(options["timeout"]) as lab:
        result = reduce(lab, before, after, pair, own_flags, experiment.choices(options), budget)
    for path, text in zip(files, (result.text, bug_report(result))):
        write_file(path, text, [before, after])
    if kept := kept_from_the_user(result.text):
        lab.note(f"read {target} before you publish it. It keeps {'; '.join(kept)}.")
    experiment.show(reduction_dict(result, *files), reduction_report(result, *files), lab, options["as_json"])
    return FOUND if result.instructions_after < result.instructions_before else NONE_FOUND
