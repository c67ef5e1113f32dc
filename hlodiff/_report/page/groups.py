"""The page's table of kernel groups: which rows it has, and what each opens to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice, zip_longest

from markupsafe import Markup

from hlodiff._compare.result import Diff, Group, ModuleDiff
from hlodiff._report import limits
from hlodiff._report.budget import Budget
from hlodiff._report.drawing.layout import DrawingFailure
from hlodiff._report.drawing.subjects import DrawingSubject, Drawn, draw, subjects, wanted_groups
from hlodiff._report.page.side_by_side import side_by_side
from hlodiff._report.writers.html import render
from hlodiff._wording import counted, natural_key


@dataclass(eq=False)
class GroupRow:
    id: str
    module: ModuleDiff
    module_id: str
    group: Group
    findings: list[int] = field(default_factory=list)  # their numbers
    detail: Markup | None = None
    example: GroupRow | None = None  # a group of the same pattern, whose detail stands for this one's

    @property
    def change(self) -> float:
        return self.group.after_estimated_ns - self.group.before_estimated_ns


class GroupTable:
    """The rows, the most important first."""

    def __init__(self, diff: Diff, budget: Budget) -> None:
        self.finding_drawings: dict[int, Markup] = {}  # by the finding's identity
        self.failures: list[str] = []  # what could not be drawn, and why
        self.detail_budget = Budget("`--module` or `--svg DIR`")
        every = {
            (id(module), group.index): GroupRow(f"group-{n}-{group.index}", module, f"module-{n}", group)
            for n, module in enumerate(diff.modules, 1)
            for group in module.groups
        }
        # Those that may get a drawing come first, so that the limit never drops one.
        wanted = [(id(module), group.index) for module, group in wanted_groups(diff)]
        keys = list(dict.fromkeys([*wanted, *sorted(every, key=lambda key: _rank(every[key].group))]))
        kept = budget.take(keys, limits.GROUP_ROWS, lambda key: _noun(every[key].group))
        self._rows = {key: every[key] for key in kept}
        self.rows = list(self._rows.values())
        self.dropped = len(keys) - len(kept)
        self._add_details(diff)

    def of(self, module: ModuleDiff | None, indices: Iterable[int]) -> list[GroupRow]:
        return [row for index in indices if (row := self._rows.get((id(module), index)))]

    @property
    def statuses(self) -> Counter[str]:
        return Counter(row.group.status for row in self.rows)

    @property
    def scopes(self) -> list[str]:
        """To filter by, down to two levels."""
        paths = {tuple(row.group.scope.split("/")[:2]) for row in self.rows if row.group.scope}
        scopes = {"/".join(path[:depth]) for path in paths for depth in (1, 2)}
        return sorted(scopes, key=natural_key)[: limits.SCOPES]

    def _add_details(self, diff: Diff) -> None:
        """Gives findings and rows their drawings and HLO, in order of importance, while the page has room."""
        chosen = list(islice(subjects(diff, self.failures), limits.DETAILS))
        drawings = draw([(subject.excerpt, subject.most_boxes) for subject in chosen[: limits.DRAWINGS]])
        failures = Counter(drawn.reason for drawn in drawings if isinstance(drawn, DrawingFailure))
        self.failures += [f"{counted(n, 'drawing')} not made. {reason}" for reason, n in failures.items()]
        characters = 0
        examples: dict[tuple[int, int | None], GroupRow] = {}  # a row with a detail, by module and pattern
        for subject, laid_out in zip_longest(chosen, drawings):
            drawn = laid_out if characters < limits.DRAWN_CHARACTERS else None
            pattern = id(subject.module), subject.group.pattern
            is_repeat = subject.group.pattern is not None and pattern in examples
            # Without a drawing, a finding has nothing to show, and a repeat adds nothing to its example.
            if drawn is None and (subject.finding or is_repeat or characters >= limits.DETAIL_CHARACTERS):
                continue
            detail = _detail(subject, drawn)
            if characters + len(detail) > limits.DETAIL_CHARACTERS:
                continue
            characters += len(detail)
            if subject.finding:
                self.finding_drawings[id(subject.finding)] = detail
                continue
            for row in self.of(subject.module, [subject.group.index]):
                row.detail = detail
                examples.setdefault(pattern, row)
        for row in self.rows:
            if chosen and row.group.status != "same" and row.detail is None:
                row.example = examples.get((id(row.module), row.group.pattern))
                self.detail_budget.leave_out(
                    "repeated side-by-side view" if row.example else "side-by-side view"
                )


def _detail(subject: DrawingSubject, drawn: Drawn | None) -> Markup:
    reason = drawn.reason if isinstance(drawn, DrawingFailure) else ""
    text = None if subject.finding else side_by_side(subject.excerpt)
    return Markup(render("detail.html", subject=subject, drawn=drawn, reason=reason, hlo=text))


def _noun(group: Group) -> str:
    return "unchanged group" if group.status == "same" else "differing group"


def _rank(group: Group) -> tuple[float, ...]:
    """Differing groups first, then the greatest change, then the greatest cost."""
    change = abs(group.times.delta_ns or group.after_estimated_ns - group.before_estimated_ns)
    return group.status == "same", -change, -group.after_estimated_ns
