"""Which record belongs to which step. A dump does not say, so barriers or repeating stacks must."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from hlodiff._inputs.torch_record import Record, TorchFrame

StepBasis = Literal["barriers", "stacks", "none"]  # what shows where a step ends
CallSite = tuple[str, bool, bool, tuple[TorchFrame, ...]]
_MOST_PER_LINE = 16  # executions that one line may cause in one iteration
_PERIODS_CHECKED = 3  # repeats of a pattern of reads that show it to be one iteration
_LEAST_ITERATION_SHARE = 0.5  # a line that runs in fewer of the iterations, such as logging, marks no step


class StepNumbering(NamedTuple):
    basis: StepBasis
    steps: list[int]  # for each record
    first_loop_step: int = 0  # what comes before it sets the run up
    after_loop: int | None = None  # the number given to what follows the loop


def call_site(record: Record) -> CallSite:
    """Equal for records that the same code ran in the same way."""
    return record.name, record.is_barrier, record.is_dynamo, record.user_stack


def executions_by_site(records: Sequence[Record]) -> dict[CallSite, list[Record]]:
    executions: defaultdict[CallSite, list[Record]] = defaultdict(list)
    for record in records:
        if record.is_execution:
            executions[call_site(record)].append(record)
    return dict(executions)


def number_steps(records: Sequence[Record]) -> StepNumbering:
    repeating = [group for group in executions_by_site(records).values() if len(group) > 1 and group[0].stack]
    barriers = [r for r in records if r.is_barrier]
    looping = [group[0] for group in repeating if group[0].is_barrier]
    if looping or (len(barriers) == 1 and not repeating):
        steps = _numbered(records, {r.index + 1 for r in barriers})
        ends_in_loop = records[-1].is_barrier or _in_loop(records[-1], repeating)
        first_loop_step = steps[looping[0].index] if looping else 0
        return StepNumbering(
            "barriers", steps, first_loop_step, after_loop=None if ends_in_loop else steps[-1]
        )
    if not repeating:
        return StepNumbering("none", _numbered(records, {r.index + 1 for r in records if r.is_execution}))
    return _inferred(records, repeating)


def _inferred(records: Sequence[Record], repeating: list[list[Record]]) -> StepNumbering:
    """Without barriers, the first line that runs in most iterations starts each step."""
    candidates = [_iteration_starts(group) for group in repeating]
    most = max(map(len, candidates))
    anchors = next(starts for starts in candidates if len(starts) > _LEAST_ITERATION_SHARE * most)
    starts = set()
    for anchor in anchors[1:]:
        index = anchor.index
        while index and not records[index - 1].is_execution:
            index -= 1  # torch.compile compiled for this call
        starts.add(index)
    last = max(group[-1].index for group in repeating)
    outside = next((r for r in records[last + 1 :] if not _shares_call(r, anchors[0])), None)
    if outside is None:
        return StepNumbering("stacks", _numbered(records, starts))
    steps = _numbered(records, starts | {outside.index})
    return StepNumbering("stacks", steps, after_loop=steps[-1])


def _iteration_starts(group: list[Record]) -> list[Record]:
    """`a <= x <= b` reads twice on one line. Such reads end in different operations, in a fixed order."""
    ends = [r.last_operation for r in group]
    period = _period(ends)
    if period == 1:
        return group
    like_the_first = [r for r in group if r.last_operation == ends[0]]
    return like_the_first[:: ends[:period].count(ends[0])]


def _period(ends: list[str]) -> int:
    for period in range(1, min(_MOST_PER_LINE, len(ends) // 2) + 1):
        start = ends[: _PERIODS_CHECKED * period]
        if start[period:] == start[:-period]:
            return period
    return 1


def _in_loop(record: Record, repeating: list[list[Record]]) -> bool:
    return any(call_site(record) == call_site(group[0]) for group in repeating)


def _shares_call(record: Record, anchor: Record) -> bool:
    """Whether the record may still come from inside the call that holds the loop."""
    own, loop = record.user_stack, anchor.user_stack
    if record.is_barrier or not own:
        return False
    if len(loop) == 1:
        return len(own) > 1 or own[0].line <= loop[0].line
    return len(own) > 1 and own[-1] == loop[-1]


def _numbered(records: Sequence[Record], starts: set[int]) -> list[int]:
    steps, step = [], 0
    for record in records:
        if record.index in starts:
            step += 1
        steps.append(step)
    return steps
