"""Parts of sentences that explainers share."""

from __future__ import annotations

from collections import Counter

from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import heavy_work
from hlodiff._ir.sources import op_name
from hlodiff._wording import clipped, counted, listed

MOST_NAME_CHARACTERS = 40  # of a target, a primitive or a literal, since a dump's may have any length
_MOST_ROOT_OPCODES = 4  # that are named for a tuple


def repeats(kernel: Kernel) -> str:
    """How often a kernel runs, as the end of a sentence."""
    if not kernel.trips_known:
        text = " on every trip of a loop of unknown length"
    else:
        text = f", {counted(int(kernel.trips), 'time')} a run" if kernel.trips > 1 else ""
    return text + (", if its branch is taken" if kernel.in_branch else "")


def root_name(kernel: Kernel) -> str:
    root = kernel.root
    if root.opcode != "tuple":
        return root.opcode
    counts = sorted(Counter(operand.opcode for operand in root.operands).items())
    return (
        f"tuple({listed((f'{n} {opcode}' if n > 1 else opcode for opcode, n in counts), _MOST_ROOT_OPCODES)})"
    )


def work_name(kernel: Kernel) -> str:
    """What a kernel mainly does: its heavy operation, or else its root."""
    for member in kernel.members():
        if work := heavy_work(member.form):
            return call_target(member) if work == "custom-call" else work
    return root_name(kernel)


def call_target(call: Instruction) -> str:
    return clipped(call.form.string("custom_call_target"), MOST_NAME_CHARACTERS)


def primitive_name(instruction: Instruction) -> str:
    """The last part of its op_name, without parameters: `dot_general` of `jit(f)/dense/dot_general[...]`."""
    return op_name(instruction.metadata).partition("[")[0].rpartition("/")[2]


def at_line(line: str | None) -> str:
    return f" at {line}" if line else ""
