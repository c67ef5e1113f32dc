"""Drawings: which are made for a diff, and the files that `--svg` and `--dot` write."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from hlodiff._compare.excerpts import MOST_GROUPS_DRAWN, Excerpt, ExcerptSide, finding_excerpt, group_excerpt
from hlodiff._compare.result import Diff, Group, ModuleDiff
from hlodiff._errors import HloDiffError
from hlodiff._explain.finding import Finding
from hlodiff._ir.kernels import Kernel, Program, is_fusion
from hlodiff._report import summary
from hlodiff._report.drawing import dot
from hlodiff._report.drawing.layout import DrawingFailure
from hlodiff._report.drawing.svg import Picture, pictures, sheet
from hlodiff._report.time_changes import group_kernels
from hlodiff._wording import counted

FileFormat = Literal["svg", "dot"]
Drawn = tuple[Picture, Picture] | DrawingFailure
_MOST_FILES = 400  # nobody opens more, and all share one time limit for layout
_MOST_FINDINGS = 12  # with a drawing of their own, so that most of that time is left for the groups
_LONGEST_WORD = 48  # characters, for each of the three in a file's name, which may have 255
# How many instructions of a fusion get a box of their own, by what the drawing is of.
_IN_FINDING, _IN_GROUP, _ALONE = 6, 12, 150


@dataclass(frozen=True, slots=True, eq=False)
class DrawingSubject:
    """What one drawing is about: a finding, or else one group."""

    module: ModuleDiff
    group: Group
    finding: Finding | None
    excerpt: Excerpt

    @property
    def title(self) -> str:
        what = self.finding.rule if self.finding else self.group.status
        return f"{summary.title(self.module)}: {what} {group_kernels(self.group)}"

    @property
    def most_boxes(self) -> int:
        """For each fusion. With 0, it is drawn only in outline."""
        if self.finding is None:
            return _IN_GROUP
        # Where a root went to another group, that is the change, and all else would distract from it.
        for side in (self.excerpt.before, self.excerpt.after):
            if any(is_fusion(k.instruction) and side.marks[k.root].between_groups for k in side.kernels):
                return 0
        return _IN_FINDING


def wanted_groups(diff: Diff) -> list[tuple[ModuleDiff, Group]]:
    """One group of every pattern goes before any repeat, and paired modules before added or removed ones."""
    ranked = [
        ((module.status != "changed", tier), module, group)
        for module in diff.modules
        if summary.has_hlo(module)
        for tier, groups in enumerate(_groups_to_draw(module))
        for group in groups
    ]
    return [(module, group) for _, module, group in sorted(ranked, key=lambda entry: entry[0])]


def _groups_to_draw(module: ModuleDiff) -> tuple[list[Group], list[Group]]:
    """The groups worth a drawing, most important first: one of each pattern, and then the repeats."""
    of_findings = [
        module.groups[index] for finding in module.findings for index in finding.groups[:MOST_GROUPS_DRAWN]
    ]
    of_findings = [group for group in of_findings if group.status != "same"]
    differing = [group for group in module.groups if group.status != "same" or group.times.real]
    differing.sort(
        key=lambda g: (-abs(g.times.delta_ns or 0), -abs(g.after_estimated_ns - g.before_estimated_ns))
    )
    warned = [module.groups[f.groups[0]] for f in module.findings if f.groups and f.severity == "warning"]
    firsts, repeats, patterns = [], [], set()
    for group in {group.index: group for group in (*of_findings, *differing, *warned)}.values():
        if group.pattern is None or group.pattern not in patterns:
            firsts.append(group)
        else:
            repeats.append(group)
        patterns.add(group.pattern)
    return firsts, repeats


def subjects(diff: Diff, notes: list[str]) -> Iterator[DrawingSubject]:
    """The findings that lead the report, then the groups. Modules are read only when reached."""
    owner, unread = summary.modules_by_finding(diff), set()
    findings = [f for f in summary.leading(diff.findings)[:_MOST_FINDINGS] if f.groups and id(f) in owner]
    wanted: list[tuple[ModuleDiff, Finding | Group]] = [(owner[id(f)], f) for f in findings]
    for module, what in (*wanted, *wanted_groups(diff)):
        if id(module) in unread:
            continue
        try:
            if isinstance(what, Finding):
                group, excerpt = finding_excerpt(module, what)
                yield DrawingSubject(module, group, what, excerpt)
            else:
                yield DrawingSubject(module, what, None, group_excerpt(what))
        except HloDiffError as error:
            unread.add(id(module))
            notes.append(f"No drawings of {summary.title(module)}: {error}")


def draw(excerpts: Sequence[tuple[Excerpt, int]]) -> list[Drawn]:
    """Each excerpt, given with its `most_boxes`, as two pictures, so that before is always on the left."""
    drawn = pictures(
        [dot.side_dot(side, most) for excerpt, most in excerpts for side in (excerpt.before, excerpt.after)]
    )
    return [
        before
        if isinstance(before, DrawingFailure)
        else after
        if isinstance(after, DrawingFailure)
        else (before, after)
        for before, after in zip(drawn[::2], drawn[1::2])
    ]


def draw_group(group: Group) -> Drawn:
    try:
        excerpt = group_excerpt(group)
    except HloDiffError as error:
        return DrawingFailure(str(error))
    return draw([(excerpt, _IN_GROUP)])[0]


def diff_drawings(diff: Diff, file_format: FileFormat) -> tuple[dict[str, str], list[str]]:
    """File names with their content, and notes on what was not drawn."""
    notes: list[str] = []
    chosen = list(islice(subjects(diff, notes), _MOST_FILES))
    names = [_file_name(number, subject, file_format) for number, subject in enumerate(chosen, 1)]
    if undrawn := len(wanted_groups(diff)) - sum(subject.finding is None for subject in chosen):
        advice = "Narrow the diff with --module, or draw one kernel with `hlodiff show --kernel K --svg`."
        notes.append(f"{counted(undrawn, 'group')} not drawn. {advice}")
    if not chosen:
        notes.append("No drawing was written: no kernel with HLO differs.")
    if file_format == "dot":
        texts = (dot.pair_dot(s.excerpt.before, s.excerpt.after, s.most_boxes, s.title) for s in chosen)
        return dict(zip(names, texts)), notes
    files, failures = {}, Counter[str]()
    for name, subject, drawn in zip(names, chosen, draw([(s.excerpt, s.most_boxes) for s in chosen])):
        if isinstance(drawn, DrawingFailure):
            failures[drawn.reason] += 1
        else:
            files[name] = str(sheet(subject.title, list(zip(("before", "after"), drawn)))) + "\n"
    return files, notes + [f"{counted(n, 'drawing')} not written. {reason}" for reason, n in failures.items()]


def kernel_drawing(program: Program, kernel: Kernel | None, file_format: FileFormat) -> str:
    """One kernel's instructions, or with None the module's kernels."""
    source = dot.side_dot(ExcerptSide((kernel,)), _ALONE) if kernel else dot.program_dot(program)
    if file_format == "dot":
        return source
    title = program.module.name + (f": {kernel.name}" if kernel else "")
    picture = pictures([source])[0]
    if isinstance(picture, DrawingFailure):
        narrower = "" if kernel else " Or draw one kernel with --kernel."
        raise HloDiffError(f"{title} was not drawn. {picture.reason}{narrower}")
    return str(sheet(title, [("", picture)])) + "\n"


def _file_name(number: int, subject: DrawingSubject, file_format: FileFormat) -> str:
    """The number keeps names apart and in order of importance. A dump's names may hold anything."""
    group = subject.group
    what = subject.finding.rule if subject.finding else group.status
    words = (summary.title(subject.module), what, *(group.after or group.before)[:1])
    safe = (re.sub(r"[^A-Za-z0-9_.-]+|\.\.+", "_", word)[:_LONGEST_WORD] for word in words)
    return f"{number:03}-{'-'.join(safe)}.{file_format}"
