"""Folds the causes of single recompiles into ranked findings."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hlodiff._explain.finding import Severity
from hlodiff._inputs.torch_record import JAX_OPERATION, Record
from hlodiff._recompiles.steps import causes as kinds
from hlodiff._recompiles.steps.causes import Cause, Kind, lines
from hlodiff._recompiles.steps.evidence import CompileTimes
from hlodiff._recompiles.steps.explain import Verdict
from hlodiff._wording import counted, duration, listed

_DOMINANT = 0.9  # of a step's new instructions: only then is the step's compile time laid on one finding
_DETAILS_TOLD = 2
_SIZES_TOLD = 4
_STEADY_READS = 3  # fewer are not worth a hint
_NO_LINE = "The dump has no line of yours for this, so the line given is the one that ran the graph."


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

    def takes(self, cause: Cause) -> bool:
        if self.kind in (kinds.SAME_TEXT, kinds.GROWTH) or not cause.locations or not self.locations:
            return True
        return not self.locations.keys().isdisjoint(cause.locations)

    def add(self, row: Row, cause: Cause) -> None:
        self.rows.append(row)
        self.locations.update(dict.fromkeys(cause.locations))
        if cause.detail:
            self.details[cause.detail] = None


def findings(rows: Sequence[Row], times: CompileTimes, has_barriers: bool) -> list[StepFinding]:
    """Warnings first, and the largest first."""
    compiled: Counter[int | None] = Counter()
    for row in rows:
        if row.record.new:
            compiled[row.step] += row.record.instructions
    found = [_finding(fold, times, compiled) for fold in _folds(rows)]
    if has_barriers:
        found += _steady_reads(rows, {row.record.frame for finding in found for row in finding.rows})
    return sorted(found, key=lambda finding: (finding.severity != "warning", -finding.instructions))


def _folds(rows: Sequence[Row]) -> list[_Fold]:
    folds: defaultdict[tuple[Kind, str], list[_Fold]] = defaultdict(list)
    for row in rows:
        function = row.record.name if row.record.is_jax else ""
        for cause in row.verdict.causes:
            alike = folds[cause.kind, function]
            fold = next((fold for fold in alike if fold.takes(cause)), None)
            if fold is None:
                fold = _Fold(cause.kind)
                alike.append(fold)
            fold.add(row, cause)
    return [fold for alike in folds.values() for fold in alike]


def _finding(fold: _Fold, times: CompileTimes, compiled: Counter[int | None]) -> StepFinding:
    kind, first = fold.kind, fold.rows[0].record
    sentences = [f"{first.name}: {kind.headline}" if first.is_jax else kind.headline]
    sentences += list(fold.details)[:_DETAILS_TOLD]
    if len(fold.details) > _DETAILS_TOLD:
        sentences.append(f"({counted(len(fold.details) - _DETAILS_TOLD, 'more change')} of this kind.)")
    if kind.rule == "graph-growth":
        sentences += _growth_story(fold, times)
    triggers = lines(row.record.frame for row in fold.rows)
    if triggers and not fold.locations:
        sentences.append(_NO_LINE)
    sentences += _measured(fold.rows, times, compiled)
    once = all(row.verdict.role == "warm-up" for row in fold.rows)
    minor = once or kind is kinds.UNEXPLAINED or first.kind == JAX_OPERATION
    return StepFinding(
        rule=kind.rule,
        severity="hint" if minor else "warning",
        rows=tuple(fold.rows),
        locations=tuple(fold.locations) or triggers,
        message=" ".join(sentences),
        advice=kind.jax_advice if first.is_jax and kind.jax_advice else kind.advice,
        instructions=sum(row.record.instructions for row in fold.rows),
    )


def _growth_story(fold: _Fold, times: CompileTimes) -> Iterator[str]:
    rows, joint = fold.rows, ", "
    if len(rows) > _SIZES_TOLD:
        rows, joint = [rows[0], rows[-1]], " to "
    sizes = joint.join(f"{row.record.instructions:,}" for row in rows)
    line = next(iter(fold.locations), None)
    copies = [str(row.verdict.copies) for row in rows if row.verdict.copies]
    if line and len(copies) == len(rows):
        counts = f"{joint.join(copies)} copies of it in {sizes} instructions"
        yield f"The state is carried by {line}, with {counts}."
    else:
        yield f"It has {sizes} instructions."
    bystanders = lines(row.record.frame for row in fold.rows if row.record.is_read)
    if bystanders and line:
        blamed = any("access tensor value" in (row.log_cause or "") for row in fold.rows)
        blame = ", though the log blames a value access there" if blamed else ""
        yield f"{listed(bystanders)} only forced it to run{blame}."
    if trimmed := [str(row.step) for row in fold.rows if row.step in times.trimmed]:
        when = f"{'steps' if len(trimmed) > 1 else 'step'} {listed(trimmed)}"
        yield f"TrimIrGraph fired in {when}: the graph had passed PyTorch/XLA's size limit."


def _measured(rows: Sequence[Row], times: CompileTimes, compiled: Counter[int | None]) -> Iterator[str]:
    own: Counter[int] = Counter()
    for row in rows:
        if row.step is not None:
            own[row.step] += row.record.instructions
    timed = [step for step in own if step in times.seconds and own[step] >= _DOMINANT * compiled[step]]
    if not timed:
        return
    scope = counted(len(own), "step") if len(timed) == len(own) else f"{len(timed)} of its {len(own)} steps"
    seconds = sum(times.seconds[step] for step in timed)
    yield f"Measured compile time in {scope}: {duration(1e9 * seconds)}."


def _steady_reads(rows: Sequence[Row], reported: set[str | None]) -> Iterator[StepFinding]:
    reads = defaultdict(list)
    for row in rows:
        if row.record.is_read and not row.verdict.causes:
            reads[row.record.frame].append(row)
    for line, group in reads.items():
        if line and line not in reported and len(group) >= _STEADY_READS:
            yield StepFinding(
                rule=kinds.READ.rule,
                severity="hint",
                rows=tuple(group),
                locations=(line,),
                message=f"{kinds.READ.headline} It ran {len(group):,} times without a recompile.",
                advice=kinds.READ.advice,
                instructions=0,
            )
