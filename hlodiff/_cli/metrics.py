"""`hlodiff metrics`"""

from __future__ import annotations

import click

from hlodiff._cli import output
from hlodiff._cli.exit_codes import SAME
from hlodiff._cli.options import all_option, json_option


@click.command("metrics")
@click.argument("before")
@click.argument("after")
@all_option
@json_option
def command(before: str, after: str, show_all: bool, as_json: bool) -> int:
    """Which measurements moved?

    BEFORE and AFTER are two PyTorch/XLA metrics reports, or two benchmark tables in CSV.
    """
    from hlodiff._recompiles.metrics.compare import compare_measurements
    from hlodiff._report.metrics import measurements_report

    result = compare_measurements(before, after)
    output.tell(result.notes)
    if as_json:
        output.show_json(result.to_dict())
    else:
        output.show_report(measurements_report(result), show_all)
    return SAME
