"""`hlodiff passes`"""

from __future__ import annotations

import click

from hlodiff._cli import output
from hlodiff._cli.options import all_option, json_option


@click.command("passes", short_help="After which compiler pass do the builds diverge?")
@click.argument("before")
@click.argument("after")
@click.option("--module", metavar="M", help="Only the module of this name.")
@all_option
@json_option
def command(before: str, after: str, module: str | None, show_all: bool, as_json: bool) -> int:
    """Compare two folders dumped with --xla_dump_hlo_pass_re=.*, pass by pass."""
    from hlodiff._report.passes import passes_dict, passes_report
    from hlodiff._series.passes import trace_passes

    passes = trace_passes(before, after, module, output.progress)
    output.tell(passes.notes)
    if as_json:
        output.show_json(passes_dict(passes))
    else:
        output.show_report(passes_report(passes), show_all)
    return output.report_errors(passes.errors)
