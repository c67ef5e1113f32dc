"""`hlodiff check`"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from hlodiff._cli import costs, output


@click.command("check", short_help="What looks costly in this one build?")
@click.argument("source", metavar="INPUT")
@output.module_option
@output.stage_option
@output.select_option
@output.ignore_option
@costs.by_option
@costs.device_option
@costs.source_option
@costs.no_source_option
@output.all_option
@output.json_option
def command(source: str, show_all: bool, as_json: bool, **options: Any) -> int:
    """Show the dearest lines of one build, and its waste. A trace gives its own times.

    Exit status: 0 no warning, 1 a warning, 2 error.
    """
    from hlodiff._compare.check import check_build
    from hlodiff._compare.sources import load_with_trace
    from hlodiff._report.check import check_dict, check_report

    settings, root = costs.settings(options), costs.source_root(options)
    build, trace = load_with_trace(source, options["stage"])
    result = replace(check_build(build.only(options["module"]), settings, trace), source_root=root)
    output.tell(result.notes)
    if as_json:
        output.show_json(check_dict(result))
    else:
        output.show_report(check_report(result, options["by"]), show_all)
    return output.finish(result.errors) or output.gate(result)
