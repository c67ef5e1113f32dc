"""A new loop that does the work of one operation."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from hlodiff._explain.explainer import Defect, Explanation, NeutralChange, Regression
from hlodiff._explain.neighbours import serving, with_body
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.loops import trip_count
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import IRREGULAR
from hlodiff._ir.sources import op_name
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import counted

_DETERMINISM_ADVICE = (
    "Check for --xla_gpu_deterministic_ops or --xla_gpu_exclude_nondeterministic_ops, "
    "which expand scatters; unique_indices=True can avoid that."
)
_EXPANDED = re.compile(r"/(scatter|gather)[\w-]*(?:\[.*)?$")  # the last part of an op_name


def _new_loops(ledger: Ledger) -> Iterator[Explanation]:
    if len(ledger.after.kernels_with("while")) <= len(ledger.before.kernels_with("while")):
        return
    fewer = {o for o in IRREGULAR if len(ledger.before.kernels_with(o)) > len(ledger.after.kernels_with(o))}
    for loop in ledger.after.kernels_with("while"):
        if any(k.instruction.opcode == "while" for k in ledger.counterparts([loop])):
            continue
        body = with_body(ledger.after, loop)
        # A loop that still holds such operations is the program's own, and the other side has unrolled it.
        gone = fewer.difference(*map(ledger.after.opcodes, body))
        counterparts = [k for k in ledger.counterparts(body) if k.role == "work"]
        if expanded := _expanded_from(ledger, loop, counterparts, gone):
            replaced, operation = expanded
            yield replace(
                _expansion(ledger.after, body, operation.opcode, f", {replaced.name}"), replaced=(replaced,)
            )


def _loops_named_after_an_operation(side: PricedProgram) -> Iterator[Explanation]:
    """Such a loop keeps the metadata of the operation. Only a GPU has a better way in every release."""
    for loop in side.kernels_with("while") if side.device.backend == "gpu" else ():
        if found := _EXPANDED.search(op_name(loop.instruction.metadata)):
            yield _expansion(side, with_body(side, loop), found[1], "")


def _loop_phrase(loop_and_body: tuple[Kernel, ...]) -> str:
    loop, *body = loop_and_body
    trips = trip_count(loop.instruction)
    length = "an unknown number of trips" if trips is None else counted(trips, "trip")
    return f"{loop.name}, a loop of {length} with {counted(len(body), 'kernel')} each"


def _expansion(side: PricedProgram, body: tuple[Kernel, ...], opcode: str, original: str) -> Explanation:
    loop = body[0]
    return Explanation(
        f"{_loop_phrase(body)}, does the work of a single {opcode}{original}.",
        (loop,),
        _DETERMINISM_ADVICE if side.device.backend == "gpu" else "",
        kind=opcode,
        serving=(*body, *serving(side, [loop])),
    )


def _expanded_from(
    ledger: Ledger, loop: Kernel, before: list[Kernel], opcodes: set[str]
) -> tuple[Kernel, Instruction] | None:
    """The operation of the build before, with one of these opcodes, whose work the loop does."""
    for kernel in before:
        for member in kernel.members():
            if member.opcode in opcodes:
                return kernel, member
    # The loop's result may have been paired with something downstream of that operation.
    sizes = {shape.count for shape in loop.instruction.shape.elements}
    for pair in ledger.changed_values:
        lost = pair.before if pair.after is None else None
        if lost and pair.before_kernel and lost.opcode in opcodes and lost.shape.count in sizes:
            return pair.before_kernel, lost
    return None


def _rolled_up(ledger: Ledger) -> Iterator[Explanation]:
    if len(ledger.after.kernels_with("while")) <= len(ledger.before.kernels_with("while")):
        return
    for loop in ledger.after.kernels_with("while"):
        body = with_body(ledger.after, loop)
        before = ledger.counterparts(body)
        if before and all(k.role != "control" for k in before):
            yield Explanation(
                f"{_loop_phrase(body)}, does the work of straight-line code, {before[-1].name}.",
                (loop,),
                serving=body,
            )


_ADVICE = "A release that has a kernel for the operation avoids the loop: `hlodiff bisect` finds one."
OP_EXPANDED = Regression("op-expanded-to-loop", _ADVICE, _new_loops)
EXPANDED_LOOP = Defect("op-expanded-to-loop", _ADVICE, _loops_named_after_an_operation, opcodes=("while",))
ROLLED_UP = NeutralChange(
    "op-expanded-to-loop", "If the loop is slower, unroll it: jax.lax.scan(..., unroll=True).", _rolled_up
)
