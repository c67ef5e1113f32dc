"""Says for each new graph whether it is warm-up, and if not, why it was compiled."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._hunt.steps import causes as kinds
from hlodiff._hunt.steps.causes import Cause, lines
from hlodiff._hunt.steps.change import Change
from hlodiff._hunt.steps.flow import Flow
from hlodiff._hunt.steps.growth import Carry, carries, reuse
from hlodiff._hunt.steps.layout import Layout, Site, site
from hlodiff._inputs.torch_dump import Record
from hlodiff._ir.form import ELIDED
from hlodiff._limits import paused_gc
from hlodiff._wording import clipped

Role = Literal["cached", "warm-up", "first run", "recompile"]
_CANDIDATES = 6  # earlier graphs among which the nearest is sought
_SETTLING_RUNS = 3  # optimizers create their state in the first steps
_UNROLLED = 8  # copies that show a loop even when no step count confirms it


class Verdict(NamedTuple):
    role: Role
    causes: Sequence[Cause] = ()
    nearest: Record | None = None
    copies: int | None = None  # of the loop body


class Explainer:
    def __init__(self, records: Sequence[Record], layout: Layout, read: Callable[[Record], Flow]) -> None:
        self._layout = layout
        self._flow = lru_cache(2 * _CANDIDATES + 4)(read)
        self._compiles = [r for r in records if r.new]
        self._first = {r.key: r for r in reversed(self._compiles)}
        self._runs: defaultdict[Site, list[Record]] = defaultdict(list)
        self._reads: defaultdict[int, list[Record]] = defaultdict(list)
        self._barriers = [r for r in records if r.is_barrier]
        self._seen: defaultdict[Site, list[Record]] = defaultdict(list)  # distinct graphs so far
        self._grown: list[Record] = []
        self.errors: list[str] = []
        for record in records:
            if record.is_execution:
                self._runs[site(record)].append(record)
            if is_read(record):
                self._reads[self._step(record)].append(record)

    def explain(self, record: Record) -> Verdict:
        """To be called once for each record, in order."""
        earlier = self._seen[site(record)]
        try:
            with paused_gc():
                verdict = self._verdict(record, earlier) if record.new else Verdict("cached")
        except HloDiffError as error:
            self.errors.append(str(error))
            verdict = Verdict("recompile", [Cause(kinds.UNEXPLAINED)])
        if (record.new or not earlier) and not (record.body and record.body.cut):
            earlier.append(self._first[record.key])
        return verdict

    def _step(self, record: Record) -> int:
        return self._layout.steps[record.index]

    def _verdict(self, record: Record, earlier: list[Record]) -> Verdict:
        early = self._step(record) <= self._layout.first_loop_step and record.kind != "jax"
        if record.body and record.body.cut:
            return self._growth(record, None) or Verdict("first run")
        if early and not (earlier and record.instructions > earlier[-1].instructions):
            alone = self._layout.basis != "stacks" and len(self._runs[site(record)]) == 1
            return (self._growth(record, None) if alone else None) or Verdict("warm-up")
        nearest = self._nearest(record, earlier)
        if grown := self._growth(record, nearest):
            return grown
        if early:
            return Verdict("warm-up")
        if nearest is None:
            return self._new_site(record)
        change = Change(self._flow(nearest), self._flow(record))
        causes = change.causes() or [self._invisible(nearest, record)]
        if (
            site(nearest) != site(record)
            and causes[0].kind.rule != "below-hlo"
            and self._layout.basis != "none"
        ):
            return self._new_site(record)
        if causes[0].kind is kinds.BRANCH:
            causes = [self._branch(causes[0], nearest, record)]
        if self._is_settling(record, change, causes):
            baked = [c for c in causes if c.kind.rule == "constant-baked-in" and not change.is_structural]
            return Verdict("warm-up", baked, nearest)
        return Verdict("recompile", causes, nearest)

    def _nearest(self, record: Record, earlier: list[Record]) -> Record | None:
        if earlier:
            alike = [r for r in earlier[-8 * _CANDIDATES :] if r.last_operation == record.last_operation]
            candidates = (alike or earlier)[-_CANDIDATES:]
        elif record.kind == "jax":
            return None
        else:  # other code may have traced the same work
            sized = [r for r in self._compiles if r.index < record.index and _about(r, record)][-_CANDIDATES:]
            candidates = [r for r in sized if self._flow(r).work == self._flow(record).work]
        if len(candidates) < 2:
            return candidates[0] if candidates else None
        flow = self._flow(record)

        def distance(candidate: Record) -> tuple[int, int]:
            other = self._flow(candidate)
            work = (flow.work - other.work) + (other.work - flow.work)
            return work.total(), len(flow.labels.keys() ^ other.labels.keys())

        return min(reversed(candidates), key=distance)

    def _growth(self, record: Record, nearest: Record | None) -> Verdict | None:
        if nearest and (record.instructions <= nearest.instructions or self._adds_nothing(nearest, record)):
            return None
        in_series = nearest is not None and self._in_growing_series(record)
        if not in_series and (record.is_dynamo or record.kind == "jax" or self._ends_each_step(record)):
            return None
        flow = self._flow(record)
        found = carries(flow)
        carry = self._spanning(record, found, flow) or (
            next(iter(found), Carry(None, 0)) if in_series else None
        )
        if carry is None:
            return None
        self._grown.append(record)
        kind = kinds.UNROLLING if self._ends_each_step(record) else kinds.GROWTH
        return Verdict("recompile", [Cause(kind, "", lines([carry.line]))], nearest, carry.copies or None)

    def _adds_nothing(self, before: Record, after: Record) -> bool:
        return not self._flow(after).work - self._flow(before).work

    def _ends_each_step(self, record: Record) -> bool:
        return record.is_barrier and len(self._runs[site(record)]) > 1

    def _in_growing_series(self, record: Record) -> bool:
        """Whether it is one of several graphs in a row from its line, each larger than the last."""
        length = _SETTLING_RUNS + record.is_barrier
        runs = self._runs[site(record)]
        alike = [r for r in runs if r.last_operation == record.last_operation]
        for series in (alike, runs):
            at = series.index(record) if record in series else 0
            for start in range(max(0, at - length + 1), at):
                window = series[start : start + length]
                growing = all(b.new and a.instructions + 1 < b.instructions for a, b in pairwise(window))
                if len(window) == length and growing:
                    return True
        return False

    def _spanning(self, record: Record, found: list[Carry], flow: Flow) -> Carry | None:
        """The loop in a graph that holds one copy for each step that has passed without a barrier."""
        barrier = max((self._step(r) for r in self._barriers if r.index < record.index), default=0)
        origins = [barrier, *(self._step(r) for r in self._grown[-1:] if self._step(r) > barrier)]
        spans = [span for origin in origins if (span := self._step(record) - origin) >= 2]
        shared = reuse(flow)
        candidates = [c for c in (*found, Carry(None, shared)) if c.copies > 2]
        # A stack of layers repeats a line too, but with other weights each time.
        layers = len(flow.tensor_inputs) if 2 * shared < max((c.copies for c in candidates), default=0) else 0
        if self._layout.basis == "stacks":
            for carry in candidates:
                if any(abs(carry.copies - span) <= 1 for span in spans) and layers < carry.copies:
                    return carry
        if len(self._runs[site(record)]) > 1 or any(map(self._ends_each_step, self._barriers)):
            return None
        return next((c for c in found if c.copies >= _UNROLLED and layers < c.copies), None)

    def _new_site(self, record: Record) -> Verdict:
        layout, step = self._layout, self._step(record)
        if not is_read(record) or layout.basis == "none" or step == layout.after_loop:
            return Verdict("first run")
        steps = {self._step(r) for r in self._runs[site(record)]}
        # A read that follows the barrier is first seen in the second step.
        if step == layout.first_loop_step + 1 and len(steps) >= 0.8 * (layout.steps[-1] - step):
            return Verdict("warm-up")
        return Verdict("recompile", [Cause(kinds.READ, "", lines([record.frame]))])

    def _branch(self, cause: Cause, nearest: Record, record: Record) -> Cause:
        """Blames the read that chose the path, or that took work out of this graph."""
        if tests := self._tests_before(record):
            detail = f"{cause.detail} The step tests a device value at {tests[-1]}, which probably chose it."
            return Cause(kinds.BRANCH, detail, lines((tests[-1], *cause.locations)))
        usual = {site(r) for r in self._reads[self._step(nearest)]}
        extra = lines(r.frame for r in self._reads_before(record) if site(r) not in usual)
        if extra and record.is_barrier and not self._flow(record).work - self._flow(nearest).work:
            return Cause(kinds.READ, "The graph of the rest of the step changes with it.", extra)
        return cause

    def _reads_before(self, record: Record) -> list[Record]:
        return [r for r in self._reads[self._step(record)] if r.index < record.index]

    def _tests_before(self, record: Record) -> tuple[str, ...]:
        return lines(r.frame for r in self._reads_before(record) if self._is_test(r))

    def _is_test(self, read: Record) -> bool:
        outputs = self._flow(self._first[read.key]).outputs
        return len(outputs) == 1 and outputs[0].label.shape in ("pred[]", "pred[1]", "i1[]")

    def _is_settling(self, record: Record, change: Change, causes: Sequence[Cause]) -> bool:
        """Whether one of a line's first graphs gives way to this one for good."""
        runs = self._runs[site(record)]
        if record.kind == "jax" or record not in runs[1:_SETTLING_RUNS]:
            return False
        at = runs.index(record)
        if not all(r.new for r in runs[:at]) or _comes_back(runs, at - 1):
            return False
        if change.is_structural:
            more_state = len(change.after.tensor_inputs) > len(change.before.tensor_inputs)
            return more_state or not self._tests_before(record)
        settles = not any(r.new for r in runs[at + 1 : at + 2])
        once = (kinds.SPECIAL_SCALAR, kinds.MERGED_SCALARS, kinds.SAME_TEXT)
        return at == 1 and settles and all(cause.kind in once for cause in causes)

    def _invisible(self, nearest: Record, record: Record) -> Cause:
        before, after = self._flow(nearest), self._flow(record)
        if nearest.output_sharding != record.output_sharding:
            old, new = (clipped(r.output_sharding, 80) or "unsharded" for r in (nearest, record))
            return Cause(kinds.SHARDING, f"Outputs {old} became {new}.")
        same_roots = bool(record.root_hashes) and nearest.root_hashes == record.root_hashes
        if not after.is_hlo and not same_roots:
            return Cause(kinds.UNEXPLAINED, "This format leaves out constants and attributes.")
        if keys := sorted({key for key, _ in before.header.items() ^ after.header.items()}):
            return Cause(kinds.SAME_TEXT, f"Only the module's header differs, in {', '.join(keys)}.")
        hidden = [n for n in after.nodes if n.label.detail == ELIDED]
        if hidden and not same_roots:
            return Cause(kinds.HIDDEN_CONSTANT, "", lines(map(after.line_near, hidden)))
        if nearest.is_barrier != record.is_barrier:
            detail = "It ran once at a barrier and once for a value read, which are compiled apart."
            return Cause(kinds.SAME_TEXT, detail, lines([record.frame]))
        if same_roots:
            detail = "The root hashes are equal too: probably an in-place update donates an input buffer."
            return Cause(kinds.SAME_TEXT, detail, lines(node.line for node in after.outputs))
        return Cause(kinds.SAME_TEXT)


def is_read(record: Record) -> bool:
    """Whether something other than a barrier or torch.compile forced the graph to run."""
    return bool(record.stack) and not record.is_barrier and not record.is_dynamo


def _about(a: Record, b: Record) -> bool:
    return abs(a.instructions - b.instructions) <= b.instructions // 10 and not (a.body and a.body.cut)


def _comes_back(runs: list[Record], at: int) -> bool:
    """Whether that graph runs again, other than at the start of a rerun appended to the dump."""
    keys = [r.key for r in runs]
    returns = [n for n in range(at + 1, len(keys)) if keys[n] == keys[at]]
    reruns = all(keys[n : n + 3] == keys[at : at + 3] for n in returns) and 4 * len(returns) < len(keys)
    return bool(returns) and not reruns
