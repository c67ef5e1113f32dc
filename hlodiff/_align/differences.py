"""What differs between two paired instructions."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import lru_cache

from hlodiff._align.model import FieldChange
from hlodiff._ir.form import Form
from hlodiff._ir.kernels import is_fusion, role_of
from hlodiff._ir.model import Computation, Instruction
from hlodiff._ir.shape import Shape

ABSENT = "(none)"
_DIGEST_SHOWN = 6  # hex digits: enough to show that two bodies differ


def differences(before: Instruction, after: Instruction) -> tuple[FieldChange, ...]:
    found = () if before.form.digest == after.form.digest else _of_forms(before.form, after.form)
    # The bodies of fusions, loops and calls are paired instruction by instruction; a reducer is not.
    if before.callees and after.callees and not is_fusion(before) and role_of(before) == "work":
        for key, old, new in zip(before.form.callee_keys, before.callees, after.callees):
            if old.canonical.full_digest != new.canonical.full_digest:
                found += (FieldChange(key, _summary(old), _summary(new)),)
    return found


def _summary(computation: Computation) -> str:
    root, digest = computation.root, computation.canonical.digest
    return f"{root.opcode} {root.shape.logical} (body {digest[:_DIGEST_SHOWN]})"


@lru_cache(maxsize=1 << 12)
def _of_forms(before: Form, after: Form) -> tuple[FieldChange, ...]:
    found = [] if before.opcode == after.opcode else [FieldChange("opcode", before.opcode, after.opcode)]
    found += shape_differences(before.shape, after.shape)
    if before.literal != after.literal:
        found.append(FieldChange("literal", before.literal or ABSENT, after.literal or ABSENT))
    if before.opcode == after.opcode:
        for key in sorted(before.normalized.keys() | after.normalized.keys()):
            old, new = before.normalized.get(key, ABSENT), after.normalized.get(key, ABSENT)
            if old != new:
                settings = list(_of_configs(before, after)) if key == "backend_config" else []
                found += settings or [FieldChange(key, old, new)]
    return tuple(found)


def shape_differences(before: Shape, after: Shape) -> list[FieldChange]:
    if before == after:
        return []
    if before.logical == after.logical:
        return [FieldChange("layout", before.text, after.text)]
    same_size = not before.is_tuple and before.logical.partition("[")[2] == after.logical.partition("[")[2]
    return [FieldChange("type" if same_size else "shape", before.logical, after.logical)]


def _of_configs(before: Form, after: Form) -> Iterator[FieldChange]:
    old, new = before.config(), after.config()
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) != new.get(key):
            values = (
                json.dumps(side[key], separators=(",", ":")) if key in side else ABSENT for side in (old, new)
            )
            yield FieldChange(f"backend_config.{key}", *values)
