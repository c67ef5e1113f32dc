"""The fast path for what stands before the first computation, where XLA's printer wrote it.

Most modules of a real dump are so small that the grammar would spend longer here than on all the rest.
"""

from __future__ import annotations

import re

from hlodiff._syntax.statements import Preamble

_PLAIN = r'[^{}"/\n]*'
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_KEYS = (
    "is_scheduled|entry_computation_layout|input_output_alias|buffer_donor|frontend_attributes|num_partitions"
    "|replica_count|allow_spmd_sharding_propagation_to_(?:parameters|output)"
)


def _braces(depth: int) -> str:
    inner = f"|{_braces(depth - 1)}" if depth > 1 else ""
    return rf"\{{{_PLAIN}(?:(?:{_STRING}|/\*index=\d+\*/{inner}){_PLAIN})*\}}"


_NAME = re.compile(r"HloModule ([\w.\-]+)", re.ASCII)
_ATTRIBUTE = re.compile(rf", ({_KEYS})=(\w+|{_braces(3)})", re.ASCII)
_TABLE = re.compile(
    rf"\n+((?:FileNames|FunctionNames|FileLocations|StackFrames)(?:\n\d+ (?:{_STRING}|\{{[^{{}}]*\}}))*)",
    re.ASCII,
)


def cut_preamble(text: str) -> Preamble | None:
    """None for anything that it does not recognise, which then goes to the grammar."""
    name = _NAME.match(text)
    if name is None:
        return None
    at, attributes, tables = name.end(), [], []
    while attribute := _ATTRIBUTE.match(text, at):
        attributes.append((attribute[1], attribute[2]))
        at = attribute.end()
    while table := _TABLE.match(text, at):
        tables.append(table[1])
        at = table.end()
    return None if text[at:].strip("\n") else Preamble(name[1], tuple(attributes), tuple(tables))
