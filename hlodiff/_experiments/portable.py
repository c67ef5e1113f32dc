"""HLO text that old releases can parse, and that keeps its meaning when converted to StableHLO."""

from __future__ import annotations

import re
from dataclasses import replace
from types import MappingProxyType

from hlodiff._ir.model import Computation, Instruction, Module
from hlodiff._ir.sources import Sources
from hlodiff._syntax.printer import module_text
from hlodiff._syntax.spelling import make_form

_OP_NAME = re.compile(r'\bop_name="[^"\\]*(?:\\.[^"\\]*)*"')


def portable_text(module: Module) -> str:
    bodies = {}
    for name, body in module.computations.items():
        # Only for printing, which knows operands by name.
        made = {i: replace(_unexpanded(i), metadata=_metadata(i, module.sources)) for i in body.instructions}
        bodies[name] = Computation(name, tuple(made.values()), made[body.root], body.attributes)
    entry = bodies[module.entry.name]
    return module_text(replace(module, computations=MappingProxyType(bodies), entry=entry, sources=Sources()))


def _metadata(instruction: Instruction, sources: Sources) -> str:
    """With the source line itself: releases before 0.8.2 do not read stack-frame tables."""
    parts = _OP_NAME.findall(instruction.metadata)[:1]
    if place := instruction.metadata and sources.user_line(instruction.metadata):
        file, _, line = place.rpartition(":")
        escaped = re.sub(r'(["\\])', r"\\\1", file).replace("\n", "\\n")
        parts.append(f'source_file="{escaped}" source_line={line}')
    return " ".join(parts)


def _unexpanded(instruction: Instruction) -> Instruction:
    """The one StableHLO broadcast that XLA wrote out as broadcast, reshape and broadcast.

    The first of the three does nothing, so a second lowering would fold it away, and other kernels result.
    """
    if instruction.opcode != "broadcast" or instruction.operands[0].opcode != "reshape":
        return instruction
    first = instruction.operands[0].operands[0]
    if first.opcode != "broadcast" or first.shape.logical != first.operands[0].shape.logical:
        return instruction
    narrow, wide = first.shape.dimensions, instruction.shape.dimensions
    kept = [d for d, (a, b) in enumerate(zip(narrow, wide)) if a == b]
    stretches = len(narrow) == len(wide) and all(a in (1, b) for a, b in zip(narrow, wide))
    if not stretches or kept != instruction.form.integers("dimensions"):
        return instruction
    others = tuple(attribute for attribute in instruction.form.attributes if attribute[0] != "dimensions")
    form = make_form(
        "broadcast", instruction.shape, "", (("dimensions", first.form.normalized["dimensions"]), *others)
    )
    return replace(instruction, form=form, operands=first.operands)
