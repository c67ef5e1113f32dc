"""`hlodiff extract`"""

from __future__ import annotations

from typing import Any

import click

from hlodiff._cli import output
from hlodiff._cli.exit_codes import SAME
from hlodiff._cli.files import write_or_show
from hlodiff._cli.options import json_option, module_option, stage_option
from hlodiff._cli.selection import chosen_entry

_CAVEAT = (
    "a kernel alone may not show the slowdown: fusion, layouts and buffer sharing depend on its neighbours, "
    "and compiling it again may change it. --producers and --consumers keep more of them."
)
_ELIDED = "the dump hides the values of {}, so XLA makes some up. --xla_dump_large_constants keeps them."


@click.command("extract", short_help="A stand-alone module that holds one kernel.")
@click.argument("source", metavar="INPUT")
@click.option("--kernel", metavar="K", required=True, help="The kernel's instruction name.")
@module_option
@stage_option
@click.option("--producers", is_flag=True, help="Also the kernels that feed it.")
@click.option("--consumers", is_flag=True, help="Also the kernels that read it.")
@click.option("--depth", type=click.IntRange(1), metavar="N", help="How far those two reach [1].")
@click.option(
    "-o", "--output", "target", metavar="FILE", default="-", help="Write here, not to standard output."
)
@json_option
def command(source: str, kernel: str, depth: int | None, target: str, **options: Any) -> int:
    """Write one kernel as a module that XLA parses and compiles."""
    from hlodiff._experiments.extract import extract, find_kernel
    from hlodiff._syntax.printer import module_text
    from hlodiff._wording import counted

    if depth and not (options["producers"] or options["consumers"]):
        raise click.UsageError("--depth needs --producers or --consumers.")
    entry, notes = chosen_entry(source, options["stage"], options["module"], kernel)
    found = find_kernel(entry.program, kernel, entry.source)
    upstream, downstream = ((depth or 1) if options[way] else 0 for way in ("producers", "consumers"))
    module = extract(entry.program, found, upstream, downstream)
    caveats = [_CAVEAT]
    if module.elided_constants:
        caveats.append(_ELIDED.format(counted(module.elided_constants, "constant")))
    output.tell(caveats)
    text = module_text(module)
    if target != "-":
        write_or_show(target, text, [source])
    if options["as_json"]:
        output.show_json({"name": module.name, "kernel": found.name, "text": text, "notes": notes + caveats})
    elif target == "-":
        output.show_hlo(text)
    return SAME
