"""`hlodiff top`"""

from __future__ import annotations

import click

from hlodiff._cli import output
from hlodiff._cli.exit_codes import SAME
from hlodiff._cli.options import all_option, json_option


@click.command("top")
@click.argument("trace")
@click.option("--hlo", metavar="INPUT", help="The build that ran. Without it, the trace's own HLO is used.")
@all_option
@json_option
def command(trace: str, hlo: str | None, show_all: bool, as_json: bool) -> int:
    """Where does the time go?

    TRACE is a .xplane.pb, a trace JSON, an Nsight Systems CSV or SQLite export, an nsys-jax archive, or a
    profile log folder.
    """
    from hlodiff._inputs.load import load_build
    from hlodiff._report.top import top_dict, top_report
    from hlodiff._timing.profile import read_profile
    from hlodiff._timing.top import top

    result = top(read_profile(trace), None if hlo is None else load_build(hlo))
    output.tell(result.notes)
    if as_json:
        output.show_json(top_dict(result))
    else:
        output.show_report(top_report(result), show_all)
    return SAME
