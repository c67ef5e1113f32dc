"""The report of `hlodiff passes`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from hlodiff._report.diff import diff_report
from hlodiff._report.document import ALL, Document, Section, Text
from hlodiff._series.passes import Divergence, ModulePasses, Passes, WarningOrigin
from hlodiff._series.pipelines import FINAL, INPUT, PIPELINE_START, PassPoint
from hlodiff._wording import listed

_LEAST_LINES = 6  # of a module's answer, which matters more than the diff below it
_MOST_NAMED, _MOST_KERNELS = 8, 2  # modules and kernels that fit in a sentence
_MOST_MODULES = 5  # whose answers a first screen shows


def passes_dict(passes: Passes) -> dict[str, Any]:
    modules = [
        {
            "name": module.name,
            "first_divergence": _divergence_dict(module.first),
            "kernel_divergence": _divergence_dict(module.later),
            "final_same": module.final_same,
            "warnings": [_warning_dict(origin) for origin in module.warnings],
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
        "changed": point.changed,
        "before_file": point.before.label,
        "after_file": point.after.label,
        "diff": divergence.diff.to_dict(),
    }


def _warning_dict(origin: WarningOrigin) -> dict[str, Any]:
    return {**origin.finding.to_dict(), "pass": origin.point.name if origin.point else None}


def passes_report(passes: Passes) -> Document:
    notable = [module for module in passes.modules if module.first or module.warnings]
    document = [_answer(module, shown=number < _MOST_MODULES) for number, module in enumerate(notable)]
    if agreeing := [module.name for module in passes.modules if not (module.first or module.warnings)]:
        document.append(
            Section([Text(f"Same HLO after every dumped pass: {listed(agreeing, _MOST_NAMED)}.")])
        )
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
    for origin in module.warnings:
        kernels = listed(origin.finding.after, _MOST_KERNELS)
        subject = "  ".join(filter(None, ("warning", origin.finding.rule, kernels)))
        lines.append(Text(f"{subject}: {_arrival(origin.point)}", "hint", indent=1, noun="warning"))
    return Section(lines, noun="", least=_LEAST_LINES, most=ALL if shown else 0)


def _remarks(module: ModulePasses) -> list[str]:
    if module.first is None:
        return []
    remarks, point = [], module.first.point
    if not module.all_dumped and point.name != INPUT:
        remarks.append("Not every pass was dumped, so the cause may be an earlier one than is named here.")
    elif point.changed != "both":
        remarks.append(
            f"That pass changed only the build {point.changed}. In the other it was idle or absent."
        )
    if module.final_same:
        remarks.append("Later passes undo the difference: the final modules have the same HLO.")
    elif module.later:
        fate = "is soon undone" if module.first.in_kernels else "lies outside the kernels"
        remarks.append(f"That difference {fate}. The kernels part {_place(module.later.point)}.")
    elif point.name == INPUT:
        remarks.append("The input programs already differ: the code or its framework changed.")
    return remarks


def _arrival(point: PassPoint | None) -> str:
    if point is None:
        return "its pass is unknown"
    if point.name == FINAL:
        return "shows in no pass, only in the final module"
    side = "" if point.changed == "both" else f", which changed only the build {point.changed}"
    return f"comes in {_place(point)}{side}"


def _place(point: PassPoint) -> str:
    if point.name == INPUT:
        return "before the first pass"
    if point.name == FINAL:
        return "after the last pass that was dumped"
    if point.name == PIPELINE_START:
        return f"just before pipeline {point.pipeline}"
    return f"after {point.name} (pipeline {point.pipeline})"
