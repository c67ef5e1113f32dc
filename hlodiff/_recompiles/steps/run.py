"""The records of one dump, indexed by the code that ran them and by step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache

from hlodiff._explain.compiles.retraces.graph import TracedGraph
from hlodiff._inputs.torch_record import Record
from hlodiff._recompiles.steps.numbering import StepNumbering, call_site, executions_by_site

_GRAPHS_KEPT = 16  # enough for two rounds of the search for a nearest graph


class TrainingRun:
    def __init__(
        self, records: Sequence[Record], numbering: StepNumbering, read: Callable[[Record], TracedGraph]
    ) -> None:
        self.records = records
        self.numbering = numbering
        self.graph = lru_cache(_GRAPHS_KEPT)(read)
        self.compiles = [r for r in records if r.new]
        self.barriers = [r for r in records if r.is_barrier]
        self._first = {r.key: r for r in self.compiles}
        self._executions = executions_by_site(records)
        self._reads: defaultdict[int, list[Record]] = defaultdict(list)
        for record in records:
            if record.is_read:
                self._reads[self.step(record)].append(record)

    def step(self, record: Record) -> int:
        return self.numbering.steps[record.index]

    def compile_of(self, record: Record) -> Record:
        """The first record that holds its graph."""
        return self._first[record.key]

    def same_site(self, record: Record) -> list[Record]:
        """Every execution that its line caused, in order."""
        return self._executions.get(call_site(record), [])

    def ends_each_step(self, record: Record) -> bool:
        return record.is_barrier and len(self.same_site(record)) > 1

    def reads_before(self, record: Record) -> list[Record]:
        """The value reads that precede it in its step."""
        return [r for r in self._reads[self.step(record)] if r.index < record.index]
