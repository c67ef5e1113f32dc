"""The reports of `bisect`, `cure`, `reduce` and `envs`."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from hlodiff._report.document import ALL, Code, Column, Document, Row, Section, Text, numbers
from hlodiff._wording import counted, duration, listed, size

if TYPE_CHECKING:
    from hlodiff._experiments.bisect import Bisection
    from hlodiff._experiments.cure import CompiledCost, Cure, Cures
    from hlodiff._experiments.reduce import Reduction
    from hlodiff._explain.finding import Finding

_MOST_SKIPPED = 8  # releases named in a sentence
_MOST_CURES = 5  # the best come first, and five fit a screen beside the rejected flags


def _subject(finding: Finding | None, module: str) -> str:
    place = f" at {finding.locations[0]}" if finding and finding.locations else ""
    return f"{finding.rule if finding else 'the slowdown'} in {module}{place}"


def bisection_dict(result: Bisection) -> dict[str, Any]:
    return {
        "last_good": result.last_good,
        "first_bad": result.first_bad,
        "cause": result.cause,
        "undecided": list(result.undecided),
        "tried": [asdict(tried) for tried in result.tried],
        "crossed": [asdict(crossing) for crossing in result.crossed],
        "module": result.module,
        "finding": result.finding and result.finding.to_dict(),
    }


def _release_found(result: Bisection) -> tuple[str, str]:
    """The answer, and the sentence after it."""
    subject = _subject(result.finding, result.module)
    good, bad = result.last_good, result.first_bad
    if result.undecided:
        low, high, did = (bad, good, "fixed") if result.reverse else (good, bad, "brought")
        skipped = f"It may be one that was skipped: {listed(result.undecided, _MOST_SKIPPED)}."
        return f"A release after jax {low}, up to {high}, {did} {subject}.", skipped
    if bad is None:
        advice = "Add -- COMMAND to record your program with each release."
        if result.cause is None:
            return (
                f"Neither release compiles the other's input, so the one that brought {subject} is unknown.",
                advice,
            )
        return f"The input brought {subject}, so compiling it again cannot tell the release.", advice
    if result.reverse:
        return f"jax {good} fixed {subject}.", f"jax {bad} still has it."
    return f"jax {bad} brought {subject}.", f"jax {good} is the last without it."


def bisection_report(result: Bisection) -> Document:
    answer, rest = _release_found(result)
    if result.inferred:
        rest += " That holds if your program was the same in both builds; -- COMMAND checks it."
    causes = {
        "compiler": "The cause is in the compiler: one input is good on one side and bad on the other.",
        "front end": "The cause is in the front end, or an edit of yours: it lies in the input itself.",
        None: "Whether the compiler or the front end is the cause is unknown.",
    }
    rows = [
        Row(
            [t.jax, t.verdict, duration(t.run_ns) if t.run_ns else ""],
            t.reason,
            "warning" if t.verdict == "bad" else "plain",
        )
        for t in result.tried
    ]
    crossed = [
        Text(
            f"The {c.input} input with jax {c.jax}: {': '.join(filter(None, (c.verdict, c.reason)))}.",
            indent=1,
        )
        for c in result.crossed
    ]
    return [
        Section([Text(answer, "strong"), Text(rest)]),
        Section([Text(causes[result.cause]), *crossed]),
        Section(rows, columns=[Column("jax"), Column("verdict"), *numbers("a call")], noun="release"),
    ]


def cures_dict(result: Cures) -> dict[str, Any]:
    return {
        "cures": [{"flags": list(c.flags), "checked": c.checked, **asdict(c.cost)} for c in result.cures],
        "control": asdict(result.cost),
        "rejected": [asdict(rejected) for rejected in result.rejected],
        **{key: getattr(result, key) for key in ("tried", "failed", "untried", "jax", "module")},
        "finding": result.finding.to_dict(),
    }


def cures_report(result: Cures) -> Document:
    subject = f"{_subject(result.finding, result.module)}, with jax {result.jax}"
    answer = f"{counted(len(result.cures), 'cure') if result.cures else 'No cure found'} for {subject}."
    rejected = [Text(f"{' '.join(r.flags)}: {r.reason}", bullet=True) for r in result.rejected]
    return [
        Section([Text(answer, "strong")]),
        *(_cure(number, cure, result.cost) for number, cure in enumerate(result.cures, 1)),
        Section(rejected, "These hide the warning, but are no cure", noun="flag", most=_MOST_CURES),
        Section([Text(_trials(result), backticks=True)]),
    ]


def _cure(number: int, cure: Cure, without: CompiledCost) -> Section:
    blocks = [
        Code(f"{number}. {shlex.join(cure.flags)}", noun="more cure"),
        Text(_effect(without, cure.cost), indent=3),
        Text(_check(cure), "quiet", indent=3),
    ]
    return Section(blocks, noun="", most=ALL if number <= _MOST_CURES else 0)


def _trials(result: Cures) -> str:
    """How far the search went, and what to do next."""
    text = counted(result.tried, "trial")
    text += f", of which {result.failed} did not compile." if result.failed else "."
    if result.untried:
        how = "A larger --budget" if result.out_of_time else "--all"
        text += f" {how} goes on to {result.untried} less likely ones."
    if result.cures:
        where = "XLA_FLAGS"
        if any(flag.startswith("--xla_tpu_") for cure in result.cures for flag in cure.flags):
            where += " (--xla_tpu_ ones in LIBTPU_INIT_ARGS)"
        text += f" A flag goes in {where}, and then holds for all your modules."
    elif not result.untried:
        text += " Flags were not combined. `hlodiff reduce` makes a bug report."
    return text


def _effect(before: CompiledCost, after: CompiledCost) -> str:
    parts = [f"Estimated time {duration(before.estimated_ns)} -> {duration(after.estimated_ns)}"]
    if before.peak_memory_bytes is not None and after.peak_memory_bytes is not None:
        parts.append(f"peak memory {size(before.peak_memory_bytes)} -> {size(after.peak_memory_bytes)}")
    if before.run_ns and after.run_ns:
        parts.append(f"measured {duration(before.run_ns)} -> {duration(after.run_ns)}")
    return f"{', '.join(parts)}."


def _check(cure: Cure) -> str:
    if cure.checked == "ran":
        return "It ran, with the same outputs on generated inputs."
    return "It was only compiled, not run: check your results and your time with it."


def reduction_dict(result: Reduction, file: str, report: str) -> dict[str, Any]:
    return {
        **{key: getattr(result, key) for key in ("instructions_before", "instructions_after", "trials")},
        "file": file,
        "report": report,
        "finding": result.finding.to_dict(),
    }


def reduction_report(result: Reduction, file: str, report: str) -> Document:
    sizes = f"{result.instructions_before:,} -> {counted(result.instructions_after, 'instruction')}"
    lines = [
        Text(
            f"{sizes} in {counted(result.trials, 'trial')}, and it still shows {result.finding.rule}.",
            "strong",
        ),
        Text(result.finding.message),
    ]
    if result.out_of_time:
        lines.append(Text("The time ran out. A larger --budget may make it smaller."))
    return [Section(lines), Section([Code(f"The module:      {file}"), Code(f"The bug report:  {report}")])]


def environments_report(environments: list[dict[str, Any]], home: str) -> Document:
    if not environments:
        return [Section([Text(f"No environments in {home}.")])]
    rows = [Row([e["name"], e["jax"], e["kind"], size(e["bytes"])]) for e in environments]
    columns = [Column("name"), Column("jax"), Column("for"), *numbers("size")]
    closing = (
        f"They are in {home}. Their files are mostly links into uv's cache, which `uv cache clean` empties."
    )
    return [
        Section(rows, columns=columns, noun="environment"),
        Section([Text(closing, "quiet", backticks=True)]),
    ]
