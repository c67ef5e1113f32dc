"""A loop that gathers a whole stack on each trip, to take one layer of it."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.neighbours import loops_around
from hlodiff._explain.phrases import repeats
from hlodiff._explain.sharding.collectives import devices_phrase, payload, serving_collectives, with_starts
from hlodiff._explain.sharding.dataflow import dataflow_of
from hlodiff._explain.sharding.edited import with_history
from hlodiff._explain.sharding.parameters import argument_name
from hlodiff._ledger.pricing import PricedProgram


def _gathered_each_trip(side: PricedProgram) -> Iterator[Explanation]:
    if not side.collectives:
        return
    dataflow, reported = dataflow_of(side), set()
    for small_slice in dataflow.small_slices:
        loops = loops_around(small_slice.kernel)
        if small_slice.by_device or not loops:
            continue
        for gather in small_slice.gathers[:1]:
            kernel = dataflow.kernel_of(gather)
            if kernel is None or kernel in reported or loops_around(kernel) != loops:
                continue
            # The slice undoes the gather, and nothing else reads the rest.
            slicing = {each.kernel for each in dataflow.small_slices_of(gather)}
            if kernel not in dataflow.only_for(slicing, list(small_slice.sources)):
                continue
            reported.add(kernel)
            whole, kept = small_slice.instruction.operands[0].shape, small_slice.instruction.shape
            axis = next((n for n, (a, b) in enumerate(zip(whole.dimensions, kept.dimensions)) if a != b), 0)
            argument = dataflow.argument(gather.operands[0]) if gather.operands else None
            name = f"Argument {argument_name(argument)}" if argument else "An array"
            yield Explanation(
                f"{name} is sharded along dimension {axis}, which the loop slices. So every trip gathers "
                f"all of {payload(gather).logical} {devices_phrase(side, gather)}, to use "
                f"1/{small_slice.parts} of it{repeats(kernel)}.",
                with_starts([kernel]),
                kind="all-gather",
                focus=gather,
                serving=(*serving_collectives(side, [kernel]), small_slice.kernel),
            )


STACK_GATHERED = Defect(
    "collective-added",
    "Shard the stack along a dimension that the loop does not slice.",
    _gathered_each_trip,
    with_history,
)
