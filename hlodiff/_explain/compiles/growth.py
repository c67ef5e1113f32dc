"""A graph that repeats itself more often."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.compiles.unrolling import unrolled_further
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.groups import added_kernels, all_memory_rows
from hlodiff._ledger.module import Ledger, Rows

# An edit or an upgrade adds less than both of these.
_LEAST_GROWTH = 1.5
_LEAST_ADDED = 20  # operations
_LEAST_SHARE_REPEATED = 0.8  # of the added operations; the rest may join the copies together


def _grown(ledger: Ledger) -> Iterator[Explanation]:
    matching = ledger.alignment.matching
    if matching is None or len(matching.after) < len(matching.before) + _LEAST_ADDED:
        return
    # Values and not instructions, so that more cloning into fusions does not pass for growth.
    olds, news = ([n for n, a in zip(v.labels, v.operands) if a] for v in (matching.before, matching.after))
    if len(news) < max(_LEAST_GROWTH * len(olds), len(olds) + _LEAST_ADDED):
        return
    known = set(matching.before.labels)
    if sum(label in known for label in news) - len(olds) < _LEAST_SHARE_REPEATED * (len(news) - len(olds)):
        return
    if unrolled_further(ledger):
        return
    added = tuple(added_kernels(ledger))
    sizes = ledger.old.program.module.size, ledger.new.program.module.size
    yield Explanation(
        f"The graph has {len(news):,} operations in place of {len(olds):,} "
        f"({sizes[1]:,} instructions in place of {sizes[0]:,}), and the extra ones repeat what is there.",
        tuple(ledger.new.dearest_first(added)[:3]),
        serving=added,
        rows=Rows(memory=all_memory_rows(ledger), compiles=True),
    )


GRAPH_GROWTH = Regression(
    "graph-growth",
    "Use jax.lax.scan in place of a Python loop. In PyTorch/XLA, end each step with torch_xla.sync().",
    _grown,
)
