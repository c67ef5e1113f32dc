"""The page's table of kernel groups: which rows it has, and what each opens to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from markupsafe import Markup

from hlodiff._compare.result import Diff, Group, ModuleDiff
from hlodiff._report.drawing.layout import Failure
from hlodiff._report.drawing.subjects import Drawn, Subject, draw, subjects, wanted_groups
from hlodiff._report.page.columns import columns
from hlodiff._report.writers.html import render
from hlodiff._wording import counted, natural_key

# With the limits of the charts, these keep any page under 5 MB.
MOST_ROWS = 2000
DRAWN_CHARACTERS = 1_200_000
DETAIL_CHARACTERS = 1_700_000  # with those of the details that have HLO but no drawing
_MOST_DRAWINGS = 100
_MOST_DETAILS = 400
_MOST_SCOPES = 500


@dataclass(eq=False)
class GroupRow:
    id: str
    module: ModuleDiff
    module_id: str
    group: Group
    findings: list[int] = field(default_factory=list)  # their numbers
    detail: Markup | None = None
    like: GroupRow | None = None  # a group of the same pattern, whose detail stands for this one's

    @property
    def change(self) -> float:
        return self.group.after_estimated_ns - self.group.before_estimated_ns


class GroupTable:
    def __init__(self, diff: Diff, left_out: list[str]) -> None:
        """The groups worth a look come first."""
        self._diff, self._left_out = diff, left_out
        self.stories: dict[int, Markup] = {}  # the drawing of a finding, by the finding's identity
        every = {
            (id(module), group.index): GroupRow(f"group-{n}-{group.index}", module, f"module-{n}", group)
            for n, module in enumerate(diff.modules, 1)
            for group in module.groups
        }
        wanted = [(id(module), group.index) for module, group in wanted_groups(diff)]
        keys = list(dict.fromkeys([*wanted, *sorted(every, key=lambda key: _dullness(every[key].group))]))
        self._rows = {key: every[key] for key in keys[:MOST_ROWS]}
        self.rows = list(self._rows.values())
        self.dropped = len(keys) - len(self.rows)
        if self.dropped:
            same = sum(every[key].group.status == "same" for key in keys[MOST_ROWS:])
            count = f"{counted(self.dropped, 'row')} of the table, {same:,} of them unchanged"
            left_out.append(f"{count}: see `--json`, or narrow the diff with `--module`.")
        self._add_details()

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
        return sorted(scopes, key=natural_key)[:_MOST_SCOPES]

    def _add_details(self) -> None:
        chosen = list(islice(subjects(self._diff, self._left_out), _MOST_DETAILS))
        drawings = draw([(subject.scene, subject.detail) for subject in chosen[:_MOST_DRAWINGS]])
        failures = Counter(drawn.reason for drawn in drawings if isinstance(drawn, Failure))
        self._left_out += [f"{counted(count, 'drawing')}. {reason}" for reason, count in failures.items()]
        spent, examples = 0, dict[tuple[int, int | None], GroupRow]()
        for number, subject in enumerate(chosen):
            drawn = drawings[number] if number < len(drawings) and spent < DRAWN_CHARACTERS else None
            pattern = id(subject.module), subject.group.pattern
            is_repeat = subject.group.pattern is not None and pattern in examples
            if drawn is None and (subject.finding or is_repeat or spent >= DETAIL_CHARACTERS):
                continue
            detail = _detail(subject, drawn)
            if spent + len(detail) > DETAIL_CHARACTERS:
                continue
            spent += len(detail)
            if subject.finding:
                self.stories[id(subject.finding)] = detail
            for row in self.of(subject.module, [] if subject.finding else [subject.group.index]):
                row.detail = detail
                examples.setdefault(pattern, row)
        bare = [row for row in self.rows if row.group.status != "same" and row.detail is None]
        for row in bare:
            row.like = examples.get((id(row.module), row.group.pattern))
        if bare and chosen:
            alike = sum(row.like is not None for row in bare)
            self._left_out.append(
                f"The drawing and HLO of {counted(len(bare), 'differing group')}; {alike:,} of them open "
                "to a group that changed in the same way. Use `--module` or `--svg DIR`."
            )


def _detail(subject: Subject, drawn: Drawn | None) -> Markup:
    reason = drawn.reason if isinstance(drawn, Failure) else ""
    text = None if subject.finding else columns(subject.scene)
    return Markup(render("detail.html", subject=subject, drawn=drawn, reason=reason, columns=text))


def _dullness(group: Group) -> tuple[float, ...]:
    change = abs(group.times.delta_ns or group.after_estimated_ns - group.before_estimated_ns)
    return group.status == "same", -change, -group.after_estimated_ns
