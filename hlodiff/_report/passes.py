"""The report of `hlodiff passes`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from hlodiff._report.diff import diff_report
from hlodiff._report.document import ALL, Document, Section, Text
from hlodiff._series.passes import Blame, Divergence, ModulePasses, Passes
from hlodiff._series.pipelines import FINAL, INPUT, PIPELINE_START, Point
from hlodiff._wording import listed

_LEAST_LINES = 6  # of a module's answer, which matters more than the diff below it
_MOST_MODULES = 5  # whose answers a first screen shows


def passes_dict(passes: Passes) -> dict[str, Any]:
    modules = [
        {
            "name": module.name,
            "first_divergence": _divergence_dict(module.first),
            "kernel_divergence": _divergence_dict(module.later),
            "final_same": module.final_same,
            "warnings": [_blame_dict(blame) for blame in module.warnings],
        }
        for module in passes.modules
    ]
    return {"modules": modules, "notes": list(passes.notes), "errors": list(passes.errors)}


def _divergence_dict(divergence: Divergence | None) -> dict[str, Any] | None:
    if divergence is None:
        return None
    point = divergence.point
    return {
        "pass": point.name,
        "pipeline": point.pipeline,
        "changed": point.wrote,
        "before_file": point.before.label,
        "after_file": point.after.label,
        "diff": divergence.diff.to_dict(),
    }


def _blame_dict(blame: Blame) -> dict[str, Any]:
    return {**blame.finding.to_dict(), "pass": blame.point.name if blame.point else None}


def passes_report(passes: Passes) -> Document:
    notable = [module for module in passes.modules if module.first or module.warnings]
    document = [_answer(module, shown=number < _MOST_MODULES) for number, module in enumerate(notable)]
    if agreeing := [module.name for module in passes.modules if not (module.first or module.warnings)]:
        document.append(Section([Text(f"Same HLO after every dumped pass: {listed(agreeing, 8)}.")]))
    for module in notable:
        for divergence in filter(None, (module.first, module.later)):
            verdict, *rest = diff_report(divergence.diff)
            sections = [replace(verdict, title=f"{module.name}, {_place(divergence.point)}"), *rest]
            # A first screen has room for the diff of one module.
            document += (
                sections if module is notable[0] else [replace(s, condensed=Section([])) for s in sections]
            )
    return document


def _answer(module: ModulePasses, shown: bool) -> Section:
    outcome = "same HLO after every dumped pass"
    if module.first:
        outcome = f"the builds first differ {_place(module.first.point)}"
    lines = [Text(f"{module.name}: {outcome}.", "strong", noun="more differing module")]
    lines += [Text(sentence, indent=1) for sentence in _remarks(module)]
    for blame in module.warnings:
        subject = "  ".join(filter(None, ("warning", blame.finding.rule, listed(blame.finding.after, 2))))
        lines.append(Text(f"{subject}: {_arrival(blame.point)}", "hint", indent=1, noun="warning"))
    return Section(lines, noun="", least=_LEAST_LINES, most=ALL if shown else 0)


def _remarks(module: ModulePasses) -> list[str]:
    if module.first is None:
        return []
    remarks, point = [], module.first.point
    if not module.all_dumped and point.name != INPUT:
        remarks.append("Not every pass was dumped, so the cause may be an earlier one than is named here.")
    elif point.wrote != "both":
        remarks.append(f"That pass changed only the build {point.wrote}. In the other it was idle or absent.")
    if module.final_same:
        remarks.append("Later passes undo the difference: the final modules have the same HLO.")
    elif module.later:
        fate = "is soon undone" if module.first.in_kernels else "lies outside the kernels"
        remarks.append(f"That difference {fate}. The kernels part {_place(module.later.point)}.")
    elif point.name == INPUT:
        remarks.append("The input programs already differ: the code or its framework changed.")
    return remarks


def _arrival(point: Point | None) -> str:
    if point is None:
        return "its pass is unknown"
    if point.name == FINAL:
        return "shows in no pass, only in the final module"
    side = "" if point.wrote == "both" else f", which changed only the build {point.wrote}"
    return f"comes in {_place(point)}{side}"


def _place(point: Point) -> str:
    if point.name == INPUT:
        return "before the first pass"
    if point.name == FINAL:
        return "after the last pass that was dumped"
    if point.name == PIPELINE_START:
        return f"just before pipeline {point.pipeline}"
    return f"after {point.name} (pipeline {point.pipeline})"
