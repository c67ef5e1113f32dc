"""`hlodiff ls`"""

from __future__ import annotations

from typing import Any

import click

from hlodiff._cli import output
from hlodiff._cli.options import all_option, json_option, stage_option


@click.command("ls", short_help="Which modules are in here?")
@click.argument("source", metavar="INPUT")
@stage_option
@all_option
@json_option
def command(source: str, stage: Any, show_all: bool, as_json: bool) -> int:
    """List the modules of a file, dump folder, archive or trace."""
    from hlodiff._compare.inputs import load_any
    from hlodiff._report.listing import listing_dict, listing_report

    listing = listing_dict(load_any(source, stage))
    output.tell(listing["notes"])
    if listing["modules"] and as_json:
        output.show_json(listing)
    elif listing["modules"]:
        output.show_report(listing_report(listing), show_all)
    return output.report_errors(listing["errors"])
