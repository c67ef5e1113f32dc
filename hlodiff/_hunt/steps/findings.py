"""Folds the causes of single recompiles into ranked findings."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hlodiff._hunt.steps import causes as kinds
from hlodiff._hunt.steps.causes import Kind, lines
from hlodiff._hunt.steps.evidence import CompileTimes
from hlodiff._hunt.steps.explain import Verdict, is_read
from hlodiff._inputs.torch_dump import Record
from hlodiff._rules.finding import Severity
from hlodiff._wording import counted, duration, listed

_DOMINANT = 0.9  # of a step's new instructions: only then is the step's compile time laid on one finding
_JAX_OPERATIONS = re.compile(
    r"_(?:normal|uniform|randint|threefry|where|mean|reduce|one_hot|take|pad)\w*|add"
    r"|broadcast_in_dim|concatenate|convert_element_type|copy|dynamic_slice|gather|iota"
    r"|multiply|reshape|slice|squeeze|stage|subtract|transpose|true_divide"
)


@dataclass(frozen=True, slots=True)
class Row:
    """One record, with what became known about it."""

    record: Record
    step: int | None  # unknown in a JAX dump
    verdict: Verdict
    log_cause: str | None = None


@dataclass(frozen=True, slots=True)
class StepFinding:
    rule: str
    severity: Severity
    rows: tuple[Row, ...]
    locations: tuple[str, ...]
    message: str
    advice: str
    instructions: int  # in all the graphs that recompiled

    def to_dict(self) -> dict[str, Any]:
        return {
            "rule": self.rule,
            "severity": self.severity,
            "records": [row.record.index for row in self.rows],
            "locations": list(self.locations),
            "message": self.message,
            "advice": self.advice,
            "instructions": self.instructions,
        }


@dataclass
class _Fold:
    kind: Kind
    rows: list[Row] = field(default_factory=list)
    details: dict[str, None] = field(default_factory=dict)
    locations: dict[str, None] = field(default_factory=dict)


def findings(rows: Sequence[Row], times: CompileTimes, has_barriers: bool) -> list[StepFinding]:
    """Warnings first, and the largest first."""
    compiled: Counter[int | None] = Counter()
    for row in rows:
        compiled[row.step] += row.record.instructions * row.record.new
    found = [_finding(fold, times, compiled) for fold in _folds(rows)]
    if has_barriers:
        found += _steady_reads(rows, {row.record.frame for finding in found for row in finding.rows})
    return sorted(found, key=lambda finding: (finding.severity != "warning", -finding.instructions))


def _folds(rows: Sequence[Row]) -> list[_Fold]:
    folds: defaultdict[tuple[Kind, str], list[_Fold]] = defaultdict(list)
    for row in rows:
        for kind, detail, locations in row.verdict.causes:
            alike = folds[kind, row.record.name if row.record.kind == "jax" else ""]
            anywhere = kind in (kinds.SAME_TEXT, kinds.GROWTH) or not locations
            fold = next(
                (f for f in alike if anywhere or not f.locations or f.locations.keys() & locations), None
            )
            if fold is None:
                alike.append(fold := _Fold(kind))
            fold.rows.append(row)
            fold.details.update(dict.fromkeys([detail] if detail else []))
            fold.locations.update(dict.fromkeys(locations))
    return [fold for alike in folds.values() for fold in alike]


def _finding(fold: _Fold, times: CompileTimes, compiled: Counter[int | None]) -> StepFinding:
    kind, first = fold.kind, fold.rows[0].record
    jax = first.kind == "jax"
    sentences = [f"{first.name}:"] * jax + [kind.headline, *list(fold.details)[:2]]
    if len(fold.details) > 2:
        sentences.append(f"({counted(len(fold.details) - 2, 'more change')} of this kind.)")
    if kind.rule == "graph-growth":
        sentences += _growth_story(fold, times)
    triggers = lines(row.record.frame for row in fold.rows)
    if triggers and not fold.locations:
        sentences.append(
            "The dump has no line of yours for this, so the line given is the one that ran the graph."
        )
    sentences += _measured(fold.rows, times, compiled)
    once = all(row.verdict.role == "warm-up" for row in fold.rows)
    minor = once or kind is kinds.UNEXPLAINED or (jax and _is_jax_helper(first))
    return StepFinding(
        kind.rule,
        "hint" if minor else "warning",
        tuple(fold.rows),
        tuple(fold.locations) or triggers,
        " ".join(sentences),
        (jax and kind.jax_advice) or kind.advice,
        sum(row.record.instructions for row in fold.rows),
    )


def _growth_story(fold: _Fold, times: CompileTimes) -> Iterator[str]:
    rows = fold.rows if len(fold.rows) <= 4 else [fold.rows[0], fold.rows[-1]]
    joint = ", " if rows is fold.rows else " to "
    sizes = joint.join(f"{row.record.instructions:,}" for row in rows)
    line = next(iter(fold.locations), None)
    copies = [str(row.verdict.copies) for row in rows if row.verdict.copies]
    if line and len(copies) == len(rows):
        counts = f"{joint.join(copies)} copies of it in {sizes} instructions"
        yield f"The state is carried by {line}, with {counts}."
    else:
        yield f"It has {sizes} instructions."
    bystanders = lines(row.record.frame for row in fold.rows if is_read(row.record))
    if bystanders and line:
        blamed = any("access tensor value" in (row.log_cause or "") for row in fold.rows)
        blame = ", though the log blames a value access there" if blamed else ""
        yield f"{listed(bystanders)} only forced it to run{blame}."
    if trimmed := [str(row.step) for row in fold.rows if row.step in times.trimmed]:
        yield f"TrimIrGraph fired in step {listed(trimmed)}: the graph had passed PyTorch/XLA's size limit."


def _measured(rows: Sequence[Row], times: CompileTimes, compiled: Counter[int | None]) -> Iterator[str]:
    own: Counter[int] = Counter()
    for row in rows:
        if row.step is not None:
            own[row.step] += row.record.instructions
    steps = [
        step for step, size in own.items() if step in times.seconds and size >= _DOMINANT * compiled[step]
    ]
    if steps:
        scope = (
            counted(len(own), "step") if len(steps) == len(own) else f"{len(steps)} of its {len(own)} steps"
        )
        yield f"Measured compile time in {scope}: {duration(1e9 * sum(times.seconds[s] for s in steps))}."


def _steady_reads(rows: Sequence[Row], reported: set[str | None]) -> Iterator[StepFinding]:
    reads = defaultdict(list)
    for row in rows:
        if is_read(row.record) and not row.verdict.causes:
            reads[row.record.frame].append(row)
    for line, group in reads.items():
        if line and line not in reported and len(group) > 2:
            message = f"{kinds.READ.headline} It ran {len(group):,} times without a recompile."
            yield StepFinding(kinds.READ.rule, "hint", tuple(group), (line,), message, kinds.READ.advice, 0)


def _is_jax_helper(record: Record) -> bool:
    """JAX compiles each operation that runs outside jit as a module of its own."""
    return record.instructions == 1 or bool(_JAX_OPERATIONS.fullmatch(record.name.removeprefix("jit_")))
