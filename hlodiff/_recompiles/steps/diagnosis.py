"""Says for each new graph whether it is warm-up, and if not, why it was compiled."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._explain.compiles.retraces import kinds
from hlodiff._explain.compiles.retraces.causes import RecompileCause, distinct_lines, more_copies
from hlodiff._explain.compiles.retraces.change import GraphChange
from hlodiff._explain.compiles.retraces.graph import TracedGraph
from hlodiff._inputs.torch_record import Record
from hlodiff._limits import paused_gc
from hlodiff._recompiles.steps.growth import GrowthFinder
from hlodiff._recompiles.steps.numbering import CallSite, call_site
from hlodiff._recompiles.steps.run import TrainingRun
from hlodiff._recompiles.steps.same_text import cause_with_same_text

RecordRole = Literal["cached", "warm-up", "first run", "recompile"]

_MOST_CANDIDATES = 6  # earlier graphs among which the nearest is sought
_MOST_LOOKED_BACK = 48  # earlier graphs from which the candidates are taken
_SETTLING_RUNS = 3  # optimizers create their state in the first steps
_NEARLY_ALL_STEPS = 0.8  # a read in this share of the steps is part of the loop
_SAME_SIZE_SHARE = 0.1  # the same work prints within this share, as a shared node may be printed twice
_RERUN_RECORDS = 3  # that must repeat the start of the dump to suggest a rerun
_ONE_OFF_KINDS = (kinds.SPECIAL_SCALAR, kinds.MERGED_SCALARS, kinds.SAME_TEXT)
_TRUTH_VALUES = ("pred[]", "pred[1]", "i1[]")


class Diagnosis(NamedTuple):
    role: RecordRole
    causes: Sequence[RecompileCause] = ()
    nearest: Record | None = None
    copies: int | None = None  # of the loop body


class Diagnoser:
    def __init__(self, run: TrainingRun) -> None:
        self._run = run
        self._growth_finder = GrowthFinder(run)
        self._seen: defaultdict[CallSite, list[Record]] = defaultdict(list)  # distinct graphs so far
        self.errors: list[str] = []

    def diagnose(self, record: Record) -> Diagnosis:
        """To be called once for each record, in order."""
        earlier = self._seen[call_site(record)]
        try:
            with paused_gc():
                diagnosis = self._diagnosis(record, earlier) if record.new else Diagnosis("cached")
        except HloDiffError as error:
            self.errors.append(str(error))
            diagnosis = Diagnosis("recompile", [RecompileCause(kinds.UNEXPLAINED)])
        if (record.new or not earlier) and not record.is_cut:
            earlier.append(self._run.compile_of(record))
        return diagnosis

    def _diagnosis(self, record: Record, earlier: list[Record]) -> Diagnosis:
        run = self._run
        if record.is_cut:
            return self._growth(record, None) or Diagnosis("first run")
        if run.step(record) <= run.numbering.first_loop_step and not record.is_jax:
            return self._early_growth(record, earlier) or Diagnosis("warm-up")
        nearest = self._nearest(record, earlier)
        if grown := self._growth(record, nearest):
            return grown
        if nearest is None:
            return self._new_call_site(record)
        return self._compared(nearest, record)

    def _early_growth(self, record: Record, earlier: list[Record]) -> Diagnosis | None:
        """A loop that nothing interrupts lies wholly in the first step."""
        if earlier and record.instructions > earlier[-1].instructions:
            return self._growth(record, self._nearest(record, earlier))
        if self._run.numbering.basis != "stacks" and len(self._run.same_site(record)) == 1:
            return self._growth(record, None)
        return None

    def _growth(self, record: Record, nearest: Record | None) -> Diagnosis | None:
        carry = self._growth_finder.carry(record, nearest)
        if carry is None:
            return None
        traced_afresh = record.is_jax or self._run.ends_each_step(record)
        cause = RecompileCause(
            kinds.UNROLLING if traced_afresh else kinds.GROWTH, "", distinct_lines([carry.line])
        )
        return Diagnosis("recompile", [cause], nearest, carry.copies or None)

    def _nearest(self, record: Record, earlier: list[Record]) -> Record | None:
        candidates = self._candidates(record, earlier)
        if len(candidates) < 2:
            return candidates[0] if candidates else None
        graph = self._run.graph(record)
        return min(reversed(candidates), key=lambda other: _distance(graph, self._run.graph(other)))

    def _candidates(self, record: Record, earlier: list[Record]) -> list[Record]:
        graph = self._run.graph
        recent = earlier[-_MOST_LOOKED_BACK:]
        if record.is_jax and record.name.startswith("jit__lambda"):  # all lambdas have this name
            recent = [r for r in recent if _may_be_one_function(graph(r), graph(record))]
        if recent or record.is_jax:
            alike = [r for r in recent if r.last_operation == record.last_operation]
            return (alike or recent)[-_MOST_CANDIDATES:]
        # Other code may have traced the same work.
        sized = [r for r in self._run.compiles if r.index < record.index and _about_as_large(r, record)]
        return [r for r in sized[-_MOST_CANDIDATES:] if graph(r).work == graph(record).work]

    def _compared(self, nearest: Record, record: Record) -> Diagnosis:
        run = self._run
        change = GraphChange(run.graph(nearest), run.graph(record))
        causes = change.causes() or [cause_with_same_text(run, nearest, record)]
        other_code = call_site(nearest) != call_site(record) and run.numbering.basis != "none"
        if other_code and causes[0].kind.rule != "below-hlo":
            return self._new_call_site(record)
        if causes[0].kind is kinds.BRANCH:
            if self._reads_several_values(record):
                return self._new_call_site(record)
            causes = [self._branch(causes[0], nearest, record)]
        if self._is_late_warm_up(record, change, causes):
            baked = [c for c in causes if c.kind.rule == "constant-baked-in" and not change.is_structural]
            return Diagnosis("warm-up", baked, nearest)
        return Diagnosis("recompile", causes, nearest)

    def _reads_several_values(self, record: Record) -> bool:
        """Whether its line first ran in this same step, as `[v.item() for v in values]` does."""
        run = self._run
        if not record.is_read or run.numbering.basis == "none":
            return False
        return all(run.step(r) >= run.step(record) for r in run.same_site(record))

    def _new_call_site(self, record: Record) -> Diagnosis:
        run = self._run
        numbering, step = run.numbering, run.step(record)
        after_loop = step == numbering.after_loop or self._precedes_rerun(record)
        if not record.is_read or numbering.basis == "none" or after_loop:
            return Diagnosis("first run")
        steps = {run.step(r) for r in run.same_site(record)}
        # A read that follows the barrier is first seen in the second step.
        is_in_every_step = len(steps) >= _NEARLY_ALL_STEPS * (numbering.steps[-1] - step)
        if step == numbering.first_loop_step + 1 and is_in_every_step:
            return Diagnosis("warm-up")
        return Diagnosis("recompile", [RecompileCause(kinds.READ, "", distinct_lines([record.frame]))])

    def _precedes_rerun(self, record: Record) -> bool:
        """Whether the dump starts over after it, with a graph that has otherwise run only once."""
        records = self._run.records
        following = records[record.index + 1 : record.index + 1 + _RERUN_RECORDS]
        start = records[:_RERUN_RECORDS]
        if record.index <= _RERUN_RECORDS or [r.key for r in following] != [r.key for r in start]:
            return False
        return all(r.key != start[0].key for r in records[1 : record.index])

    def _branch(self, cause: RecompileCause, nearest: Record, record: Record) -> RecompileCause:
        """Blames the read that chose the path or split the step, or a loop that ran more often."""
        if conditions := self._condition_lines_before(record):
            detail = (
                f"{cause.detail} The step tests a device value at {conditions[-1]}, which probably chose it."
            )
            return RecompileCause(kinds.BRANCH, detail, distinct_lines((conditions[-1], *cause.locations)))
        if reads := self._splitting_reads(record, nearest) or self._splitting_reads(nearest, record):
            return RecompileCause(kinds.READ, "The graph of the rest of the step changes with it.", reads)
        return more_copies(self._run.graph(nearest), self._run.graph(record), record.is_jax) or cause

    def _splitting_reads(self, split: Record, whole: Record) -> tuple[str, ...]:
        """The reads that only the step of `split` has, if they ran the work that its graph lacks."""
        run = self._run
        if not split.is_barrier or run.graph(split).work - run.graph(whole).work:
            return ()
        usual = {call_site(r) for r in run.reads_before(whole)}
        reads = [r for r in run.reads_before(split) if call_site(r) not in usual]
        missing = run.graph(whole).work - run.graph(split).work
        for read in reads:
            missing -= run.graph(run.compile_of(read)).work
        return () if missing else distinct_lines(read.frame for read in reads)

    def _condition_lines_before(self, record: Record) -> tuple[str, ...]:
        return distinct_lines(r.frame for r in self._run.reads_before(record) if self._reads_a_condition(r))

    def _reads_a_condition(self, read: Record) -> bool:
        outputs = self._run.graph(self._run.compile_of(read)).outputs
        return len(outputs) == 1 and outputs[0].label.shape in _TRUTH_VALUES

    def _is_late_warm_up(self, record: Record, change: GraphChange, causes: Sequence[RecompileCause]) -> bool:
        """Whether it is among its line's first graphs, and replaces the one before for good."""
        runs = self._run.same_site(record)
        if record.is_jax or record not in runs[1:_SETTLING_RUNS]:
            return False
        at = runs.index(record)
        if not all(r.new for r in runs[:at]) or _runs_again(runs, at - 1):
            return False
        if change.is_structural:
            more_state = len(change.after.tensor_inputs) > len(change.before.tensor_inputs)
            return more_state or not self._condition_lines_before(record)
        next_is_new = at + 1 < len(runs) and runs[at + 1].new
        return at == 1 and not next_is_new and all(cause.kind in _ONE_OFF_KINDS for cause in causes)


def _distance(a: TracedGraph, b: TracedGraph) -> tuple[int, int]:
    work = (a.work - b.work) + (b.work - a.work)
    return work.total(), len(a.labels.keys() ^ b.labels.keys())


def _may_be_one_function(a: TracedGraph, b: TracedGraph) -> bool:
    return not a.user_lines or not b.user_lines or not a.user_lines.isdisjoint(b.user_lines)


def _about_as_large(other: Record, record: Record) -> bool:
    apart = abs(other.instructions - record.instructions)
    return apart <= _SAME_SIZE_SHARE * record.instructions and not other.is_cut


def _runs_again(runs: list[Record], at: int) -> bool:
    """Whether that graph runs again, other than at the start of a rerun appended to the dump."""
    keys = [r.key for r in runs]
    returns = [n for n in range(at + 1, len(keys)) if keys[n] == keys[at]]
    if not returns:
        return False
    start = keys[at : at + _RERUN_RECORDS]
    rare = len(returns) * (_RERUN_RECORDS + 1) < len(keys)
    return not (rare and all(keys[n : n + _RERUN_RECORDS] == start for n in returns))
