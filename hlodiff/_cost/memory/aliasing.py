"""When an instruction must write over an operand, and when it may."""

from __future__ import annotations

import re

from hlodiff._ir.donations import ShapeIndex, tuple_index
from hlodiff._ir.kernels import is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import ELEMENTWISE
from hlodiff._ir.updates import destinations, outputs, through_bitcasts

Alias = tuple[ShapeIndex, int, ShapeIndex]  # index in the result, operand number, index in that operand

_DECLARED = re.compile(r"\{([\d, ]{0,60})\}: ?\((\d{1,9}), ?\{([\d, ]{0,60})\}")
# Each element of the result comes from the same element of the operands.
_POINTWISE = ELEMENTWISE | {"convert", "bitcast", "bitcast-convert", "reduce-precision", "tuple"}
_MAY_OVERWRITE = frozenset({"fusion", "async-start", "all-reduce-start", "scatter", "dynamic-update-slice"})
_WORK_IN_PLACE = frozenset({"sort", "all-reduce", "triangular-solve", "cholesky"})


def overwritten_operands(instruction: Instruction) -> list[Alias]:
    """The results that always take an operand's place."""
    # The depth of this recursion is that of nested fusions, which the reader limits.
    form = instruction.form
    declared = form.normalized.get("output_to_operand_aliasing", "")
    if not declared and form.opcode not in _MAY_OVERWRITE:
        return []
    found = [(tuple_index(out), int(n), tuple_index(path)) for out, n, path in _DECLARED.findall(declared)]
    if form.opcode == "async-start" and instruction.callees:
        return [((1, *out), n, path) for out, n, path in _updated_parameters(instruction)]
    if is_fusion(instruction):
        return found + _updated_parameters(instruction)
    targets = instruction.operands if form.opcode == "all-reduce-start" else destinations(instruction)
    return found + [((n,) if form.shape.is_tuple else (), n, ()) for n in range(len(targets))]


def _updated_parameters(caller: Instruction) -> list[Alias]:
    body = caller.callees[0]
    found: list[Alias] = []
    for number, output in enumerate(outputs(body)):
        update = through_bitcasts(output)
        for index, operand, _ in overwritten_operands(update):
            target = through_bitcasts(update.operands[operand]) if operand < len(update.operands) else update
            while target.opcode == "dynamic-update-slice" and target.operands:  # a chain of updates
                target = through_bitcasts(target.operands[0])
            if target.opcode == "parameter":
                place = index if output is body.root else (number, *index)
                found.append((place, int(target.form.argument), ()))
    return found


def reusable_operands(instruction: Instruction) -> list[Instruction]:
    """The operands whose place a result of the same size may take, if nothing reads them later."""
    if instruction.opcode in _POINTWISE or instruction.opcode in _WORK_IN_PLACE:
        return list(instruction.operands)
    if not is_fusion(instruction):
        return []
    body = instruction.callees[0]
    mixed: set[Instruction] = set()  # read at other places than the one being written
    for member in reversed(body.instructions):
        if member in mixed or member.opcode not in _POINTWISE:
            mixed.update(member.operands)
    return [o for p, o in zip(body.parameters, instruction.operands, strict=False) if p not in mixed]
