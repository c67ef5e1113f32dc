"""Which operation computed what a buffer holds. Its writer often only stacks or converts it."""

from __future__ import annotations

from hlodiff._cost.memory.liveness import ArrayValue, Liveness
from hlodiff._ir.kernels import is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.updates import outputs

# The operand that holds the data, for operations that only move it.
_DATA_OPERAND = {
    **dict.fromkeys(
        ("bitcast", "copy", "copy-start", "reshape", "transpose", "convert", "reduce-precision"), 0
    ),
    "dynamic-update-slice": 1,
}
_MOST_STEPS = 32  # real chains have under ten


def written_by(value: ArrayValue) -> Instruction:
    """The operation whose result it is: in a fusion or an asynchronous start, the one inside."""
    instruction, index = value.instruction, value.index
    if instruction.opcode == "async-start" and instruction.callees:
        index = index[1:]
    elif not is_fusion(instruction):
        return instruction
    results = outputs(instruction.callees[0])
    return results[index[0] if index and index[0] < len(results) else 0] if results else instruction


def _only_adds_unit_dimensions(instruction: Instruction) -> bool:
    if instruction.opcode != "broadcast" or not instruction.operands:
        return False
    return instruction.operands[0].shape.count == instruction.shape.count


def history(value: ArrayValue, liveness: Liveness) -> list[Instruction]:
    """From the operation that writes a value back to the one that computed it, through those that move it."""
    found, current = [], written_by(value)
    for _ in range(_MOST_STEPS):
        found.append(current)
        number = 0 if _only_adds_unit_dimensions(current) else _DATA_OPERAND.get(current.opcode)
        if number is None or number >= len(current.operands):
            break
        source = current.operands[number]
        inside = current is not value.instruction
        if inside and source.opcode != "parameter":
            current = source
            continue
        if inside:
            operands, place = value.instruction.operands, int(source.form.argument)
            source = operands[place] if place < len(operands) else source
        earlier = liveness.value(source)
        if earlier and earlier.replaced_by:  # the state of a loop, which the trip before has written
            earlier = earlier.replaced_by
        if earlier is None or earlier is value or earlier.storage.kind == "constant":
            break
        value, current = earlier, written_by(earlier)
    return found
