"""Which parameters the caller gives up, from a module's header."""

from __future__ import annotations

import re

from hlodiff._ir.model import Instruction, Module

_ALIAS = re.compile(r"(?:\{([\d,]{0,60})\}:)?\((\d{1,9}),\{([\d,]{0,60})\}")
ShapeIndex = tuple[int, ...]


def tuple_index(text: str) -> ShapeIndex:
    """From the text between the braces of `{1,0}`."""
    return tuple(map(int, text.replace(",", " ").split()))


def donations(module: Module) -> dict[tuple[Instruction, ShapeIndex], ShapeIndex | None]:
    """Each donated buffer with the output that reuses it; None before the compiler has chosen one."""
    parameters, found = module.entry.parameters, {}
    for key in ("buffer_donor", "input_output_alias"):
        for output, number, index in _ALIAS.findall(module.normalized.get(key, "")):
            if int(number) < len(parameters):
                found[parameters[int(number)], tuple_index(index)] = (
                    tuple_index(output) if key != "buffer_donor" else None
                )
    return found
