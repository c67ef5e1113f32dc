"""Finds what an entry of a version 1 file accepted, where that finding has since got another key."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from hlodiff._compare.result import ModuleDiff
from hlodiff._explain.finding import Finding, key_of

_PEAK = "peak-memory-grew"
_NAME = re.compile(r"[\w.-]*\w")
_SHAPE = re.compile(r"\w+\[[\d,]+\]")


def accepted_before(entry: Mapping[str, Any], finding: Finding, module: ModuleDiff) -> bool:
    if entry["key"] in finding.former_keys:
        return True
    if entry["key"].startswith(_PEAK):
        return finding.weight.failed == ("memory",) and entry["key"] in _peak_keys(module)
    # Names are reused from build to build, so it must also have the same rule, or one of the shapes.
    message = str(entry.get("message"))
    alike = entry["key"].partition(":")[0] == finding.rule or set(_SHAPE.findall(message)) & set(
        _SHAPE.findall(finding.message)
    )
    named = not set(_NAME.findall(message)).isdisjoint(finding.after)
    return entry.get("module") == finding.module and bool(alike) and named


def _peak_keys(module: ModuleDiff) -> set[str]:
    """Such a key held the power of two above the peak or the temporaries, and the shape of one kernel."""
    if module.after is None or module.after.entry is None:
        return set()
    totals = module.after.totals
    sizes = filter(None, (totals.peak_memory_bytes, totals.temp_memory_bytes))
    shapes = {kernel.instruction.shape.first.logical for kernel in module.after.entry.program.kernels}
    choices: list[list[str]] = [[], *([shape] for shape in shapes)]
    return {key_of(_PEAK, f"below 2^{size.bit_length()}", choice) for size in sizes for choice in choices}
