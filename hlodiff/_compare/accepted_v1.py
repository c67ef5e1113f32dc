"""Finds what an entry of a version 1 file accepted, where that finding has since got another key."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from hlodiff._compare.result import ModuleDiff
from hlodiff._explain.finding import Finding, key_of

_NAME = re.compile(r"[\w.-]*\w")
_SHAPE = re.compile(r"\w+\[[\d,]*\]")


def accepted_before(entry: Mapping[str, Any], finding: Finding, module: ModuleDiff) -> bool:
    if entry["key"] in finding.former_keys:
        return True
    if module.after is None or module.after.entry is None:
        return False
    rule, totals = entry["key"].partition(":")[0], module.after.totals
    shapes = {k.name: k.instruction.shape.first.logical for k in module.after.entry.program.kernels}
    # The keys of these two rules held the shape of whichever kernel the finding began with.
    if rule == "peak-memory-grew" and finding.significance.failed == ("memory",):
        sizes = filter(None, (totals.peak_memory_bytes, totals.temp_memory_bytes))
        return any(entry["key"] in _keys(rule, f"below 2^{n.bit_length()}", shapes.values()) for n in sizes)
    if rule == "graph-growth" == finding.rule:
        return entry["key"] in _keys(rule, "", shapes.values())
    # Names are reused from build to build, so the shapes that the entry mentions must fit too.
    message = str(entry.get("message"))
    kernels = {*finding.after, *(name for index in finding.groups for name in module.groups[index].after)}
    named = kernels.intersection(_NAME.findall(message))
    if entry.get("module") != finding.module or not named:
        return False
    mentioned = set(_SHAPE.findall(message))
    if rule == finding.rule and (not mentioned or mentioned.intersection(_SHAPE.findall(finding.message))):
        return True
    return any(shapes[name] in mentioned for name in named)


def _keys(rule: str, kind: str, shapes: Iterable[str]) -> set[str]:
    return {key_of(rule, kind, []), *(key_of(rule, kind, [shape]) for shape in set(shapes))}
