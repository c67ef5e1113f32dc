"""`hlodiff BEFORE AFTER`"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from hlodiff._cli import output
from hlodiff._errors import HloDiffError

if TYPE_CHECKING:
    from hlodiff._compare.result import Diff


@click.command("diff", short_help="What changed? This is the default command.")
@click.argument("before")
@click.argument("after")
@click.option("--profile", nargs=2, metavar="BEFORE_TRACE AFTER_TRACE", help="Add timings from two traces.")
@output.module_option
@output.stage_option
@output.all_option
@output.json_option
@click.option("--markdown", is_flag=True, help="Print Markdown for a pull-request comment.")
@output.html_option
@click.option("--svg", metavar="DIR", help="Draw the differing kernels as SVG files.")
@click.option("--dot", metavar="DIR", help="Write those drawings as Graphviz source.")
@click.option(
    "--fail-on",
    type=click.Choice(["change", "warning", "never"]),
    default="change",
    help="When to exit with 1 [change].",
)
@output.select_option
@output.ignore_option
@click.option("--accepted", metavar="FILE", help="Do not fail on the warnings listed in this file.")
@click.option("--accept", is_flag=True, help="Add the new warnings to the --accepted file.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="Processes for large folders [all cores].")
def command(before: str, after: str, profile: tuple[str, str] | None, **options: Any) -> int:
    """Compare two builds. Each is an HLO file, a dump folder, an archive, a trace, or - for standard input.

    PATH@M picks one module of an input. Exit status: 0 same, 1 different, 2 error.
    """
    from hlodiff._compare.builds import Settings
    from hlodiff._compare.sources import compare_sources

    if options["as_json"] and options["markdown"]:
        raise click.UsageError("--json and --markdown both print to standard output. Choose one.")
    if options["accept"] and not options["accepted"]:
        raise click.UsageError("--accept needs --accepted FILE.")
    inputs = [before, after, *(profile or ())]
    output.check_page(options["html"], inputs, options["as_json"] or options["markdown"])
    settings = Settings(
        output.chosen_rules(options["select"], options["ignore"]),
        options["jobs"] or _cores(),
        output.progress,
    )
    diff = compare_sources(before, after, profile, options["module"], options["stage"], settings)
    if options["accepted"]:
        diff = _with_accepted(diff, options["accepted"], options["accept"], inputs)
    output.tell(diff.notes)
    _write_files(diff, options, inputs)
    if options["html"] != "-":
        _print(diff, options)
    output.tell(diff.errors, "error")
    return _status(diff, options["fail_on"])


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _with_accepted(diff: Diff, path: str, update: bool, inputs: list[str]) -> Diff:
    import json

    from hlodiff._compare.accepted import accepting, read_accepted, with_accepted

    content = None if update and not os.path.exists(path) else read_accepted(path)
    if update or content is None:
        content = accepting(diff, content)
        output.write_or_show(path, json.dumps(content, indent=2) + "\n", inputs)
    return with_accepted(diff, content)


def _write_files(diff: Diff, options: dict[str, Any], inputs: list[str]) -> None:
    if options["html"]:
        output.progress("drawing the page")
        output.write_or_show(options["html"], diff.to_html(), inputs)
    kinds: tuple[Literal["svg", "dot"], ...] = ("svg", "dot")
    for kind in (k for k in kinds if options[k]):
        from hlodiff._report.drawing.subjects import diff_drawings

        output.progress("drawing")
        files, notes = diff_drawings(diff, kind)
        folder = Path(options[kind])
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise HloDiffError(
                f"{folder}: cannot be made a folder: {error.strerror}. Name another place."
            ) from None
        for name, content in files.items():
            output.write_file(folder / name, content, inputs)
        output.tell([*notes, f"wrote {len(files)} .{kind} files to {folder}"])


def _print(diff: Diff, options: dict[str, Any]) -> None:
    if options["as_json"]:
        output.show_json(diff.to_dict())
    elif options["markdown"]:
        from hlodiff._report.markdown import diff_markdown

        output.show(diff_markdown(diff, options["show_all"]))
    else:
        from hlodiff._report.terminal import write_diff

        output.show_screen(write_diff, diff, options["show_all"])


def _status(diff: Diff, fail_on: str) -> int:
    if diff.errors:
        return output.ERROR
    if fail_on == "warning":
        return output.gate(diff)
    return output.SAME if diff.identical or fail_on == "never" else output.DIFFERENT
