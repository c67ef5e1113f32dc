"""Parts of sentences that explainers share."""

from __future__ import annotations

from collections import Counter

from hlodiff._ir.kernels import Kernel
from hlodiff._ir.opcodes import heavy_work
from hlodiff._wording import clipped, counted, listed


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
    return f"tuple({listed((f'{n} {opcode}' if n > 1 else opcode for opcode, n in counts), 4)})"


def work_name(kernel: Kernel) -> str:
    """What a kernel mainly does: its heavy operation, or else its root."""
    heavy = next(((work, i) for i in kernel.members() if (work := heavy_work(i.form))), None)
    if heavy is None:
        return root_name(kernel)
    return clipped(heavy[1].form.string("custom_call_target"), 40) if heavy[0] == "custom-call" else heavy[0]
