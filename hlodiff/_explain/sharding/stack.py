"""A loop that gathers a whole stack on each trip, to take one layer of it."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.neighbours import loops_around
from hlodiff._explain.phrases import repeats
from hlodiff._explain.sharding.collectives import attendants, over, payload, started
from hlodiff._explain.sharding.edited import with_history
from hlodiff._explain.sharding.flow import flow_of
from hlodiff._explain.sharding.parameters import argument_name
from hlodiff._ledger.pricing import Priced


def _gathered_each_trip(side: Priced) -> Iterator[Explanation]:
    if not side.collectives:
        return
    flow, told = flow_of(side), set()
    for cut in flow.cuts:
        if cut.by_device or not loops_around(cut.kernel):
            continue
        for gather in cut.gathers[:1]:
            kernel = flow.kernel_of(gather)
            if kernel is None or kernel in told or loops_around(kernel) != loops_around(cut.kernel):
                continue
            # The slice undoes the gather, and nothing else reads the rest.
            if kernel not in flow.only_for({c.kernel for c in flow.cuts_of(gather)}, list(cut.sources)):
                continue
            told.add(kernel)
            whole, kept = cut.instruction.operands[0].shape, cut.instruction.shape
            axis = next((n for n, (a, b) in enumerate(zip(whole.dimensions, kept.dimensions)) if a != b), 0)
            argument = flow.argument(gather.operands[0]) if gather.operands else None
            name = f"Argument {argument_name(argument)}" if argument else "An array"
            yield Explanation(
                f"{name} is sharded along dimension {axis}, which the loop "
                f"slices. So every trip gathers all of {payload(gather).logical} {over(side, gather)}, "
                f"to use 1/{cut.parts} of it{repeats(kernel)}.",
                started([kernel]),
                kind="all-gather",
                focus=gather,
                serving=(*attendants(side, [kernel]), cut.kernel),
            )


STACK_GATHERED = Defect(
    "collective-added",
    "Shard the stack along a dimension that the loop does not slice.",
    _gathered_each_trip,
    with_history,
)
