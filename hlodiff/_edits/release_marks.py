"""Tells whether two dumps come from different jax releases, by how their HLO is written."""

from __future__ import annotations

import re
from itertools import islice

from hlodiff._ir.model import Module

_SAMPLE = 2000  # instructions; a release's way of writing shows in the first few


def _marks(module: Module) -> dict[str, bool]:
    """Features that some releases write and others do not. One that cannot occur here is left out."""
    every = (i for computation in list(module.computations.values())[::-1] for i in computation.instructions)
    sample = list(islice(every, _SAMPLE))
    metadata = " ".join(i.metadata for i in sample)
    marks = {}
    if "source_line=" in metadata or "stack_frame_id=" in metadata:
        marks["frame tables"] = "stack_frame_id=" in metadata
        marks["columns"] = "source_end_column=" in metadata or "stack_frame_id=" in metadata
    if 'op_name="jit(' in metadata:
        marks["jit(main)"] = "/jit(main)/" in metadata
        marks["numbered arguments"] = any(
            re.fullmatch(r"Arg_\d+\.\d+", p.name) for p in module.entry.parameters
        )
    shardings = " ".join(f"{i.form.attributes}" for i in module.entry.parameters)
    if "sdy.sharding" in shardings or "{mesh[" in shardings:
        marks["named shardings"] = "{mesh[" in shardings
    if elements := [i for i in sample if i.opcode == "get-tuple-element"]:
        marks["short elements"] = any("#" in i.name for i in elements)
    return marks


def from_other_releases(before: Module, after: Module) -> bool:
    before_marks, after_marks = _marks(before), _marks(after)
    return any(before_marks[mark] != after_marks[mark] for mark in before_marks.keys() & after_marks.keys())
