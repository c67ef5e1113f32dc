"""The terminal report: one screen that says what changed, and counts what it leaves out."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._explain.finding import Finding
from hlodiff._report import suite, summary, totals
from hlodiff._report.moves import Move, estimated_moves, real_moves
from hlodiff._report.screen import Screen
from hlodiff._report.sheet import Sheet
from hlodiff._wording import clipped, counted, listed, one_line

_COLOURS = {"warning": "red", "hint": "yellow", "resolved warning": "green", "resolved hint": "green"}
# What the findings leave of the screen for the sections below them.
_LINES_FOR_TIMINGS = 11
_LINES_FOR_CHANGES = 7
_WIDTH_FOR_SPREAD = 100


def plain_text(diff: Diff) -> str:
    screen = Screen(110)
    write_diff(screen, diff, False)
    return str(screen)


def write_diff(screen: Screen, diff: Diff, show_all: bool) -> None:
    sheet = Sheet(screen, show_all)
    warned = any(finding.is_new_warning for finding in diff.findings)
    verdict = summary.verdict(diff)
    sheet.paragraphs([f"Verdict: {verdict}."], 4, "red" if warned else "green" if diff.identical else "bold")
    _write_modules(sheet, diff)
    sheet.paragraphs(summary.overview(diff.modules), 5)
    sheet.paragraphs(summary.caveats(diff), 9, "dim")
    timed = diff.attributed is not None or any(module.timing for module in diff.modules)
    spare = (_LINES_FOR_TIMINGS if timed else 0) + (0 if warned else _LINES_FOR_CHANGES)
    _write_diff_findings(sheet, diff, spare)
    if timed:
        _write_timings(sheet, diff)
    _write_changes(sheet, diff, brief=warned)
    if show_all:
        _write_totals(screen, diff)
    sheet.close()


def write_findings(screen: Screen, findings: Sequence[Finding], show_all: bool) -> None:
    """The findings of one build, below whatever the screen already holds."""
    sheet = Sheet(screen, show_all)
    warnings = [f for f in findings if f.severity == "warning" and not f.accepted]
    chosen = findings if show_all else warnings or [f for f in findings if not f.accepted][:5]
    several = len({finding.module for finding in findings}) > 1

    def label(finding: Finding) -> str:
        return f"accepted {finding.severity}" if finding.accepted else finding.severity

    shown = _write_list(sheet, chosen, label, lambda f: f.module if several else "")
    rest = [label(finding) for finding in findings if id(finding) not in shown]
    sheet.hidden += [counted(rest.count(name), name) for name in dict.fromkeys(rest)]
    sheet.close()


def _write_modules(sheet: Sheet, diff: Diff) -> None:
    draft = sheet.draft()
    if rows := suite.model_rows(diff):
        shown = rows if sheet.show_all else rows[:10]
        draft.table(suite.HEADER, shown, "<<>><")
        sheet.count(len(rows) - len(shown), "more model")
        if not sheet.show_all:
            sheet.put(draft, 11)
            return
    telling = [m for m in diff.modules if m.status != "same" or m.timing or len(diff.modules) == 1]
    modules = diff.modules if sheet.show_all else telling[: 6 if draft.width >= 80 else 2]
    for module in modules:
        facts = summary.module_facts(module)
        fitting = max(
            (n for n in range(1, len(facts) + 1) if len("   ".join(facts[:n])) <= draft.width), default=1
        )
        draft.add("   ".join(facts[:fitting]), hang=3)
        if facts[fitting:]:
            draft.add("   ".join(facts[fitting:]), indent=3)
    sheet.put(draft, 10)
    sheet.count(len(telling) - len(modules), "more module")


def _write_diff_findings(sheet: Sheet, diff: Diff, spare: int) -> None:
    models, rules = suite.models_of_findings(diff), suite.shared_rules(diff)
    reach = {id(shared.findings[0]): shared.reach for shared in rules}
    chosen = summary.leading(diff.findings)
    if rules:
        gathered = [f for shared in rules for f in shared.findings[: None if sheet.show_all else 1]]
        chosen = gathered + [finding for finding in chosen if not finding.is_new_warning]
    if sheet.show_all:
        chosen = list({id(finding): finding for finding in (*chosen, *diff.findings)}.values())

    def place(finding: Finding) -> str:
        module = "/".join(filter(None, (models.get(id(finding)), finding.module)))
        if id(finding) in reach:
            return f"{reach[id(finding)]}. Worst: {module}"
        return module if len(diff.modules) > 1 else ""

    shown = _write_list(sheet, chosen, summary.kind, place, spare)
    sheet.hidden[:0] = summary.kinds(finding for finding in diff.findings if id(finding) not in shown)


def _write_list(
    sheet: Sheet,
    findings: Sequence[Finding],
    label: Callable[[Finding], str],
    place: Callable[[Finding], str],
    spare: int = 0,
) -> set[int]:
    """Findings in full while there is room, then by their first line. Returns the ids of those shown."""
    shown: set[int] = set()
    brief = False
    for number, finding in enumerate(findings, 1):
        draft = sheet.draft()
        if sheet.screen.lines[-1:] not in ([], [""]):
            draft.add()
        _write_heading(draft, f"{number}. {label(finding)}", finding, _COLOURS.get(label(finding), "bold"))
        heading = [line for line in draft.lines if line]
        _write_body(sheet, draft, finding, place(finding))
        waiting = min(len(findings) - number, 4)
        if number == 1 or (not brief and len(draft.lines) <= sheet.room - spare - waiting):
            sheet.put(draft, 18)
        elif len(heading) < sheet.room - spare:
            sheet.screen.lines += heading if brief else ["", *heading]
            brief = True
        else:
            break
        shown.add(id(finding))
    if brief:
        sheet.hidden.append("details")
    return shown


def _write_heading(draft: Screen, label: str, finding: Finding, style: str) -> None:
    right = "   ".join(filter(None, (summary.cost(finding), *map(one_line, finding.locations[:1]))))
    for most in (3, 2, 1):
        left = "  ".join(
            filter(None, (label, finding.rule, clipped(one_line(summary.kernels(finding, most)), 70)))
        )
        if len(left) + len(right) + 3 <= draft.width:
            break
    else:  # too long for one line
        draft.add(left, style, hang=3)
        if right:
            draft.add(right, style, 3)
        return
    draft.add(left + right.rjust(max(min(draft.width, 100) - len(left), len(right) + 3)), style)


def _write_body(sheet: Sheet, draft: Screen, finding: Finding, place: str) -> None:
    others = listed(finding.locations[1:], 20 if sheet.show_all else 2)
    if context := "; ".join(filter(None, (place, summary.repeats(finding), others and f"also {others}"))):
        draft.add(sheet.short(context, 300), "dim", 3)
    for line in sheet.short(finding.message, 600).split("\n"):
        draft.add(line, indent=3)
    effects = finding.effects if sheet.show_all else finding.effects[:3]
    for effect in effects:
        draft.add(f"- {sheet.short(effect, 240)}", indent=3, hang=2)
    if more := len(finding.effects) - len(effects):
        draft.add(f"- and {counted(more, 'more effect')}", "dim", 3)
    if finding.advice and finding.state != "resolved":
        draft.add(f"Try: {finding.advice}", "cyan", 3)


def _write_timings(sheet: Sheet, diff: Diff) -> None:
    timed = [module for module in diff.modules if module.timing]
    lines = [""]
    for module in timed if sheet.show_all else timed[:1]:
        lines.append(
            f"Time of {summary.title(module)}: {' '.join(summary.timing_lines(module)) or 'not measured.'}"
        )
    draft = sheet.draft()
    for line in (*lines, *filter(None, [summary.attribution(diff)])):
        draft.add(line)
    sheet.put(draft, 8)
    moves = real_moves(diff.modules)
    shown = moves[: max(min(sheet.room - 1, len(moves) if sheet.show_all else 5), 0)]
    if shown:
        header = ["change", "time", "spread", "status", "kernels", "scope"]
        rows = [
            [m.amount, m.span, summary.spread(m.group.times), m.status, _named(m, diff), m.where]
            for m in shown
        ]
        if sheet.screen.width < _WIDTH_FOR_SPREAD:
            for row in (header, *rows):
                del row[2]
        sheet.screen.table(header, rows, "<<<".rjust(len(header), ">"), 3)
    sheet.count(len(moves) - len(shown), "more measured change")


def _write_changes(sheet: Sheet, diff: Diff, brief: bool) -> None:
    outside = [_in_module(change, m, diff) for m in diff.modules for change in m.other_changes]
    moves = estimated_moves(diff.modules)
    blocks = [[(f"- {sheet.short(change, 200)}", "", 3)] for change in outside]
    shown = _write_blocks(sheet, "Changes outside kernels:", blocks, 0 if brief else 3 if moves else 10)
    sheet.count(len(outside) - shown, "other change")
    blocks = [_change(sheet, move, diff) for move in (moves if sheet.show_all else moves[:6])]
    shown = _write_blocks(sheet, "Kernel changes, by estimated traffic:", blocks, 3 if brief else 6)
    sheet.count(sum(move.count for move in moves[shown:]), "differing kernel group")


def _write_totals(screen: Screen, diff: Diff) -> None:
    for module in diff.modules:
        if module.status == "changed" and (rows := totals.rows(module)):
            screen.add()
            screen.add(f"Totals of {summary.title(module)}:", "bold")
            screen.table(totals.HEADER, rows, "<>>", 3)
            if buffers := totals.grown_buffers(module):
                screen.add(buffers, indent=3)


def _change(sheet: Sheet, move: Move, diff: Diff) -> list[tuple[str, str, int]]:
    where = f"  ({move.where})" if move.where else ""
    first = sheet.short(f"{move.amount:<10} {move.group.status}  {_named(move, diff)}{where}", 200)
    return [(first, "", 3), *([(sheet.short(move.what, 170), "dim", 14)] if move.what else [])]


def _write_blocks(
    sheet: Sheet, title: str, blocks: Sequence[Sequence[tuple[str, str, int]]], most: int
) -> int:
    """As many as fit under a title; a block is lines of text, style and indent. Returns how many."""
    shown = 0
    for block in blocks if sheet.show_all else blocks[:most]:
        draft = sheet.draft()
        if not shown:
            draft.add()
            draft.add(title, "bold")
        for text, style, indent in block:
            draft.add(text, style, indent if draft.width >= 60 else min(indent, 5), hang=2)
        if len(draft.lines) > sheet.room:
            break
        sheet.screen.lines += draft.lines
        shown += 1
    return shown


def _named(move: Move, diff: Diff) -> str:
    return _in_module(move.kernels, move.module, diff)


def _in_module(text: str, module: ModuleDiff, diff: Diff) -> str:
    return f"{summary.title(module)}: {text}" if len(diff.modules) > 1 else text
