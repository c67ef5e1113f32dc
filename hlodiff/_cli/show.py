"""`hlodiff show`"""

from __future__ import annotations

from typing import Any

import click

from hlodiff._cli import output
from hlodiff._cli.exit_codes import SAME
from hlodiff._cli.files import write_or_show
from hlodiff._cli.options import json_option, module_option, stage_option
from hlodiff._cli.selection import chosen_entry


@click.command("show", short_help="Print or draw one module or kernel.")
@click.argument("source", metavar="INPUT")
@module_option
@click.option("--kernel", metavar="K", help="Only this kernel, with the computations that it calls.")
@stage_option
@click.option(
    "--svg", metavar="[FILE]", is_flag=False, flag_value="-", help="Draw it, to FILE.svg or standard output."
)
@json_option
def command(source: str, module: Any, kernel: str | None, stage: Any, svg: str | None, as_json: bool) -> int:
    """Print one module as HLO that XLA reads back, or one kernel of it."""
    from hlodiff._experiments.extract import callees_of, find_kernel
    from hlodiff._syntax.printer import computation_text, instruction_text, module_text

    if as_json and svg == "-":
        raise click.UsageError("--json and --svg both print to standard output. Give --svg a file.")
    entry, _ = chosen_entry(source, stage, module, kernel)
    found = find_kernel(entry.program, kernel, entry.source) if kernel else None
    if svg:
        from hlodiff._report.drawing.subjects import kernel_drawing

        write_or_show(svg, kernel_drawing(entry.program, found, "svg"), [source])
        if not as_json:
            return SAME
    if found:
        bodies = map(computation_text, callees_of(entry.module, (found.instruction,)))
        text = "\n\n".join([*bodies, instruction_text(found.instruction)])
    else:
        text = module_text(entry.module)
    if as_json:
        facts = {"name": entry.module.name, "hash": entry.module.hash, "partial": entry.module.partial}
        output.show_json({**facts, "kernel": found.name if found else None, "text": text})
    else:
        output.show_hlo(text)
    return SAME
