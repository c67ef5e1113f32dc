"""Reads a dump, its log and its metrics, and puts the answer of `hlodiff steps` together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File
from hlodiff._inputs.torch_log import read_log
from hlodiff._recompiles.steps.compile_times import CompileTimes, compile_times
from hlodiff._recompiles.steps.debug_log import log_remarks
from hlodiff._recompiles.steps.diagnosis import Diagnoser
from hlodiff._recompiles.steps.findings import DiagnosedRecord, RecompileFinding, findings
from hlodiff._recompiles.steps.numbering import StepBasis, StepNumbering, number_steps
from hlodiff._recompiles.steps.run import TrainingRun
from hlodiff._recompiles.steps.source import open_dump


@dataclass(frozen=True)
class Steps:
    source: str
    basis: StepBasis
    rows: tuple[DiagnosedRecord, ...]
    findings: tuple[RecompileFinding, ...]
    after_loop: int | None  # the step number given to what follows the loop
    compile_seconds: Mapping[int, float]  # by step
    remarks: tuple[str, ...]  # what the log and the metrics say
    notes: tuple[str, ...]  # about the input

    @property
    def is_jax(self) -> bool:
        return self.rows[0].record.is_jax

    @cached_property
    def by_step(self) -> dict[int | None, list[DiagnosedRecord]]:
        steps = defaultdict(list)
        for row in self.rows:
            steps[row.step].append(row)
        return dict(steps)

    @cached_property
    def largest_compiles(self) -> set[int]:
        """The index of each step's largest new graph."""
        records = ([row.record for row in rows] for rows in self.by_step.values())
        return {max(step, key=lambda r: (r.new, r.instructions)).index for step in records}

    def to_dict(self) -> dict[str, Any]:
        times = sorted(self.compile_seconds.items())
        return {
            "steps_from": self.basis,
            "records": [_record_dict(row) for row in self.rows],
            "findings": [finding.to_dict() for finding in self.findings],
            "compile_times": [{"step": step, "seconds": seconds} for step, seconds in times],
            "remarks": list(self.remarks),
        }


def _record_dict(row: DiagnosedRecord) -> dict[str, Any]:
    record, nearest = row.record, row.diagnosis.nearest
    return {
        "index": record.index,
        "line": record.line,
        "step": row.step,
        "graph_hash": record.graph_hash,
        "new": record.new,
        "role": row.diagnosis.role,
        "name": record.name or None,
        "frame": record.frame,
        "instructions": record.instructions,
        "nearest": nearest.index if nearest else None,
        "log_cause": row.log_cause,
    }


def explain_steps(path: str, log: str | None = None, metrics: str | None = None) -> Steps:
    """`path` is a PyTorch/XLA dump, or a JAX dump folder."""
    source = open_dump(path)
    if source.is_jax and (log or metrics):
        problem = "--log and --metrics go with a PyTorch/XLA dump, and this is none. Leave them out."
        raise HloDiffError(f"{path}: {problem}")
    records = source.dump.records
    numbering = StepNumbering("none", list(range(len(records)))) if source.is_jax else number_steps(records)
    logged = read_log(File.at(log)) if log else None
    times = compile_times(metrics, records, numbering) if metrics else CompileTimes()
    diagnoser = Diagnoser(TrainingRun(records, numbering, source.read))
    rows = [
        DiagnosedRecord(
            record=record,
            step=None if source.is_jax else numbering.steps[record.index],
            diagnosis=diagnoser.diagnose(record),
            log_cause=logged.causes.get(record.key) if logged else None,
        )
        for record in records
    ]
    remarks = list(log_remarks(logged, records)) if logged else []
    return Steps(
        source=source.dump.source,
        basis=numbering.basis,
        rows=tuple(rows),
        findings=tuple(findings(rows, times, has_barriers=numbering.basis == "barriers")),
        after_loop=numbering.after_loop,
        compile_seconds=times.seconds,
        remarks=(*remarks, *times.remarks),
        notes=tuple(dict.fromkeys((*source.dump.notes, *diagnoser.errors))),
    )
