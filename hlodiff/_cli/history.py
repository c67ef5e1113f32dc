"""`hlodiff history`"""

from __future__ import annotations

from typing import Any

import click

from hlodiff._cli import output


@click.command("history", short_help="In which build did each finding appear or go?")
@click.argument("sources", metavar="BUILD...", nargs=-1, required=True)
@output.module_option
@output.stage_option
@output.select_option
@output.ignore_option
@output.all_option
@output.json_option
@output.html_option
def command(sources: tuple[str, ...], html: str | None, select: Any, ignore: Any, **options: Any) -> int:
    """Follow findings through builds, given oldest first and numbered from 0."""
    from hlodiff._compare.builds import Settings
    from hlodiff._compare.sources import load_any
    from hlodiff._report.history import history_dict, history_page, history_report
    from hlodiff._series.history import trace_history

    output.check_page(html, sources, options["as_json"])
    history = trace_history(
        sources,
        lambda source: load_any(source, options["stage"]).only(options["module"]),
        Settings(output.chosen_rules(select, ignore), progress=output.progress),
    )
    output.tell(history.notes)
    if html:
        output.write_or_show(html, history_page(history), sources)
    if html == "-":
        return output.finish(history.errors)
    if options["as_json"]:
        output.show_json(history_dict(history))
    else:
        output.show_report(history_report(history), options["show_all"])
    return output.finish(history.errors)
