"""A diff as plain data: the JSON object, and flat records for a data frame."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from hlodiff._compare.result import Diff, Group, ModuleDiff, Side
from hlodiff._timing.result import Times
from hlodiff._version import SCHEMA

_TIMES = (
    "before_ns",
    "after_ns",
    "before_spread_ns",
    "after_spread_ns",
    "delta_ns",
    "real",
    "unconfirmed",
    "inferred",
)


def diff_dict(diff: Diff) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "identical": diff.identical,
        "totals": _totals(diff),
        "modules": [_module(module) for module in diff.modules],
        "below_hlo": diff.below_hlo,
        "attributed": diff.attributed and dict(zip(("before", "after"), diff.attributed)),
        "notes": list(diff.notes),
        "errors": list(diff.errors),
    }


def _totals(diff: Diff) -> dict[str, Any]:
    """The sums are over all modules. The two ratios are the verdict's, and in a suite the worst model's."""
    growths = [verdict.memory_growth for verdict in diff.verdicts if verdict.memory_growth is not None]
    return {
        "before_estimated_ns": sum(module.accounts.before.ns for module in diff.modules),
        "after_estimated_ns": sum(module.accounts.after.ns for module in diff.modules),
        "slowdown": diff.verdicts[0].slowdown if diff.verdicts else None,
        "memory_growth": max(growths, default=None),
    }


def group_records(diff: Diff) -> list[dict[str, Any]]:
    """Every value is a scalar, so that a data frame can sort, group and save the records."""
    records = []
    for module in diff.modules:
        rules: dict[int, dict[str, None]] = {}
        for finding in module.findings:
            for index in finding.groups:
                rules.setdefault(index, {})[finding.rule] = None
        records += [
            {
                "model": module.model,
                "module": module.name,
                "status": group.status,
                "before": ", ".join(group.before),
                "after": ", ".join(group.after),
                "scope": group.scope,
                "changes": "; ".join(group.changes),
                "rules": ", ".join(rules.get(group.index, ())),
                "pattern": group.pattern,
                "before_bytes": group.before_bytes,
                "after_bytes": group.after_bytes,
                **_estimates(group),
                "before_ns": group.before_ns,
                "after_ns": group.after_ns,
                "delta_ns": group.times.delta_ns,
                "real": group.times.real,
            }
            for group in module.groups
        ]
    return records


def _module(module: ModuleDiff) -> dict[str, Any]:
    return {
        "status": module.status,
        "before": _side(module.before),
        "after": _side(module.after),
        "model": module.model or None,
        "role": module.role,
        "origin": module.origin,
        "partial": module.partial,
        "groups": [_group(group, module.timing is not None) for group in module.groups],
        "patterns": [{"groups": list(p.groups), "summary": p.summary} for p in module.patterns],
        "lines": _lines(module),
        "edits": [{"location": edit.location, "message": edit.message} for edit in module.edits.items],
        "other_estimated_ns": module.other_estimated_ns,
        "findings": [finding.to_dict() for finding in module.findings],
        "other_changes": list(module.other_changes),
        "changed_options": list(module.changed_options),
        "grown_buffers": [
            {"instruction": b.instruction, "shape": b.shape, "bytes": b.bytes} for b in module.grown_buffers
        ],
        "timing": _timing(module),
    }


def _side(side: Side | None) -> dict[str, Any] | None:
    if side is None:
        return None
    totals = side.totals
    return {
        "name": side.name,
        "hash": side.hash,
        "torch_hash": side.torch_hash,
        "backend": side.backend,
        "instructions": side.instructions,
        "elided_constants": side.elided_constants,
        "damage": list(side.damage),
        "device": side.device or None,
        "memory": _memory(side),
        "totals": {
            **{name: getattr(totals, name) for name in totals.__dataclass_fields__},
            "kernels_by_kind": dict(sorted(totals.kernels_by_kind.items())),
        },
    }


def _group(group: Group, timed: bool) -> dict[str, Any]:
    return {
        "status": group.status,
        "before": list(group.before),
        "after": list(group.after),
        "scope": group.scope,
        "changes": list(group.changes),
        "before_bytes": group.before_bytes,
        "after_bytes": group.after_bytes,
        **_estimates(group),
        **(_times(group.times) if timed else {"before_ns": None, "after_ns": None}),
    }


def _estimates(group: Group) -> dict[str, Any]:
    return {
        "before_estimated_ns": group.before_estimated_ns,
        "after_estimated_ns": group.after_estimated_ns,
        "location": group.location,
    }


def _lines(module: ModuleDiff) -> list[dict[str, Any]]:
    return [
        {
            "location": line.label,
            "before_estimated_ns": line.amount.before_estimated_ns,
            "after_estimated_ns": line.amount.after_estimated_ns,
        }
        for line in module.lines
    ]


def _memory(side: Side) -> dict[str, Any] | None:
    memory = side.memory
    if memory is None:
        return None
    buffers = [
        {"instruction": b.instruction, "shape": b.shape, "bytes": b.bytes, "location": b.location}
        for b in memory.buffers
    ]
    return {
        "live_bytes": memory.live_bytes,
        "estimated": memory.basis in ("schedule", "signature"),
        "buffers": buffers,
    }


def _times(times: Times) -> dict[str, Any]:
    return {**{name: getattr(times, name) for name in _TIMES}, "doubt": times.doubt or None}


def _timing(module: ModuleDiff) -> dict[str, Any] | None:
    timing = module.timing
    if timing is None:
        return None
    return {
        **_times(timing.total),
        "before_runs": timing.before_runs,
        "after_runs": timing.after_runs,
        "before_attributed": timing.before_attributed,
        "after_attributed": timing.after_attributed,
        "from_spans": timing.from_spans,
        "wall": _times(timing.wall),
        "before_split": timing.before_split and asdict(timing.before_split),
        "after_split": timing.after_split and asdict(timing.after_split),
        "drift": timing.drift,
        "explained_ns": module.explained_ns,
        "notes": list(timing.notes),
    }
