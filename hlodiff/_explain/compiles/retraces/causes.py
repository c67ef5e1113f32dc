"""The cause of a recompile, and those that two graphs show without a record of what ran them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from hlodiff._explain.compiles.retraces import kinds
from hlodiff._explain.compiles.retraces.graph import TracedGraph
from hlodiff._explain.compiles.retraces.kinds import CauseKind
from hlodiff._explain.compiles.retraces.loops import longer_loop
from hlodiff._ir.form import ELIDED

MOST_DETAIL_CHARACTERS = 80  # of a literal, a sharding or attributes that a sentence quotes


class RecompileCause(NamedTuple):
    kind: CauseKind
    detail: str = ""
    locations: tuple[str, ...] = ()


def distinct_lines(found: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(line for line in found if line))


def other_header(before: TracedGraph, after: TracedGraph) -> RecompileCause | None:
    keys = sorted({key for key, _ in before.header.items() ^ after.header.items()})
    if not keys:
        return None
    return RecompileCause(kinds.SAME_TEXT, f"Only the module's header differs, in {', '.join(keys)}.")


def hidden_constant(graph: TracedGraph) -> RecompileCause | None:
    hidden = [node for node in graph.nodes if node.label.detail == ELIDED]
    return (
        RecompileCause(kinds.HIDDEN_CONSTANT, "", distinct_lines(map(graph.line_near, hidden)))
        if hidden
        else None
    )


def more_copies(before: TracedGraph, after: TracedGraph, is_jax: bool) -> RecompileCause | None:
    """For two graphs that take other paths, if a Python loop ran more often."""
    loop = longer_loop(before, after)
    if loop is None:
        return None
    detail = f"A loop over {loop.line} is traced into the graph, now with {loop.copies} copies."
    return RecompileCause(kinds.UNROLLING if is_jax else kinds.BRANCH, detail, distinct_lines([loop.line]))
