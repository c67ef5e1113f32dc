"""Decides whether a new graph is a loop that keeps getting longer."""

from __future__ import annotations

from itertools import pairwise

from hlodiff._explain.compiles.retraces.graph import TracedGraph
from hlodiff._explain.compiles.retraces.loops import (
    COPIES_WITHOUT_A_LOOP,
    LoopCarry,
    carries,
    typical_input_reuse,
)
from hlodiff._inputs.torch_record import Record
from hlodiff._recompiles.steps.run import TrainingRun

_LEAST_SERIES = 3  # ever larger graphs in a row that show growth
_LEAST_SHARED = 0.5  # of the copies: this many must read one input, or else they are layers
_LEAST_COPIES = 8  # copies that show a loop even when no step count confirms it


class GrowthFinder:
    def __init__(self, run: TrainingRun) -> None:
        self._run = run
        self._last_grown: Record | None = None

    def carry(self, record: Record, nearest: Record | None) -> LoopCarry | None:
        """What carries the loop's state, or None if the graph has not grown. To be called in dump order."""
        run = self._run
        if nearest and not self._is_larger(record, nearest):
            return None
        in_series = nearest is not None and self._in_growing_series(record)
        if not in_series and (record.is_dynamo or record.is_jax or run.ends_each_step(record)):
            return None
        graph = run.graph(record)
        found = carries(graph)
        carry = self._whole_loop(record, found, graph)
        if carry is None and in_series:
            carry = found[0] if found else LoopCarry(None, 0)
        if carry is not None:
            self._last_grown = record
        return carry

    def _is_larger(self, record: Record, nearest: Record) -> bool:
        if record.instructions <= nearest.instructions:
            return False
        return bool(self._run.graph(record).work - self._run.graph(nearest).work)

    def _in_growing_series(self, record: Record) -> bool:
        """Whether it is one of several graphs in a row from its line, each larger than the last."""
        # At a barrier one more is needed, since an optimizer's state makes the first graphs grow too.
        length = _LEAST_SERIES + 1 if record.is_barrier else _LEAST_SERIES
        runs = self._run.same_site(record)
        if record not in runs:
            return False
        alike = [r for r in runs if r.last_operation == record.last_operation]
        for series in (alike, runs):
            at = series.index(record)
            for start in range(max(0, at - length + 1), at):
                window = series[start : start + length]
                if len(window) == length and _keeps_growing(window):
                    return True
        return False

    def _whole_loop(self, record: Record, found: list[LoopCarry], graph: TracedGraph) -> LoopCarry | None:
        """The loop in a graph that holds one copy for each step that has passed without a barrier."""
        run = self._run
        by_weights = LoopCarry(None, typical_input_reuse(graph))
        most_copies = max(carry.copies for carry in (*found, by_weights))
        # A stack of layers repeats a line too, but with other weights each time.
        shares_weights = by_weights.copies >= _LEAST_SHARED * most_copies
        layers = 0 if shares_weights else len(graph.tensor_inputs)
        loops = [carry for carry in (*found, by_weights) if carry.copies > max(COPIES_WITHOUT_A_LOOP, layers)]
        if run.numbering.basis == "stacks":
            spans = self._steps_pending(record)
            for carry in loops:
                if any(abs(carry.copies - span) <= 1 for span in spans):
                    return carry
        if len(run.same_site(record)) > 1 or any(map(run.ends_each_step, run.barriers)):
            return None
        if any(node.place for node in graph.nodes):
            loops = [carry for carry in loops if carry is not by_weights]
        return next((carry for carry in loops if carry.copies >= _LEAST_COPIES), None)

    def _steps_pending(self, record: Record) -> list[int]:
        """The steps since the last barrier, and those since a graph that was trimmed after it."""
        run = self._run
        barrier = max((run.step(r) for r in run.barriers if r.index < record.index), default=0)
        starts = [barrier]
        if self._last_grown and run.step(self._last_grown) > barrier:
            starts.append(run.step(self._last_grown))
        spans = [run.step(record) - start for start in starts]
        return [span for span in spans if span > 1]


def _keeps_growing(series: list[Record]) -> bool:
    # One instruction more may be a shared node that is printed twice.
    return all(b.new and b.instructions > a.instructions + 1 for a, b in pairwise(series))
