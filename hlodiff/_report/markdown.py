"""The report as Markdown, short enough for a pull-request comment."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._explain.finding import Finding
from hlodiff._report import suite, summary, totals
from hlodiff._report.moves import Move, estimated_moves, real_moves
from hlodiff._wording import clipped, counted, listed, one_line, size

COMMENT_CHARACTERS = 60_000  # GitHub refuses a comment of more than 65,536
_ROWS = 10
_T = TypeVar("_T")
_MARKUP = re.compile(r"[\\`*\[\]|#~$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
# The word joiner after `@` keeps a name in a dump from notifying somebody.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", "@": "@&NoBreak;"})
_PLAIN_NAME = re.compile(r"[\w.,:/ -]+(?:-> [\w., -]+)?")


def diff_markdown(diff: Diff, show_all: bool) -> str:
    budget = _Budget(None if show_all else _ROWS)
    findings = diff.findings if show_all else summary.leading(diff.findings)[:_ROWS]
    shown = {id(finding) for finding in findings}
    budget.hidden += summary.kinds(finding for finding in diff.findings if id(finding) not in shown)
    blocks = [
        f"### hlodiff: {_text(summary.verdict(diff))}",
        _modules(diff, budget),
        *map(_text, (*summary.overview(diff.modules), *summary.caveats(diff))),
        *_findings(diff, findings, budget.most),
        *_timings(diff, budget),
        *_details(diff, budget),
    ]
    if budget.hidden:
        blocks.append(f"{summary.joined(budget.hidden)} not shown (`--all`).")
    return _fitted([block for block in blocks if block], show_all)


@dataclass
class _Budget:
    """How many rows a list may have, and a count of what that left out."""

    most: int | None
    hidden: list[str] = field(default_factory=list)

    def first(self, items: Sequence[_T], noun: str, factor: int = 1) -> Sequence[_T]:
        if self.most is None or len(items) <= self.most * factor:
            return items
        self.hidden.append(counted(len(items) - self.most * factor, noun))
        return items[: self.most * factor]


def _findings(diff: Diff, findings: Sequence[Finding], most: int | None) -> Iterator[str]:
    yield _bullets(f"**{_code(s.rule)}** {_text(s.reach)}" for s in suite.shared_rules(diff)[:most])
    models = suite.models_of_findings(diff)
    for number, finding in enumerate(findings, 1):
        module = "/".join(filter(None, (models.get(id(finding)), finding.module)))
        yield _finding(number, finding, module if len(diff.modules) > 1 else "", most)


def _timings(diff: Diff, budget: _Budget) -> Iterator[str]:
    for module in budget.first([module for module in diff.modules if module.timing], "more timed module"):
        lines = " ".join(summary.timing_lines(module)) or "not measured."
        yield f"**Time of {_text(summary.title(module))}:** {_text(lines)}"
    yield summary.attribution(diff)
    yield _moves(budget.first(real_moves(diff.modules), "more measured change"), "time")


def _details(diff: Diff, budget: _Budget) -> Iterator[str]:
    patterns = budget.first(estimated_moves(diff.modules), "more pattern")
    yield _folded("Kernel changes", _moves(patterns, "estimated traffic"))
    others = [f"{summary.title(m)}: {change}" for m in diff.modules for change in m.other_changes]
    yield _folded("Changes outside kernels", _bullets(map(_text, budget.first(others, "other change"))))
    changed = [module for module in diff.modules if module.status == "changed" and summary.has_hlo(module)]
    yield _folded("Totals", "\n\n".join(map(_totals, budget.first(changed, "more table"))))
    yield _folded("Notes", _bullets(map(_text, budget.first([*diff.errors, *diff.notes], "more note"))))


def _totals(module: ModuleDiff) -> str:
    header = (_code(summary.title(module)), *totals.HEADER[1:])
    table = _table(header, [list(map(_text, row)) for row in totals.rows(module)])
    return "\n\n".join(filter(None, (table, _text(totals.grown_buffers(module)))))


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", clipped(one_line(text), 1000).strip()).translate(_ENTITIES)


def _code(name: str) -> str:
    return f"`{clipped(name, 200)}`" if _PLAIN_NAME.fullmatch(name) else _text(name)


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) if rows else ""


def _folded(title: str, body: str) -> str:
    return body and f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _modules(diff: Diff, budget: _Budget) -> str:
    header, rows = suite.HEADER, suite.model_rows(diff)
    if not rows:
        header = ("module", "kernels", "groups", "est. traffic", "time")
        rows = [
            (
                summary.title(module),
                summary.total(module, "kernels"),
                summary.group_counts(module),
                summary.total(module, "estimated_bytes", size),
                summary.module_time(module) or "not measured",
            )
            for module in diff.modules
            if budget.most is None or module.status != "same" or module.timing or len(diff.modules) == 1
        ]
    shown = budget.first(rows, f"more {header[0]}", factor=2)
    return _table(header, [[_code(row[0]), *map(_text, row[1:])] for row in shown])


def _finding(number: int, finding: Finding, module: str, most: int | None) -> str:
    facts = (
        module and _code(module),
        summary.kernels(finding) and _code(summary.kernels(finding)),
        summary.cost(finding),
        _text(summary.repeats(finding)),
        listed(finding.locations) and _code(listed(finding.locations)),
    )
    effects = list(map(_text, finding.effects[:most]))
    if more := len(finding.effects) - len(effects):
        effects.append(f"and {counted(more, 'more effect')}")
    parts = (
        " · ".join(filter(None, (f"**{number}. {summary.kind(finding)}: {_code(finding.rule)}**", *facts))),
        _text(finding.message.replace("\n", " ")),
        _bullets(effects),
        f"**Try:** {_text(finding.advice)}" if finding.advice and finding.state != "resolved" else "",
    )
    return "\n\n".join(filter(None, parts))


def _moves(moves: Sequence[Move], quantity: str) -> str:
    rows = [
        (m.amount, m.span, m.status, _code(m.kernels), _text(m.where), _text(clipped(m.what, 200)))
        for m in moves
    ]
    return _table(("change", quantity, "status", "kernels", "where", "what"), rows)


def _fitted(blocks: list[str], show_all: bool) -> str:
    kept = len(blocks)
    while not show_all and sum(len(block) + 2 for block in blocks[:kept]) > COMMENT_CHARACTERS:
        kept -= 1
    if kept < len(blocks):
        blocks[kept:] = [f"{counted(len(blocks) - kept, 'more section')} did not fit a comment (`--all`)."]
    return "\n\n".join(blocks)
