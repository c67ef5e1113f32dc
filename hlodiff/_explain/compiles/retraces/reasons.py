"""The reasons for a recompile that two graphs show by themselves, without a record of what ran them."""

from __future__ import annotations

from hlodiff._explain.compiles.retraces import causes as kinds
from hlodiff._explain.compiles.retraces.causes import Cause, lines
from hlodiff._explain.compiles.retraces.flow import Flow
from hlodiff._explain.compiles.retraces.loops import longer_loop
from hlodiff._ir.form import ELIDED


def other_header(before: Flow, after: Flow) -> Cause | None:
    keys = sorted({key for key, _ in before.header.items() ^ after.header.items()})
    return (
        Cause(kinds.SAME_TEXT, f"Only the module's header differs, in {', '.join(keys)}.") if keys else None
    )


def hidden_constant(flow: Flow) -> Cause | None:
    hidden = [node for node in flow.nodes if node.label.detail == ELIDED]
    return Cause(kinds.HIDDEN_CONSTANT, "", lines(map(flow.line_near, hidden))) if hidden else None


def more_copies(before: Flow, after: Flow, is_jax: bool) -> Cause | None:
    """For two graphs that take other paths, if a Python loop ran more often."""
    loop = longer_loop(before, after)
    if loop is None:
        return None
    detail = f"A loop over {loop.line} is traced into the graph, now with {loop.copies} copies."
    return Cause(kinds.UNROLLING if is_jax else kinds.BRANCH, detail, lines([loop.line]))
