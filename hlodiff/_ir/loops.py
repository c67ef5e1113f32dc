"""How often a `while` runs."""

from __future__ import annotations

import re

from hlodiff._ir.model import Instruction


def trip_count(loop: Instruction) -> int | None:
    """What the compiler recorded, or else what a plain `for i in range(a, b)` loop shows."""
    if "known_trip_count" in loop.form.normalized.get("backend_config", ""):
        count = loop.form.setting("known_trip_count.n")
        return count if isinstance(count, int) else 0
    if len(loop.callees) != 2 or not loop.operands:
        return None
    condition, body = loop.callees
    test = condition.root
    if test.opcode != "compare" or test.form.normalized.get("direction") != "LT" or len(test.operands) != 2:
        return None
    counter, stop = through_copies(test.operands[0]), _integer(test.operands[1])
    if counter.opcode != "get-tuple-element" or stop is None:
        return None
    first, update = _element(loop.operands[0], counter.form.index), _element(body.root, counter.form.index)
    if first is None or update is None or update.opcode != "add" or len(update.operands) != 2:
        return None
    start, step = _integer(first), _integer(update.operands[1])
    if start is None or step is None or step <= 0:
        return None
    return max(0, -((start - stop) // step))


def through_copies(instruction: Instruction) -> Instruction:
    while instruction.opcode in ("copy", "bitcast") and instruction.operands:
        instruction = instruction.operands[0]
    return instruction


def _element(value: Instruction, index: int) -> Instruction | None:
    known = value.opcode == "tuple" and index < len(value.operands)
    return through_copies(value.operands[index]) if known else None


def _integer(instruction: Instruction) -> int | None:
    literal = through_copies(instruction).form.literal
    return int(literal) if re.fullmatch(r"-?[0-9]{1,18}", literal) else None
