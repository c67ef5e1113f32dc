"""`hlodiff steps`"""

from __future__ import annotations

import click

from hlodiff._cli import output
from hlodiff._cli.exit_codes import SAME
from hlodiff._cli.files import check_page, write_or_show
from hlodiff._cli.options import all_option, html_option, json_option


@click.command("steps")
@click.argument("dump")
@click.option("--log", metavar="FILE", help="The output of PT_XLA_DEBUG=1 from the same run.")
@click.option("--metrics", metavar="PATH", help="An XLA_METRICS_FILE, or a folder with one report a step.")
@html_option
@all_option
@json_option
def command(
    dump: str, log: str | None, metrics: str | None, html: str | None, show_all: bool, as_json: bool
) -> int:
    """Why does PyTorch/XLA recompile?

    DUMP is the file that XLA_SAVE_TENSORS_FILE names. A JAX dump folder works too.
    """
    from hlodiff._recompiles.steps.timeline import explain_steps
    from hlodiff._report.steps import steps_page, steps_report

    inputs = [path for path in (dump, log, metrics) if path]
    check_page(html, inputs, as_json)
    output.progress(f"Reading {dump}")
    steps = explain_steps(dump, log, metrics)
    output.tell(steps.notes)
    if html:
        write_or_show(html, steps_page(steps), inputs)
    if as_json:
        output.show_json(steps.to_dict())
    elif html != "-":
        output.show_report(steps_report(steps), show_all)
    return SAME
