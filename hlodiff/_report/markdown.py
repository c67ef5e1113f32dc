"""The report as Markdown, short enough for a pull-request comment."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from hlodiff._compare.result import Diff
from hlodiff._report import suite, summary
from hlodiff._report.moves import Move, estimated_moves, real_moves
from hlodiff._rules.finding import Finding
from hlodiff._wording import clipped, counted, listed, one_line, size

COMMENT_CHARACTERS = 60_000  # GitHub refuses a comment of more than 65,536
_ROWS = 10
_MARKUP = re.compile(r"[\\`*\[\]|#~$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
# The word joiner after `@` keeps a name in a dump from notifying somebody.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", "@": "@&NoBreak;"})
_PLAIN_NAME = re.compile(r"[\w.,:/ -]+(?:-> [\w., -]+)?")


def diff_markdown(diff: Diff, show_all: bool) -> str:
    most = None if show_all else _ROWS
    findings = diff.findings if show_all else summary.leading(diff.findings)[:most]
    shown = {id(finding) for finding in findings}
    hidden = summary.kinds(finding for finding in diff.findings if id(finding) not in shown)
    models = suite.models_of_findings(diff)
    blocks = [f"### hlodiff: {_text(summary.verdict(diff))}", _modules(diff, most, hidden)]
    blocks += map(_text, (*summary.origins(diff.modules), *summary.caveats(diff)))
    blocks.append(_bullets(f"**{_code(s.rule)}** {_text(s.reach)}" for s in suite.shared_rules(diff)[:most]))
    for number, finding in enumerate(findings, 1):
        module = "/".join(filter(None, (models.get(id(finding)), finding.module)))
        blocks.append(_finding(number, finding, module if len(diff.modules) > 1 else "", most))
    for module_diff in [module for module in diff.modules if module.timing][:most]:
        lines = " ".join(summary.timing_lines(module_diff)) or "not measured."
        blocks.append(f"**Time of {_text(summary.title(module_diff))}:** {_text(lines)}")
    blocks.append(summary.attribution(diff))
    blocks.append(_moves(_first(real_moves(diff.modules), most, "more measured change", hidden), "time"))
    patterns = _first(estimated_moves(diff.modules), most, "more pattern", hidden)
    others = [f"{summary.title(m)}: {change}" for m in diff.modules for change in m.other_changes]
    notes = [*diff.errors, *diff.notes]
    blocks.append(_folded("Kernel changes", _moves(patterns, "estimated traffic")))
    for title, noun, texts in (
        ("Changes outside kernels", "other change", others),
        ("Notes", "more note", notes),
    ):
        blocks.append(_folded(title, _bullets(map(_text, texts[:most]))))
        hidden += [counted(len(texts) - most, noun)] if most and len(texts) > most else []
    if hidden:
        blocks.append(f"{summary.joined(hidden)} not shown (`--all`).")
    return _fitted([block for block in blocks if block], show_all)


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


def _first(moves: list[Move], most: int | None, noun: str, hidden: list[str]) -> list[Move]:
    if most and len(moves) > most:
        hidden.append(counted(len(moves) - most, noun))
    return moves[:most]


def _modules(diff: Diff, most: int | None, hidden: list[str]) -> str:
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
            if not most or module.status != "same" or module.timing or len(diff.modules) == 1
        ]
    if most and len(rows) > 2 * most:
        hidden.append(counted(len(rows) - 2 * most, f"more {header[0]}"))
    return _table(header, [[_code(row[0]), *map(_text, row[1:])] for row in rows[: most and 2 * most]])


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
    cut = [f"{counted(len(blocks) - kept, 'more section')} did not fit a comment (`--all`)."]
    return "\n\n".join(blocks[:kept] + cut * (kept < len(blocks)))
