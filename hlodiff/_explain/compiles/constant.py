"""A large array that is part of the program."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.neighbours import without_none
from hlodiff._ledger.module import Ledger, RowSet
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import size

_LARGE_BYTES = 1 << 20  # from here on, folding and copying it shows in the compile time


def _large_constants(side: PricedProgram) -> Iterator[Explanation]:
    program = side.program
    large = {f for f in program.module.forms if f.opcode == "constant" and f.shape.bytes >= _LARGE_BYTES}
    if not large:
        return
    fused = {i: k for k, i in side.instructions("constant")}
    for computation in program.module.computations.values():
        for constant in computation.instructions:
            if constant.form not in large:
                continue
            # Its readers may lie behind a bitcast.
            users = [u for view in (constant, *computation.users[constant]) for u in computation.users[view]]
            readers = [program.kernel_of[u] for u in users if u in program.kernel_of][:1]
            yield Explanation(
                f"{constant.name}, {constant.shape.logical}, puts {size(constant.shape.bytes)} "
                "into the executable and slows compiling.",
                without_none(fused.get(constant)) or tuple(readers),
                rows=RowSet(compiles=True),
                focus=constant,
                kind=constant.shape.logical,
                slot=constant.shape.logical,
            )


def _with_its_memory(ledger: Ledger, explanation: Explanation) -> Explanation:
    constant = explanation.focus
    assert constant is not None
    numbers = (
        number
        for number, row in enumerate(ledger.memory_rows)
        if row.after and row.after.kind == "constant" and row.after.bytes == constant.shape.bytes
    )
    return replace(explanation, rows=RowSet(memory=frozenset(numbers), compiles=True))


LARGE_CONSTANT = Defect(
    "large-constant",
    "Pass the array as an argument instead of closing over it.",
    _large_constants,
    _with_its_memory,
    opcodes=("constant",),
)
