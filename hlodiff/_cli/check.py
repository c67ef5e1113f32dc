"""`hlodiff check`"""

from __future__ import annotations

from typing import Any

import click

from hlodiff._cli import output


@click.command("check", short_help="What looks costly in this one build?")
@click.argument("source", metavar="INPUT")
@output.module_option
@output.stage_option
@output.select_option
@output.ignore_option
@output.all_option
@output.json_option
def command(source: str, module: str | None, stage: Any, show_all: bool, as_json: bool, **rules: Any) -> int:
    """Run the rules that need no second build. Exit status: 0 no warning, 1 a warning, 2 error."""
    from hlodiff._compare.builds import Settings
    from hlodiff._compare.sources import check_build, load_any
    from hlodiff._report.listing import check_dict, write_check

    result = check_build(load_any(source, stage).only(module), Settings(output.chosen_rules(**rules)))
    output.tell(result.notes)
    if as_json:
        output.show_json(check_dict(result))
    else:
        output.show_screen(write_check, result, show_all)
    return output.finish(result.errors) or output.gate(result)
