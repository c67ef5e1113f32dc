"""Findings as cards, for every command that has some."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hlodiff._compare.result import Verdict
from hlodiff._compare.waterfall import busy_ns
from hlodiff._explain.finding import Finding
from hlodiff._report import summary
from hlodiff._report.document import Card, Code, Source, Text, Tone
from hlodiff._report.origin import edit_place
from hlodiff._report.verdict import slower_only_without_launches
from hlodiff._wording import clipped, duration, listed, percent, size

FINDING_HEADINGS = 4  # that keep their room on a first screen, however much the first finding has to say
_MOST_LOCATIONS = 4  # besides the first; they fill about a line
_SUBJECT_WIDTH = 30  # characters of kernel names that leave room for the cost on a heading
_LONGEST_SUBJECT = 70  # characters, for a single name that is longer than that
_ABOUT_ALL = 1.1  # of a rise; beyond that, gains elsewhere have made up for a part of it


def finding_card(
    finding: Finding,
    number: int | None,
    kind: str,
    context: Sequence[str] = (),
    quoted: str = "",
    two_builds: bool = True,
    totals: Verdict | None = None,
) -> Card:
    """`kind` is what it is called here, such as `resolved warning`, and `quoted` its first line's text.

    `context` holds further facts, such as its module. With `totals`, its cost is also given as a share.
    """
    main_cost, *costs = _costs(finding, two_builds and finding.state != "existing", totals) or [""]
    others = listed(finding.locations[1:], _MOST_LOCATIONS)
    place = edit_place(finding.edit) if finding.edit and not finding.edit.drift else ""
    edit = f"downstream of the edit at {place}" if place and place not in finding.locations[:1] else ""
    facts = (*context, *costs, summary.repeats(finding), others and f"also {others}", edit)
    body: list[Text | Code | Source] = [Source(location, quoted) for location in finding.locations[:1]]
    if any(facts):
        body.append(Text("; ".join(filter(None, facts)), "quiet"))
    body += [Text(line) for line in finding.message.split("\n")]
    body += [Text(effect, bullet=True) for effect in finding.effects]
    if finding.advice and finding.state != "resolved":
        body.append(Text(f"Try: {finding.advice}", "advice", backticks=True))
    label = f"{number}. {kind}" if number else kind
    return Card(label, finding.rule, _subject(finding), main_cost, _tone(kind), body, noun=kind)


def _costs(finding: Finding, is_change: bool, totals: Verdict | None) -> list[str]:
    """Time, memory and traffic. The one that matters most comes first, with its share."""
    times = list(_times(finding, is_change, totals))
    memory = [f"{size(finding.memory_bytes, is_change)} at the peak"] if finding.memory_bytes else []
    account = finding.significance.account
    # An unrolled loop often runs faster. That gain must not head the warning about its size.
    gains_time = account == "compiles" and (finding.estimated_ns or 0) < 0 < (finding.memory_bytes or 0)
    costs = [*memory, *times] if account == "memory" or gains_time else [*times, *memory]
    if costs and (share := _share(finding, is_change, totals)):
        costs[0] += f" ({share})"
    if finding.estimated_bytes and (is_change or not costs):
        costs.append(f"{size(finding.estimated_bytes, is_change)} of traffic")
    return costs


def _share(finding: Finding, is_change: bool, totals: Verdict | None) -> str:
    """Of the job's rise, or for one build of its total. Empty if the job's total did not rise."""
    account, share = finding.significance.account, finding.significance.share_of_rise
    if not share or totals is None or account not in ("time", "memory") or finding.state == "resolved":
        return ""
    if not is_change:
        return f"{percent(min(share, 1))} of {'the time' if account == 'time' else 'it'}"
    if (totals.time if account == "time" else totals.memory) != "up":
        return ""
    if share > _ABOUT_ALL:
        return "more than the whole rise"
    return f"{'all' if round(share, 2) >= 1 else percent(share)} of the rise"


def _times(finding: Finding, is_change: bool, totals: Verdict | None) -> Iterator[str]:
    estimated = finding.impact.figures.ns if finding.state == "existing" else finding.estimated_ns or 0
    busy = busy_ns(finding) or 0
    job_hides_it = totals is not None and slower_only_without_launches(totals)
    launches_hide_it = estimated <= 0 < busy or (job_hides_it and busy > estimated)
    if finding.measured_ns is not None and finding.state != "existing":
        unsure = ", unconfirmed" if is_change and finding.real is False else ""
        yield f"measured {duration(finding.measured_ns, is_change)}{unsure}"
    elif is_change and finding.state == "new" and launches_hide_it:
        yield f"est. {duration(busy, True)} without launches"
        if round(estimated):
            yield f"{duration(estimated, True)} with launches"
    elif round(estimated):
        yield f"est. {duration(estimated, is_change)}"


def _subject(finding: Finding) -> str:
    """As many kernels as leave room for the cost on the same line."""
    choices = [summary.kernels(finding, most) for most in (3, 2, 1)]
    return next(
        (text for text in choices if len(text) <= _SUBJECT_WIDTH), clipped(choices[-1], _LONGEST_SUBJECT)
    )


def _tone(kind: str) -> Tone:
    if kind.startswith("resolved"):
        return "good"
    return "warning" if kind == "warning" else "hint" if kind == "hint" else "strong"
