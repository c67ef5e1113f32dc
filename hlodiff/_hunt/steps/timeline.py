"""Reads a dump and its evidence, and puts the answer of `hlodiff steps` together."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hlodiff._errors import HloDiffError
from hlodiff._hunt.steps.evidence import CompileTimes, compile_times, log_remarks
from hlodiff._hunt.steps.explain import Explainer
from hlodiff._hunt.steps.findings import Row, StepFinding, findings
from hlodiff._hunt.steps.flow import Flow, flow_of_module, flow_of_record
from hlodiff._hunt.steps.layout import Basis, Layout, lay_out
from hlodiff._inputs.files import File, files_in
from hlodiff._inputs.load import load_build
from hlodiff._inputs.torch_dump import Dump, Record, index_dump, is_torch_dump
from hlodiff._inputs.torch_log import read_log
from hlodiff._wording import listed


@dataclass(frozen=True)
class Steps:
    source: str
    basis: Basis
    rows: tuple[Row, ...]
    findings: tuple[StepFinding, ...]
    after_loop: int | None  # the step number given to what follows the loop
    compile_seconds: Mapping[int, float]  # by step
    remarks: tuple[str, ...]  # what the log and the metrics say
    notes: tuple[str, ...]  # about the input

    @cached_property
    def by_step(self) -> dict[int | None, list[Row]]:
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
        return {
            "steps_from": self.basis,
            "records": [_record_dict(row) for row in self.rows],
            "findings": [finding.to_dict() for finding in self.findings],
            "compile_times": [
                {"step": step, "seconds": s} for step, s in sorted(self.compile_seconds.items())
            ],
            "remarks": list(self.remarks),
        }


def _record_dict(row: Row) -> dict[str, Any]:
    record, nearest = row.record, row.verdict.nearest
    return {
        "index": record.index,
        "line": record.line,
        "step": row.step,
        "graph_hash": record.graph_hash,
        "new": record.new,
        "role": row.verdict.role,
        "name": record.name or None,
        "frame": record.frame,
        "instructions": record.instructions,
        "nearest": nearest.index if nearest else None,
        "log_cause": row.log_cause,
    }


def explain_steps(path: str, log: str | None = None, metrics: str | None = None) -> Steps:
    """`path` is a PyTorch/XLA dump, or a JAX dump folder."""
    file = _torch_file(path)
    if file is None and (log or metrics):
        raise HloDiffError(
            f"{path}: --log and --metrics go with a PyTorch/XLA dump, and this is none. Leave them out."
        )
    dump, read = (index_dump(file), flow_of_record) if file else _jax_dump(path)
    records = dump.records
    layout = lay_out(records) if file else Layout("none", list(range(len(records))), 0, None)
    logged = read_log(File.at(log)) if log else None
    times = compile_times(metrics, records, layout) if metrics else CompileTimes()
    explainer = Explainer(records, layout, read)
    causes = logged.causes if logged else {}
    rows = [
        Row(
            r,
            layout.steps[r.index] if file else None,
            explainer.explain(r),
            causes.get(r.graph_hash or ""),
        )
        for r in records
    ]
    return Steps(
        dump.source,
        layout.basis,
        tuple(rows),
        tuple(findings(rows, times, layout.basis == "barriers")),
        layout.after_loop,
        times.seconds,
        (*(log_remarks(logged, records) if logged else ()), *times.remarks),
        tuple(dict.fromkeys((*dump.notes, *explainer.errors))),
    )


def _torch_file(path: str) -> File | None:
    if os.path.isdir(path):
        dumps = [f for f in files_in(path)[0] if not f.name.startswith("module_") and is_torch_dump(f)]
        if len(dumps) > 1:
            raise HloDiffError(
                f"{path}: holds several dumps ({listed(f.name for f in dumps)}). Name one of them."
            )
        return dumps[0] if dumps else None
    if not os.path.exists(path) and os.path.exists(f"{path}.0"):
        raise HloDiffError(f"{path}: no such file. PyTorch/XLA adds the device's number: try {path}.0.")
    file = File.at(path)
    return file if file.data is not None or is_torch_dump(file) else None


def _jax_dump(path: str) -> tuple[Dump, Callable[[Record], Flow]]:
    """Every module in a dump folder is one compile. Modules of one name are compiles of one function."""
    build = load_build(path)
    modules, notes = [], [*build.notes, *build.unread]
    for entry in build.entries:
        try:
            modules.append(((entry.unoptimized or entry).module, entry.line))
        except HloDiffError as error:
            notes.append(str(error))
    if not modules:
        raise HloDiffError(
            notes[-1] if notes else f"{path}: holds no module. Name a PyTorch/XLA or JAX dump."
        )
    names = Counter(module.name for module, _ in modules)
    if max(names.values()) == 1:
        notes.append(f"{path} is no PyTorch/XLA dump, and no two of its modules have one name.")
    records = [
        Record(n, line, str(n), module.hash, True, module.size, "jax", module.name)
        for n, (module, line) in enumerate(modules)
    ]
    return Dump(build.source, tuple(records), tuple(notes)), lambda r: flow_of_module(modules[r.index][0])
