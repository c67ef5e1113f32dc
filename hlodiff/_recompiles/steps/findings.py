"""Folds the causes of single recompiles into ranked findings."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from hlodiff._explain.compiles.retraces import kinds
from hlodiff._explain.compiles.retraces.causes import RecompileCause, distinct_lines
from hlodiff._explain.compiles.retraces.kinds import CauseKind
from hlodiff._explain.finding import Finding, Impact, hashed_key, same_finding
from hlodiff._inputs.torch_record import JAX_OPERATION, Record
from hlodiff._ledger.figures import Figures
from hlodiff._recompiles.steps.compile_times import CompileTimes
from hlodiff._recompiles.steps.diagnosis import Diagnosis
from hlodiff._wording import counted, duration, listed

_DOMINANT_SHARE = 0.9  # of a step's new instructions: only then does a finding get the step's compile time
_MOST_DETAILS = 2  # in one message
_MOST_SIZES = 4  # of a growing graph; more are given as a range
_LEAST_STEADY_READS = 3  # fewer are not worth a hint
_NO_LINE = "The dump has no line of yours for this, so the line given is the one that ran the graph."


@dataclass(frozen=True, slots=True)
class DiagnosedRecord:
    """One record, with what became known about it."""

    record: Record
    step: int | None  # unknown in a JAX dump
    diagnosis: Diagnosis
    log_cause: str | None = None


class RecompileFinding(NamedTuple):
    """A finding, and the records that it is about."""

    finding: Finding
    rows: tuple[DiagnosedRecord, ...]

    @property
    def instructions(self) -> int:
        """In all the graphs that recompiled."""
        return int(self.finding.impact.figures.compile_size)

    def to_dict(self) -> dict[str, Any]:
        records = [row.record.index for row in self.rows]
        return {**self.finding.to_dict(), "records": records, "instructions": self.instructions}


@dataclass
class _DraftFinding:
    kind: CauseKind
    finding: Finding  # with the locations so far, and as yet only its headline
    rows: list[DiagnosedRecord] = field(default_factory=list)
    details: dict[str, None] = field(default_factory=dict)

    def add(self, row: DiagnosedRecord, cause: RecompileCause) -> None:
        self.rows.append(row)
        self.finding = replace(
            self.finding, locations=distinct_lines((*self.finding.locations, *cause.locations))
        )
        if cause.detail:
            self.details[cause.detail] = None


def _bare_finding(cause: RecompileCause, record: Record) -> Finding:
    kind = cause.kind
    # These two are about a whole graph, whichever lines it holds.
    place = () if kind in (kinds.SAME_TEXT, kinds.GROWTH) else cause.locations[:1]
    return Finding(
        rule=kind.rule,
        severity="hint",
        state="new",
        module=record.name if record.is_jax else "",
        before=(),
        after=(),
        locations=cause.locations,
        message=kind.headline,
        advice=kind.advice_for(record.is_jax),
        key=hashed_key(kind.rule, (kind.headline, place)),
    )


def findings(
    rows: Sequence[DiagnosedRecord], times: CompileTimes, has_barriers: bool
) -> list[RecompileFinding]:
    """Warnings first, and the largest first."""
    compiled: Counter[int | None] = Counter()
    for row in rows:
        if row.record.new:
            compiled[row.step] += row.record.instructions
    found = [_finding(draft, times, compiled) for draft in _drafts(rows)]
    if has_barriers:
        found += _steady_reads(rows, {row.record.frame for each in found for row in each.rows})
    return sorted(found, key=lambda each: (each.finding.severity != "warning", -each.instructions))


def _drafts(rows: Sequence[DiagnosedRecord]) -> list[_DraftFinding]:
    drafts: defaultdict[tuple[CauseKind, str], list[_DraftFinding]] = defaultdict(list)
    for row in rows:
        for cause in row.diagnosis.causes:
            finding = _bare_finding(cause, row.record)
            alike = drafts[cause.kind, finding.module]
            draft = next((draft for draft in alike if same_finding(finding, draft.finding)), None)
            if draft is None:
                draft = _DraftFinding(cause.kind, finding)
                alike.append(draft)
            draft.add(row, cause)
    return [draft for alike in drafts.values() for draft in alike]


def _finding(draft: _DraftFinding, times: CompileTimes, compiled: Counter[int | None]) -> RecompileFinding:
    kind, first = draft.kind, draft.rows[0].record
    sentences = [f"{first.name}: {kind.headline_for(is_jax=True)}" if first.is_jax else kind.headline]
    sentences += list(draft.details)[:_MOST_DETAILS]
    if len(draft.details) > _MOST_DETAILS:
        sentences.append(f"({counted(len(draft.details) - _MOST_DETAILS, 'more change')} of this kind.)")
    if kind.rule == "graph-growth":
        sentences += _growth_sentences(draft, times)
    triggers = distinct_lines(row.record.frame for row in draft.rows)
    if triggers and not draft.finding.locations:
        sentences.append(_NO_LINE)
    sentences += _measured(draft.rows, times, compiled)
    is_warm_up = all(row.diagnosis.role == "warm-up" for row in draft.rows)
    is_minor = is_warm_up or kind is kinds.UNEXPLAINED or first.kind == JAX_OPERATION
    finding = replace(
        draft.finding,
        severity="hint" if is_minor else "warning",
        locations=draft.finding.locations or triggers,
        message=" ".join(sentences),
        count=len(draft.rows),
        impact=Impact(Figures(compile_size=sum(row.record.instructions for row in draft.rows))),
    )
    return RecompileFinding(finding, tuple(draft.rows))


def _growth_sentences(draft: _DraftFinding, times: CompileTimes) -> Iterator[str]:
    rows, separator = draft.rows, ", "
    if len(rows) > _MOST_SIZES:
        rows, separator = [rows[0], rows[-1]], " to "
    sizes = separator.join(f"{row.record.instructions:,}" for row in rows)
    line = next(iter(draft.finding.locations), None)
    copies = [str(row.diagnosis.copies) for row in rows if row.diagnosis.copies]
    if line and len(copies) == len(rows):
        counts = f"{separator.join(copies)} copies of it in {sizes} instructions"
        yield f"The state is carried by {line}, with {counts}."
    else:
        yield f"It has {sizes} instructions."
    reads = distinct_lines(row.record.frame for row in draft.rows if row.record.is_read)
    if reads and line:
        blamed = any("access tensor value" in (row.log_cause or "") for row in draft.rows)
        blame = ", though the log blames a value access there" if blamed else ""
        yield f"{listed(reads)} only forced it to run{blame}."
    if trimmed := [str(row.step) for row in draft.rows if row.step in times.trimmed]:
        when = f"{'steps' if len(trimmed) > 1 else 'step'} {listed(trimmed)}"
        yield f"TrimIrGraph fired in {when}: the graph had passed PyTorch/XLA's size limit."


def _measured(
    rows: Sequence[DiagnosedRecord], times: CompileTimes, compiled: Counter[int | None]
) -> Iterator[str]:
    own: Counter[int] = Counter()
    for row in rows:
        if row.step is not None:
            own[row.step] += row.record.instructions
    timed = [step for step in own if step in times.seconds and own[step] >= _DOMINANT_SHARE * compiled[step]]
    if not timed:
        return
    scope = counted(len(own), "step") if len(timed) == len(own) else f"{len(timed)} of its {len(own)} steps"
    seconds = sum(times.seconds[step] for step in timed)
    yield f"Measured compile time in {scope}: {duration(1e9 * seconds)}."


def _steady_reads(rows: Sequence[DiagnosedRecord], reported: set[str | None]) -> Iterator[RecompileFinding]:
    reads = defaultdict(list)
    for row in rows:
        if row.record.is_read and not row.diagnosis.causes:
            reads[row.record.frame].append(row)
    for line, group in reads.items():
        if line and line not in reported and len(group) >= _LEAST_STEADY_READS:
            finding = _bare_finding(RecompileCause(kinds.READ, locations=(line,)), group[0].record)
            message = f"{finding.message} It ran {len(group):,} times without a recompile."
            yield RecompileFinding(replace(finding, message=message, count=len(group)), tuple(group))
