"""A graph that repeats itself more often."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._align.values import Values
from hlodiff._explain.compiles.unrolling import unrolled_further
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.groups import added_kernels, all_memory_rows
from hlodiff._ledger.module import Ledger, RowSet

# An edit or an upgrade adds less than both of these.
_LEAST_GROWTH_FACTOR = 1.5
_LEAST_ADDED = 20  # operations
_LEAST_SHARE_REPEATED = 0.8  # of the added operations; the rest may join the copies together
_MOST_KERNELS = 3  # that the finding names


def _operations(values: Values) -> list[str]:
    """Of values and not of instructions, so that more cloning into fusions does not pass for growth."""
    return [label for label, operands in zip(values.labels, values.operands) if operands]


def _grown(ledger: Ledger) -> Iterator[Explanation]:
    matching = ledger.alignment.matching
    if matching is None or len(matching.after) < len(matching.before) + _LEAST_ADDED:
        return
    operations = _operations(matching.after)
    before, after = len(_operations(matching.before)), len(operations)
    if after < max(_LEAST_GROWTH_FACTOR * before, before + _LEAST_ADDED):
        return
    known = set(matching.before.labels)
    repeated = sum(label in known for label in operations) - before
    if repeated < _LEAST_SHARE_REPEATED * (after - before) or unrolled_further(ledger):
        return
    added = tuple(added_kernels(ledger))
    sizes = ledger.before.program.module.size, ledger.after.program.module.size
    yield Explanation(
        f"The graph has {after:,} operations in place of {before:,} "
        f"({sizes[1]:,} instructions in place of {sizes[0]:,}), and the extra ones repeat what is there.",
        ledger.after.costliest_first(added)[:_MOST_KERNELS],
        serving=added,
        rows=RowSet(memory=all_memory_rows(ledger), compiles=True),
    )


GRAPH_GROWTH = Regression(
    "graph-growth",
    "Use jax.lax.scan in place of a Python loop. In PyTorch/XLA, end each step with torch_xla.sync().",
    _grown,
)
