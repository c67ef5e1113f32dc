"""`hlodiff extract`"""

from __future__ import annotations

from typing import Any

import click

from hlodiff._cli import output

_CAVEAT = (
    "a kernel alone may not show the slowdown: fusion, layouts and buffer sharing depend on its neighbours, "
    "and compiling it again may change it. --producers and --consumers keep more of them."
)


@click.command("extract", short_help="A stand-alone module that holds one kernel.")
@click.argument("source", metavar="INPUT")
@click.option("--kernel", metavar="K", required=True, help="The kernel's instruction name.")
@output.module_option
@output.stage_option
@click.option("--producers", is_flag=True, help="Also the kernels that feed it.")
@click.option("--consumers", is_flag=True, help="Also the kernels that read it.")
@click.option("--depth", type=click.IntRange(1), default=1, metavar="N", help="How far those two reach [1].")
@click.option(
    "-o", "--output", "target", metavar="FILE", default="-", help="Write here, not to standard output."
)
@output.json_option
def command(source: str, kernel: str, depth: int, target: str, **options: Any) -> int:
    """Write one kernel as a module that XLA parses and compiles."""
    from hlodiff._compare.sources import load_any
    from hlodiff._hunt.extract import extract, find_kernel
    from hlodiff._syntax.printer import module_text
    from hlodiff._wording import counted, printable

    build = load_any(source, options["stage"])
    entry = build.holding(kernel) if options["module"] is None else build.one(options["module"])
    found = find_kernel(entry.program, kernel, entry.source)
    module = extract(entry.program, found, depth * options["producers"], depth * options["consumers"])
    notes = [*build.notes, _CAVEAT, *(f"{entry.source} is partial: {d}." for d in entry.module.damage)]
    if module.elided_constants:
        count = counted(module.elided_constants, "constant")
        notes.append(
            f"the dump hides the values of {count}, so XLA makes some up. --xla_dump_large_constants keeps "
            "them."
        )
    output.tell(notes)
    text = module_text(module)
    if target != "-":
        output.write_or_show(target, text, [source])
    if options["as_json"]:
        output.show_json({"name": module.name, "kernel": found.name, "text": text, "notes": notes})
    elif target == "-":
        output.show(printable(text.rstrip("\n").replace("\t", " ")))
    return output.SAME
