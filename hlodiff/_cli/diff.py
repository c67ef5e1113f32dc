"""`hlodiff BEFORE AFTER`"""

from __future__ import annotations

import math
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from hlodiff._cli import output
from hlodiff._cli.exit_codes import DIFFERENT, ERROR, SAME
from hlodiff._cli.files import check_page, check_target, write_file, write_or_show
from hlodiff._cli.options import (
    all_option,
    by_option,
    chosen_settings,
    device_option,
    html_option,
    ignore_option,
    json_option,
    module_option,
    no_source_option,
    select_option,
    source_option,
    source_root,
    stage_option,
)
from hlodiff._errors import HloDiffError

if TYPE_CHECKING:
    from hlodiff._compare.gate import GateLimits
    from hlodiff._compare.result import Diff


def _percent(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (percent := float(text.removesuffix("%"))) < math.inf:
            return percent
    raise ValueError(f"{text} is not a percentage. Give a number such as 5.")


@click.command("diff", short_help="What changed? This is the default command.")
@click.argument("before")
@click.argument("after")
@click.option("--profile", nargs=2, metavar="BEFORE_TRACE AFTER_TRACE", help="Add timings from two traces.")
@module_option
@stage_option
@by_option
@device_option
@source_option
@no_source_option
@all_option
@json_option
@click.option("--markdown", is_flag=True, help="Print Markdown for a pull-request comment.")
@html_option
@click.option("--svg", metavar="DIR", help="Draw the differing kernels as SVG files.")
@click.option("--dot", metavar="DIR", help="Write those drawings as Graphviz source.")
@click.option(
    "--fail-on",
    type=click.Choice(["change", "warning", "never"]),
    help="When to exit with 1 [change; never, if a limit is given].",
)
@click.option(
    "--max-slowdown", type=_percent, metavar="PERCENT", help="Exit with 1 if the job's time rises by more."
)
@click.option(
    "--max-memory-growth",
    type=_percent,
    metavar="PERCENT",
    help="Exit with 1 if its peak memory rises by more.",
)
@select_option
@ignore_option
@click.option("--accepted", metavar="FILE", help="Do not fail on the warnings listed in this file.")
@click.option("--accept", is_flag=True, help="Add the new warnings to the --accepted file.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="Processes for large folders [all cores].")
def command(before: str, after: str, profile: tuple[str, str] | None, **options: Any) -> int:
    """Compare two builds. Each is an HLO file, a dump folder, an archive, a trace, or - for standard input.

    PATH@M picks one module of an input. Exit status: 0 same, 1 different, 2 error.
    """
    from hlodiff._compare.gate import GateLimits
    from hlodiff._compare.inputs import compare_inputs

    if options["as_json"] and options["markdown"]:
        raise click.UsageError("--json and --markdown both print to standard output. Choose one.")
    if options["accept"] and not options["accepted"]:
        raise click.UsageError("--accept needs --accepted FILE.")
    inputs = [before, after, *(profile or ())]
    accepted, page = options["accepted"], options["html"]
    if accepted and page and os.path.realpath(accepted) == os.path.realpath(page):
        raise click.UsageError(
            f"{page} holds the accepted findings, so the page cannot go there. Name another file."
        )
    protected = [*inputs, accepted] if accepted else inputs
    check_page(page, protected, options["as_json"] or options["markdown"])
    settings, root = chosen_settings(options, options["jobs"] or _cores()), source_root(options)
    diff = compare_inputs(before, after, profile, options["module"], options["stage"], settings)
    diff = replace(diff, source_root=root)
    if accepted:
        diff = _with_accepted(diff, accepted, options["accept"], inputs)
    output.tell(diff.notes)
    _write_files(diff, options, protected)
    if options["html"] != "-":
        _print_report(diff, options)
    output.tell(diff.errors, "error")
    return _exit_status(
        diff, options["fail_on"], GateLimits(options["max_slowdown"], options["max_memory_growth"])
    )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _with_accepted(diff: Diff, path: str, update: bool, inputs: list[str]) -> Diff:
    from hlodiff._compare.accepted import read_accepted, with_accepted

    return with_accepted(diff, _accept(diff, path, inputs) if update else read_accepted(path))


def _accept(diff: Diff, path: str, inputs: list[str]) -> dict[str, Any]:
    import json

    from filelock import FileLock

    from hlodiff._compare.accepted import accepting, read_accepted

    if path == "-":
        raise click.UsageError("--accept needs a file to write to, and not standard input.")
    check_target(path, inputs)
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise HloDiffError(f"{path}: cannot be written, since its folder does not exist. Make it first.")
    try:
        # Another run may be adding its own findings.
        with FileLock(target.with_name(f".{target.name}.lock")):
            content = accepting(diff, read_accepted(path) if target.exists() else None)
            write_or_show(path, json.dumps(content, indent=2) + "\n", inputs)
    except OSError as error:
        raise HloDiffError(f"{path}: cannot be written: {error.strerror}. Name another place.") from None
    return content


def _write_files(diff: Diff, options: dict[str, Any], inputs: list[str]) -> None:
    if options["html"]:
        output.progress("drawing the page")
        write_or_show(options["html"], diff.to_html(), inputs)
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
            write_file(folder / name, content, inputs)
        output.tell([*notes, f"wrote {len(files)} .{kind} files to {folder}"])


def _print_report(diff: Diff, options: dict[str, Any]) -> None:
    if options["as_json"]:
        output.show_json(diff.to_dict())
        return
    from hlodiff._report.diff import diff_report

    report = diff_report(diff, options["by"])
    if options["markdown"]:
        from hlodiff._report.writers.markdown import markdown_text

        output.show(markdown_text(report, options["show_all"]))
    else:
        output.show_report(report, options["show_all"])


def _exit_status(diff: Diff, fail_on: str | None, limits: GateLimits) -> int:
    from hlodiff._compare.gate import breaches, unjudged

    limited = any(limit is not None for limit in limits)
    fail_on = fail_on or ("never" if limited else "change")
    if diff.errors:
        return ERROR
    if exceeded := breaches(diff, limits):
        output.tell(exceeded, "failed")
        return DIFFERENT
    if fail_on == "warning":
        # Where a part was not compared, even a warning may only come from that.
        status = output.report_errors(diff.proof_gaps) or output.warning_status(diff)
    else:
        status = SAME if diff.identical or fail_on == "never" else DIFFERENT
    if status == SAME and limited and (reason := unjudged(diff, limits)):
        return output.report_errors([reason])
    return status
