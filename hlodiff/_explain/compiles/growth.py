"""A graph that repeats itself more often."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._ledger.module import Ledger, Rows
from hlodiff._wording import counted

_LEAST_GROWTH = 20  # operations


def _grown(ledger: Ledger) -> Iterator[Explanation]:
    matching = ledger.alignment.matching
    if matching is None or len(matching.after) < len(matching.before) + _LEAST_GROWTH:
        return
    # Values and not instructions, so that more cloning into fusions does not pass for growth.
    olds, news = ([d for d, a in zip(v.details, v.arguments) if a] for v in (matching.before, matching.after))
    if len(news) < max(1.5 * len(olds), len(olds) + _LEAST_GROWTH):
        return
    known = set(matching.before.labels)
    repeated = [label in known for label, a in zip(matching.after.labels, matching.after.arguments) if a]
    if sum(repeated) - len(olds) < 0.8 * (len(news) - len(olds)):
        return
    added = tuple(k for g in ledger.differing if not g.before for k in g.after)
    sizes = ledger.old.program.module.size, ledger.new.program.module.size
    unrolled = _unrolled_loop(ledger) if ledger.new.total.bytes < 1.5 * ledger.old.total.bytes else ""
    yield Explanation(
        f"The graph has {len(news):,} operations in place of {len(olds):,} "
        f"({sizes[1]:,} instructions in place of {sizes[0]:,}), and the extra ones repeat what is there.",
        added[-3:],
        "Unrolling can run faster. If compiling takes too long, unroll less." if unrolled else "",
        effects=(unrolled,) if unrolled else (),
        serving=added,
        rows=Rows(compiles=not unrolled),
    )


def _unrolled_loop(ledger: Ledger) -> str:
    """A sentence on a loop that makes fewer trips."""
    for _, loop, before, after in ledger.loop_pairs():
        if after < before:
            return f"{loop.name} is unrolled: it makes {counted(after, 'trip')} in place of {before:,}."
    return ""


GRAPH_GROWTH = Regression(
    "graph-growth",
    "Use jax.lax.scan in place of a Python loop. In PyTorch/XLA, end each step with torch_xla.sync().",
    _grown,
)
