"""A value that is gathered whole, only for each device to cut out another part."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.input_program import input_of
from hlodiff._explain.phrases import repeats
from hlodiff._explain.sharding.collectives import devices_phrase, serving_collectives, with_starts
from hlodiff._explain.sharding.dataflow import dataflow_of
from hlodiff._explain.sharding.edited import with_history
from hlodiff._explain.sharding.random_bits import RANDOM_ADVICE, is_random
from hlodiff._ir.model import Instruction, Module
from hlodiff._ir.shape import Shape
from hlodiff._ir.shardings import sharding_of
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import size


def _asking_for(program: Module | None, whole: Shape, part: Shape) -> list[Instruction]:
    """The sharding constraints and arguments of the input program that split `whole` into such parts."""
    if program is None:
        return []
    ways = tuple(w // max(p, 1) for w, p in zip(whole.dimensions, part.dimensions))
    sharded = (
        f for f in program.forms if f.shape.dimensions == whole.dimensions and "sharding" in f.normalized
    )
    forms = {f for f in sharded if f.opcode in ("parameter", "custom-call") and sharding_of(f).ways == ways}
    computations = program.computations.values() if forms else ()
    return [i for computation in computations for i in computation.instructions if i.form in forms]


def _why(gather: Instruction, sources: list[Instruction], targets: list[Instruction]) -> str:
    if is_random(gather):
        return "the random bits are not partitioned as their reader is"
    start, end = ({str(sharding_of(i.form)) for i in asking} for asking in (sources, targets))
    if len(start) == len(end) == 1 and start != end:
        return f"the partitioner replicates it to get from the sharding {start.pop()} to {end.pop()}"
    return "the partitioner replicates it to get from one sharding to another"


def _gathered_and_sliced(side: PricedProgram) -> Iterator[Explanation]:
    if not side.collectives:
        return
    dataflow, reported = dataflow_of(side), set[Instruction]()
    for small_slice in dataflow.small_slices:
        if not small_slice.by_device or small_slice.heavy or not reported.isdisjoint(small_slice.gathers):
            continue
        gathers = dataflow.wasted(small_slice.gathers)
        if not gathers or not gathers[-1][1].operands:
            continue
        reported.update(small_slice.gathers)
        kernels, (kernel, last) = [k for k, _ in gathers], gathers[0]
        whole = small_slice.instruction.operands[0].shape
        start, end = gathers[-1][1].operands[0].shape, small_slice.instruction.shape
        program = input_of(side)
        sources, targets = (_asking_for(program, whole, part) for part in (start, end))
        lines = {program.sources.user_line(i.metadata) for i in targets if program} - {None}
        axes = " and ".join(
            dict.fromkeys(devices_phrase(side, gather).removeprefix("over ") for _, gather in gathers[::-1])
        )
        yield Explanation(
            f"{whole.logical} ({size(whole.bytes)}) is gathered whole over {axes} and sliced again"
            f"{repeats(kernel)}: {_why(last, sources, targets)}.",
            with_starts(kernels),
            advice=RANDOM_ADVICE if is_random(last) else "",
            kind="all-gather",
            focus=last,
            location=lines.pop() if len(lines) == 1 else None,
            further_lines=tuple(
                filter(None, (side.program.user_line(k) for k in (kernel, small_slice.kernel)))
            ),
            serving=(*serving_collectives(side, kernels), *dataflow.serving(small_slice)),
            common=True,
        )


GATHERED_AND_SLICED = Defect(
    "collective-added",
    "Let the two shardings agree, or put a with_sharding_constraint between them, "
    "so that each step moves one mesh axis.",
    _gathered_and_sliced,
    with_history,
)
