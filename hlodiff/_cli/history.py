"""`hlodiff history`"""

from __future__ import annotations

from typing import Any

import click

from hlodiff._cli import output
from hlodiff._cli.files import check_page, write_or_show
from hlodiff._cli.options import (
    all_option,
    chosen_rules,
    html_option,
    ignore_option,
    json_option,
    module_option,
    select_option,
    stage_option,
)


@click.command("history", short_help="In which build did each finding appear or go?")
@click.argument("sources", metavar="BUILD...", nargs=-1, required=True)
@module_option
@stage_option
@select_option
@ignore_option
@all_option
@json_option
@html_option
def command(sources: tuple[str, ...], html: str | None, select: Any, ignore: Any, **options: Any) -> int:
    """Follow findings through builds, given oldest first and numbered from 0."""
    from hlodiff._compare.builds import Settings
    from hlodiff._compare.inputs import load_any
    from hlodiff._report.history import history_dict, history_page, history_report
    from hlodiff._series.history import trace_history

    check_page(html, sources, options["as_json"])
    history = trace_history(
        sources,
        lambda source: load_any(source, options["stage"]).only(options["module"]),
        Settings(chosen_rules(select, ignore), progress=output.progress),
    )
    output.tell(history.notes)
    if html:
        write_or_show(html, history_page(history), sources)
    if options["as_json"]:
        output.show_json(history_dict(history))
    elif html != "-":
        output.show_report(history_report(history), options["show_all"])
    return output.report_errors(history.errors)
