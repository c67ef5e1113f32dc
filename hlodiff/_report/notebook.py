"""How results show themselves in a notebook: inline styles only, and no script, so nothing leaks out."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from markupsafe import Markup

from hlodiff._compare.result import Diff, Group, ModuleDiff
from hlodiff._explain.finding import Finding
from hlodiff._inputs.build import Build
from hlodiff._ir.kernels import Program
from hlodiff._ir.model import Module
from hlodiff._report import moves, suite, summary
from hlodiff._report.drawing.layout import Failure
from hlodiff._report.drawing.subjects import Drawn, draw, draw_group, subjects
from hlodiff._report.drawing.svg import sheet
from hlodiff._report.writers.html import render as fill

_ROWS = 10


def render(obj: object) -> str:
    if isinstance(obj, ModuleDiff):
        same = obj.status == "same" and not obj.partial
        return render(Diff("", "", same, (obj,), obj.findings, (), ()))
    if isinstance(obj, Diff):
        return _fill("diff", obj, **_diff(obj))
    if isinstance(obj, Finding):
        return _fill("finding", obj)
    if isinstance(obj, Group):
        title = f"{obj.status} {moves.group_kernels(obj)}"
        return _fill("group", obj, title=title, drawing=_drawing(title, draw_group(obj)))
    if isinstance(obj, Module):
        kinds = Counter(kernel.instruction.opcode for kernel in Program(obj).kernels)
        return _fill("module", obj, kinds=kinds)
    if isinstance(obj, Build):
        # Showing a build must not parse all of a large dump.
        return _fill("build", obj, first=replace(obj, entries=obj.entries[: 2 * _ROWS]))
    raise TypeError(f"{type(obj).__name__} has no notebook form")


def _fill(kind: str, obj: object, **context: object) -> str:
    return fill("notebook.html", kind=kind, it=obj, summary=summary, suite=suite, most=_ROWS, **context)


def _diff(diff: Diff) -> dict[str, object]:
    findings = summary.leading(diff.findings)[:_ROWS]
    shown = {id(finding) for finding in findings}
    subject = next(subjects(diff, []), None)
    return {
        "findings": findings,
        "hidden": summary.kinds(finding for finding in diff.findings if id(finding) not in shown),
        "moves": moves.real_moves(diff.modules) or moves.estimated_moves(diff.modules),
        "drawing": _drawing(subject.title, draw([(subject.scene, subject.detail)])[0]) if subject else "",
    }


def _drawing(title: str, drawn: Drawn) -> Markup | str:
    if isinstance(drawn, Failure):
        return f"Not drawn. {drawn.reason}"
    return sheet(title, list(zip(("before", "after"), drawn)))
