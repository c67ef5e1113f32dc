"""Findings as cards, for every command that has some."""

from __future__ import annotations

from collections.abc import Sequence

from hlodiff._explain.finding import Finding
from hlodiff._report import summary
from hlodiff._report.document import Card, Code, Source, Text, Tone
from hlodiff._wording import clipped, listed

_MOST_LOCATIONS = 4
_SUBJECT_WIDTH = 44


def finding_card(finding: Finding, number: int | None, kind: str, context: Sequence[str] = ()) -> Card:
    """`kind` is what the finding is called here, such as `resolved warning`; `context` says where or when."""
    body: list[Text | Code | Source] = [Source(location) for location in finding.locations[:1]]
    others = listed(finding.locations[1:], _MOST_LOCATIONS)
    if where := "; ".join(filter(None, (*context, summary.repeats(finding), others and f"also {others}"))):
        body.append(Text(where, "quiet"))
    body += [Text(line) for line in finding.message.split("\n")]
    body += [Text(effect, bullet=True) for effect in finding.effects]
    if finding.advice and finding.state != "resolved":
        body.append(Text(f"Try: {finding.advice}", "advice", backticks=True))
    label = f"{number}. {kind}" if number else kind
    return Card(label, finding.rule, _subject(finding), summary.cost(finding), _tone(kind), body, noun=kind)


def _subject(finding: Finding) -> str:
    """As many kernels as leave room for the cost on the same line."""
    choices = [summary.kernels(finding, most) for most in (3, 2, 1)]
    return next((text for text in choices if len(text) <= _SUBJECT_WIDTH), clipped(choices[-1], 70))


def _tone(kind: str) -> Tone:
    if kind.startswith("resolved"):
        return "good"
    return "warning" if kind == "warning" else "hint" if kind == "hint" else "strong"
