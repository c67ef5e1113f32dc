"""The user's source, with each line's cost in the margin and the edits marked."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from hlodiff._compare.result import Diff, Group
from hlodiff._compare.sums import main_modules
from hlodiff._edits.model import Edit
from hlodiff._ir.form import small_number
from hlodiff._ledger.sums import Subtotal
from hlodiff._report import limits
from hlodiff._report.breakdown import both_sides, is_measured
from hlodiff._report.budget import Budget
from hlodiff._report.origin import edit_place, user_edits
from hlodiff._report.quotes import Quotes

_CONTEXT = 3  # lines; a page gets passed around, so it quotes no more of a file than it needs
_SHORT_GAP = 4  # lines; a note that they are left out would save too little


@dataclass(eq=False)
class ListedLine:
    number: int
    text: str = ""
    id: str = ""  # empty for a line of context
    subtotal: Subtotal | None = None
    groups: list[Group] = field(default_factory=list)  # the greatest change first
    findings: list[int] = field(default_factory=list)  # their numbers
    edits: list[Edit] = field(default_factory=list)
    is_removed: bool = False  # an edit removed it, so its number counts in the file before
    follows_gap: bool = False


@dataclass(frozen=True)
class ListedFile:
    name: str
    lines: list[ListedLine]

    @property
    def has_text(self) -> bool:
        return any(line.text for line in self.lines)


class SourceView:
    def __init__(self, diff: Diff, findings_at: dict[str, list[int]], quotes: Quotes) -> None:
        """`findings_at` has the numbers of the findings at each line."""
        self.measured = is_measured(diff)
        self.budget = Budget("`--by line --all`")
        self._lines: dict[str, ListedLine] = {}  # by place: those of findings, then of edits, then by cost
        for location, numbers in findings_at.items():
            self._line(location).findings = numbers
        for module, edit in user_edits(diff):
            for location in filter(None, (edit.location, *edit.also)):
                is_removed = edit.side == "before"
                line = self._line(edit_place(edit, location), location)
                line.edits.append(edit)
                line.is_removed, line.text = (
                    is_removed,
                    quotes.line(location, module, edit.side) if is_removed else "",
                )
        subtotals = [s for s in diff.lines if any(both_sides(s.amount, self.measured))]
        self.unplaced = ListedLine(
            0,
            "kernels for which the dump names no line",
            "line-none",
            next((s for s in subtotals if s.label is None), None),
        )
        for subtotal in subtotals:
            if subtotal.label:
                self._line(subtotal.label).subtotal = subtotal
        self._lines = dict(
            self.budget.take([*self._lines.items()], limits.SOURCE_LINES, "cheaper source line")
        )
        self._add_groups([group for module in main_modules(diff) for group in module.groups])
        changes = (both_sides(subtotal.amount, self.measured) for subtotal in subtotals)
        self.greatest_change = max((abs(after - before) for before, after in changes), default=0)
        self.files = self._files(quotes)

    @property
    def links(self) -> dict[str, str]:
        return {place: line.id for place, line in self._lines.items()}

    def _line(self, place: str, location: str = "") -> ListedLine:
        """Made on first use. `location` is the `file:line`, where the place adds to that, as in `(old)`."""
        if place not in self._lines:
            digits = (location or place).rpartition(":")[2]
            number = small_number(digits)
            self._lines[place] = ListedLine(number, id=f"line-{len(self._lines) + 1}")
        return self._lines[place]

    def _add_groups(self, groups: list[Group]) -> None:
        groups.sort(key=lambda g: (-abs(g.after_estimated_ns - g.before_estimated_ns), -g.after_estimated_ns))
        for group in groups:
            for place in dict.fromkeys(part.location for part in group.parts or (group,)):
                if line := self._lines.get(place) if place else self.unplaced:
                    line.groups.append(group)

    def _files(self, quotes: Quotes) -> list[ListedFile]:
        """In the order of their most important lines."""
        by_file: defaultdict[str, list[ListedLine]] = defaultdict(list)
        for place, line in self._lines.items():
            by_file[place.rpartition(":")[0] or place].append(line)
            line.text = line.text if line.is_removed else quotes.line(place)
        return [ListedFile(name, _in_context(lines, quotes.file(name))) for name, lines in by_file.items()]


def _in_context(marked: list[ListedLine], text: tuple[str, ...]) -> list[ListedLine]:
    current = {line.number: line for line in marked if not line.is_removed}
    near = sorted({n for line in marked for n in range(line.number - _CONTEXT, line.number + _CONTEXT + 1)})
    near += [n for a, b in pairwise(near) if b - a - 1 <= _SHORT_GAP for n in range(a + 1, b)]
    for number in (n for n in near if 0 < n <= len(text)):
        current.setdefault(number, ListedLine(number)).text = text[number - 1].expandtabs(4)
    lines = [*(line for line in marked if line.is_removed), *current.values()]
    lines.sort(key=lambda line: line.number)
    for previous, line in pairwise(lines):
        line.follows_gap = bool(text) and line.number > previous.number + 1
    return lines
