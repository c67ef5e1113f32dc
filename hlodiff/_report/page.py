"""The self-contained page: findings first, then where cost moved, the modules and the kernel groups."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

from markupsafe import Markup

from hlodiff._compare.result import Diff, Group, ModuleDiff
from hlodiff._explain.finding import Finding
from hlodiff._report import moves, suite, summary, totals
from hlodiff._report.columns import columns
from hlodiff._report.drawing.layout import Failure
from hlodiff._report.drawing.subjects import draw, subjects, wanted_groups
from hlodiff._report.writers.html import render
from hlodiff._wording import counted, natural_key, size

# Together these keep any page under about 5 MB.
MOST_ROWS = 3000
MOST_DETAILS = 200
DETAIL_CHARACTERS = 2_400_000
_MOST_MODULES = 200
_MOST_FINDINGS = 200
_BARS = 12
_SIGNS = {
    "same": "=",
    "changed": "~",
    "split": "<",
    "merged": ">",
    "regrouped": "#",
    "added": "+",
    "removed": "-",
}


@dataclass(eq=False)
class _Row:
    id: str
    module: ModuleDiff
    group: Group
    findings: list[_Card] = field(default_factory=list)
    detail: Markup | None = None
    like: _Row | None = None  # a group of the same pattern that has its detail in the page


@dataclass(eq=False)
class _Card:
    number: int
    finding: Finding
    module: ModuleDiff | None
    leads: bool
    rows: list[_Row] = field(default_factory=list)
    story: Markup | None = None


def diff_page(diff: Diff) -> str:
    left_out: list[str] = []
    rows = _rows(diff, left_out)
    cards = _cards(diff, rows, left_out)
    _add_details(diff, rows, cards, left_out)
    if len(diff.modules) > _MOST_MODULES:
        left_out.append(
            f"{counted(len(diff.modules) - _MOST_MODULES, 'module')}: see --json, or use --module."
        )
    measured = moves.measured_moves(diff.modules)
    moved = [move for move in measured or moves.estimated_moves(diff.modules) if move.delta]
    return render(
        "diff.html",
        diff=diff,
        summary=summary,
        suite=suite,
        totals=totals,
        size=size,
        signs=_SIGNS,
        modules=diff.modules[:_MOST_MODULES],
        cards=cards,
        rows=list(rows.values()),
        statuses=Counter(row.group.status for row in rows.values()),
        scopes=_scopes(rows),
        timed=any(module.timing for module in diff.modules),
        bars=[(move, rows.get((id(move.module), move.group.index))) for move in moved[:_BARS]],
        lowest=min([0, *(move.delta for move in moved[:_BARS])]),
        highest=max([0, *(move.delta for move in moved[:_BARS])]),
        other_moves=moved[_BARS:],
        left_out=left_out,
    )


def _rows(diff: Diff, left_out: list[str]) -> dict[tuple[int, int], _Row]:
    """By module and index; the groups worth a look first."""
    every = {
        (id(module), group.index): _Row(f"group-{number}-{group.index}", module, group)
        for number, module in enumerate(diff.modules, 1)
        for group in module.groups
    }
    wanted = [(id(module), group.index) for module, group in wanted_groups(diff)]
    rest = sorted(every, key=lambda key: _dullness(every[key].group))
    keys = list(dict.fromkeys([*wanted, *rest]))
    if dropped := [every[key].group.status for key in keys[MOST_ROWS:]]:
        count = f"{counted(len(dropped), 'row')} of the table, {dropped.count('same'):,} of them unchanged"
        left_out.append(f"{count}: see --json, or narrow the diff with --module.")
    return {key: every[key] for key in keys[:MOST_ROWS]}


def _dullness(group: Group) -> tuple[bool, float]:
    return group.status == "same", -abs(group.times.delta_ns or 0)


def _cards(diff: Diff, rows: dict[tuple[int, int], _Row], left_out: list[str]) -> dict[int, _Card]:
    owner = summary.owners(diff)
    leading = {id(finding): finding for finding in summary.leading(diff.findings)}
    findings = list({**leading, **{id(finding): finding for finding in diff.findings}}.values())
    cards = {}
    for number, finding in enumerate(findings[:_MOST_FINDINGS], 1):
        card = cards[id(finding)] = _Card(number, finding, owner.get(id(finding)), id(finding) in leading)
        card.rows = [row for index in finding.groups if (row := rows.get((id(card.module), index)))]
        for row in card.rows:
            row.findings.append(card)
    if len(findings) > _MOST_FINDINGS:
        left_out.append(f"{summary.joined(summary.kinds(findings[_MOST_FINDINGS:]))}: see --all or --json.")
    return cards


def _add_details(
    diff: Diff, rows: dict[tuple[int, int], _Row], cards: dict[int, _Card], left_out: list[str]
) -> None:
    chosen = list(islice(subjects(diff, left_out), MOST_DETAILS))
    room, failures = DETAIL_CHARACTERS, Counter[str]()
    examples: dict[tuple[int, int | None], _Row] = {}
    for subject, drawn in zip(chosen, draw([(subject.scene, subject.detail) for subject in chosen])):
        reason = drawn.reason if isinstance(drawn, Failure) else ""
        text = None if subject.finding else columns(subject.scene)
        detail = Markup(render("detail.html", subject=subject, drawn=drawn, reason=reason, columns=text))
        if len(detail) > room:
            continue
        room -= len(detail)
        failures.update([reason] if reason else [])
        if subject.finding:
            cards[id(subject.finding)].story = detail
        elif row := rows.get((id(subject.module), subject.group.index)):
            row.detail = detail
            examples.setdefault((id(row.module), row.group.pattern), row)
    bare = [row for row in rows.values() if row.group.status != "same" and row.detail is None]
    for row in bare:
        row.like = examples.get((id(row.module), row.group.pattern))
    left_out += [f"{counted(count, 'drawing')}. {reason}" for reason, count in failures.items()]
    if bare and chosen:
        alike = sum(row.like is not None for row in bare)
        left_out.append(
            f"The drawing and HLO of {counted(len(bare), 'differing group')}; {alike:,} of them link "
            "to a group that changed in the same way. Use --module or --svg DIR, "
            "or `hlodiff show INPUT --kernel K`."
        )


def _scopes(rows: dict[tuple[int, int], _Row]) -> list[str]:
    """The scopes to filter by, down to two levels."""
    paths = {tuple(row.group.scope.split("/")[:2]) for row in rows.values() if row.group.scope}
    return sorted({"/".join(path[:depth]) for path in paths for depth in (1, 2)}, key=natural_key)[:500]
