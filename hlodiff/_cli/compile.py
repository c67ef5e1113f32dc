"""`hlodiff compile`"""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from hlodiff._cli import experiment, output
from hlodiff._cli.options import json_option, module_option


@click.command("compile", short_help="Compile a program again: another release, chip or flag.")
@click.argument("source", metavar="INPUT")
@click.option("-o", "--output", "folder", metavar="DIR", required=True, help="A new folder for the dump.")
@experiment.jax_option
@experiment.device_option
@experiment.flag_option
@module_option
@experiment.timeout_option
@json_option
def command(source: str, folder: str, **options: Any) -> int:
    """Compile a dump, unoptimized HLO or StableHLO again, and leave a dump of the result.

    No GPU or TPU is needed. A release is installed from your package index when it is first used.
    """
    from hlodiff._experiments.recompile import recompile
    from hlodiff._wording import counted, one_line

    with experiment.lab(options["timeout"]) as lab:
        result = recompile(
            lab, source, Path(folder), *(options[k] for k in ("jax", "device", "flags", "module"))
        )
    if options["as_json"]:
        output.show_json({**asdict(result), "notes": lab.notes})
    else:
        what = counted(len(result.modules), "module")
        output.show(one_line(f"Compiled {what} with jax {result.jax} for {result.device} into {folder}."))
    return output.report_errors(result.errors)
