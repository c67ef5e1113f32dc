"""A value that is gathered whole, only for each device to cut out another part."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.phrases import repeats
from hlodiff._explain.sharding.collectives import attendants, input_of, over, started
from hlodiff._explain.sharding.edited import with_history
from hlodiff._explain.sharding.flow import flow_of
from hlodiff._ir.model import Instruction, Module
from hlodiff._ir.shape import Shape
from hlodiff._ir.shardings import sharding_of
from hlodiff._ledger.pricing import Priced
from hlodiff._wording import listed, size


def _asking_for(program: Module | None, whole: Shape, part: Shape) -> list[Instruction]:
    """The constraints and arguments of the input program that cut `whole` into such parts."""
    ways = tuple(w // max(p, 1) for w, p in zip(whole.dimensions, part.dimensions))
    forms = {
        form
        for form in (program.forms if program else ())
        if form.shape.dimensions == whole.dimensions
        and "sharding" in form.meaning
        and sharding_of(form).ways == ways
    }
    every = (i for c in program.computations.values() for i in c.instructions) if program and forms else ()
    return [i for i in every if i.form in forms and i.opcode in ("parameter", "custom-call")]


def _sharding(asking: list[Instruction], part: Shape) -> str:
    words = {str(sharding_of(i.form)) for i in asking}
    return words.pop() if len(words) == 1 else f"parts of {part.logical}"


def _gathered_and_sliced(side: Priced) -> Iterator[Explanation]:
    if not side.collectives:
        return
    flow, told = flow_of(side), set[Instruction]()
    for cut in flow.cuts:
        if not cut.by_device or cut.heavy or not told.isdisjoint(cut.gathers):
            continue
        gathers = [
            (k, gather) for gather in cut.gathers if (k := flow.kernel_of(gather)) and k in flow.only_cut
        ]
        if not gathers or not gathers[-1][1].operands:
            continue
        told.update(cut.gathers)
        kernels, (kernel, last) = [k for k, _ in gathers], gathers[0]
        whole, start, end = (
            cut.instruction.operands[0].shape,
            gathers[-1][1].operands[0].shape,
            cut.instruction.shape,
        )
        program = input_of(side)
        sources, targets = (_asking_for(program, whole, part) for part in (start, end))
        lines = {program.sources.user_line(i.metadata) for i in targets if program} - {None}
        axes = listed(over(side, gather).removeprefix("over ") for _, gather in reversed(gathers))
        yield Explanation(
            f"{whole.logical} ({size(whole.bytes)}) is gathered whole over {axes} and sliced again"
            f"{repeats(kernel)}: the partitioner replicates it to get from one sharding, "
            f"{_sharding(sources, start)}, to another, {_sharding(targets, end)}.",
            started(kernels),
            kind="all-gather",
            focus=last,
            location=lines.pop() if len(lines) == 1 else None,
            further_lines=tuple(filter(None, (side.program.user_line(k) for k in (kernel, cut.kernel)))),
            serving=(*attendants(side, kernels), *flow.serving(cut)),
            common=True,
        )


GATHERED_AND_SLICED = Defect(
    "collective-added",
    "Let the two shardings agree, or put a with_sharding_constraint between them, "
    "so that each step moves one mesh axis.",
    _gathered_and_sliced,
    with_history,
)
