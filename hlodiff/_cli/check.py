"""`hlodiff check`"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from hlodiff._cli import output
from hlodiff._cli.options import (
    all_option,
    by_option,
    chosen_settings,
    device_option,
    ignore_option,
    json_option,
    module_option,
    no_source_option,
    select_option,
    source_option,
    source_root,
    stage_option,
)


@click.command("check", short_help="What looks costly in this one build?")
@click.argument("source", metavar="INPUT")
@module_option
@stage_option
@select_option
@ignore_option
@by_option
@device_option
@source_option
@no_source_option
@all_option
@json_option
def command(source: str, show_all: bool, as_json: bool, **options: Any) -> int:
    """Show the costliest lines of one build, and its waste. A trace gives its own times.

    Exit status: 0 no warning, 1 a warning, 2 error.
    """
    from hlodiff._compare.check import check_build
    from hlodiff._compare.inputs import load_with_trace
    from hlodiff._report.check import check_dict, check_report

    settings, root = chosen_settings(options), source_root(options)
    build, trace = load_with_trace(source, options["stage"])
    result = replace(check_build(build.only(options["module"]), settings, trace), source_root=root)
    output.tell(result.notes)
    if as_json:
        output.show_json(check_dict(result))
    else:
        output.show_report(check_report(result, options["by"]), show_all)
    return output.report_errors(result.errors) or output.warning_status(result)
