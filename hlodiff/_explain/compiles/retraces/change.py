"""What differs between two traces of one piece of code.

Both come from one tracer and no optimizer has touched them, so they can be walked side by side from
their outputs. That takes linear time and, unlike a one-to-one alignment, shows when two inputs became one.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from operator import attrgetter

from hlodiff._explain.compiles.retraces import kinds
from hlodiff._explain.compiles.retraces.causes import MOST_DETAIL_CHARACTERS, RecompileCause, distinct_lines
from hlodiff._explain.compiles.retraces.graph import OpLabel, TracedGraph, TracedOp
from hlodiff._explain.compiles.retraces.kinds import CauseKind
from hlodiff._explain.phrases import MOST_NAME_CHARACTERS
from hlodiff._ir.form import ELIDED
from hlodiff._wording import clipped, counted, listed

_Pairs = list[tuple[TracedOp, TracedOp]]
LabelField = Callable[[OpLabel], str]

_dimensions: LabelField = attrgetter("dimensions")
_type: LabelField = attrgetter("type")
_shape: LabelField = attrgetter("shape")
_sharding: LabelField = attrgetter("sharding")
_detail: LabelField = attrgetter("detail")

_MOST_OUTPUTS = 2000  # more are paired by position, since difflib is quadratic
_MOST_PAIRS_PER_NODE = 4  # keeps the walk linear when the graphs have drifted apart


class GraphChange:
    """Pairs the operations of two graphs, and names the causes of their differences."""

    def __init__(self, before: TracedGraph, after: TracedGraph) -> None:
        self.before, self.after = before, after
        self._alike: _Pairs = []  # one opcode on both sides
        self._baked: _Pairs = []  # a scalar input on one side and a constant on the other
        self._forks: _Pairs = []  # where the two graphs part
        self._walk()

    @property
    def is_structural(self) -> bool:
        return bool(self._forks) or len(self.before.outputs) != len(self.after.outputs)

    def causes(self) -> list[RecompileCause]:
        """Empty if the two graphs read the same. A change that only follows from another is left out."""
        inputs = list(self._input_causes())
        if self._forks:
            return inputs or [self._branch()]
        found = [*inputs, *self._special_scalars(), *self._merged_inputs()]
        if any(cause.kind in (kinds.SHAPE, kinds.DTYPE) for cause in found):
            return found
        if inner := self._inner_cause():
            found.append(inner)
        if found:
            return found
        return [self._branch()] if self.is_structural else self._moved_data()

    def _walk(self) -> None:
        queue = list(dict.fromkeys((before.origin, after.origin) for before, after in self._output_pairs()))
        seen = set(queue)
        most = _MOST_PAIRS_PER_NODE * (len(self.before.nodes) + len(self.after.nodes))
        for pair in queue:
            before, after = pair
            if _is_baked_scalar(before, after):
                self._baked.append(pair)
            elif not _are_alike(before, after) or len(seen) > most:
                self._forks.append(pair)
            else:
                self._alike.append(pair)
                for first, second in zip(before.operands, after.operands):
                    if (operands_pair := (first.origin, second.origin)) not in seen:
                        seen.add(operands_pair)
                        queue.append(operands_pair)
        # In data order, so that a change comes before its effects.
        position = {node: n for n, node in enumerate(self.after.nodes)}
        for pairs in (self._alike, self._baked, self._forks):
            pairs.sort(key=lambda pair: position[pair[1]])

    def _output_pairs(self) -> _Pairs:
        before, after = self.before.outputs, self.after.outputs
        if len(before) == len(after) or max(len(before), len(after)) > _MOST_OUTPUTS:
            return list(zip(before, after))
        blocks = SequenceMatcher(None, _output_keys(before), _output_keys(after)).get_matching_blocks()
        return [(before[i + n], after[j + n]) for i, j, size in blocks for n in range(size)]

    def _differing(self, field: LabelField, opcode: str = "") -> _Pairs:
        pairs = (pair for pair in self._alike if opcode in ("", pair[1].label.opcode))
        return [(before, after) for before, after in pairs if field(before.label) != field(after.label)]

    def _cause(self, kind: CauseKind, pairs: _Pairs, field: LabelField) -> RecompileCause:
        before, after = pairs[0][0].label, pairs[0][1].label
        subject = "Input" if after.opcode == "parameter" else f"The {after.opcode}"
        detail = (
            f"{subject} {clipped(field(before), MOST_DETAIL_CHARACTERS) or 'without one'} became "
            f"{clipped(field(after), MOST_DETAIL_CHARACTERS) or 'none'}."
        )
        own = distinct_lines(b.line or a.line for a, b in pairs)
        return RecompileCause(kind, detail, own or distinct_lines(self.after.line_near(b) for _, b in pairs))

    def _input_causes(self) -> Iterator[RecompileCause]:
        before = Counter(node.label.shape for node in self.before.tensor_inputs)
        after = Counter(node.label.shape for node in self.after.tensor_inputs)
        removed, added = before - after, after - before
        if self.is_structural and not (removed and removed.total() == added.total()):
            return  # the walk may have paired unrelated inputs
        for kind, field in ((kinds.SHAPE, _dimensions), (kinds.DTYPE, _type)):
            if pairs := self._differing(field, "parameter"):
                # The highest rank first: a batch, and not its labels.
                pairs.sort(key=lambda pair: -pair[1].label.dimensions.count(","))
                yield self._cause(kind, pairs, _shape)
        if pairs := self._differing(_sharding, "parameter"):
            yield self._cause(kinds.SHARDING, pairs, _sharded_shape)

    def _special_scalars(self) -> Iterator[RecompileCause]:
        if not self._baked:
            return
        before, after = next((pair for pair in self._baked if pair[0].line or pair[1].line), self._baked[0])
        now = after.label.opcode == "constant"
        value = (after if now else before).label.detail
        value = "a constant" if value == ELIDED else f"the constant {clipped(value, MOST_NAME_CHARACTERS)}"
        detail = f"An input became {value}." if now else f"What was {value} became an input."
        yield RecompileCause(
            kinds.SPECIAL_SCALAR, detail, distinct_lines(b.line or a.line for a, b in self._baked)
        )

    def _merged_inputs(self) -> Iterator[RecompileCause]:
        inputs = [pair for pair in self._alike if pair[0].label.opcode == "parameter"]
        if cause := _merging(self.before, inputs, "now"):
            yield cause
        if cause := _merging(self.after, [(after, before) for before, after in inputs], "no longer"):
            yield cause

    def _inner_cause(self) -> RecompileCause | None:
        """The first change inside the graph, when the inputs have the same shapes."""
        slices = self._differing(_detail, "slice")
        resized = self._differing(_dimensions)[:1]
        if slices and (not resized or resized[0] in slices):
            return self._cause(kinds.SLICE, slices, _bounds)
        if resized:
            return self._cause(kinds.SHAPE, resized, _shape)
        if retyped := self._differing(_type)[:1]:
            return self._cause(kinds.DTYPE, retyped, _shape)
        if self._differing(_sharding, "parameter"):
            return None
        if resharded := self._differing(_sharding):
            return self._cause(kinds.SHARDING, resharded, _sharding)
        if values := self._differing(_detail):
            return self._cause(self._kind_of_value(*values[0]), values, _detail)
        return None

    def _kind_of_value(self, before: TracedOp, after: TracedOp) -> CauseKind:
        if after.label.opcode in ("compare", "custom-call"):
            return kinds.BRANCH
        # Assigning to a slice is traced as one of these.
        updates = (n for n in self.after.nodes if n.label.opcode.startswith("dynamic-"))
        if after.label.opcode == "pad" or any(o.origin is after for n in updates for o in n.operands[1:]):
            return kinds.SLICE
        special = {before.label.detail, after.label.detail} == {"0", "1"} and "f" in after.label.type
        return kinds.SPECIAL_SCALAR if special else kinds.CONSTANT

    def _moved_data(self) -> list[RecompileCause]:
        """The walk looks through data movement. Sets, since a shared node may be printed twice."""
        removed = [n for n in self.before.nodes if n.label not in self.after.labels]
        added = [n for n in self.after.nodes if n.label not in self.before.labels]
        if not removed and not added:
            return []
        opcodes = {node.label.opcode for node in (*removed, *added)}
        same_opcode = removed and added and removed[0].label.opcode == added[0].label.opcode
        if same_opcode and "convert" not in opcodes:
            before, after = removed[0].label, added[0].label
            kind = (
                kinds.CONSTANT
                if (before.shape, before.numbering) == (after.shape, after.numbering)
                else kinds.SHAPE
            )
            return [self._cause(kind, [(removed[0], added[0])], _in_full)]
        kind = kinds.DTYPE if "convert" in opcodes else kinds.BRANCH
        detail = f"The graphs differ in: {listed(sorted(opcodes))}."
        return [RecompileCause(kind, detail, distinct_lines(node.line for node in (*added, *removed)))]

    def _branch(self) -> RecompileCause:
        added, removed = self.after.work - self.before.work, self.before.work - self.after.work
        parts = [f"{verb} {listed(ops)}" for verb, ops in (("adds", added), ("drops", removed)) if ops]
        if len(self.before.outputs) != len(self.after.outputs):
            parts.append(f"has {counted(len(self.after.outputs), 'output')}, not {len(self.before.outputs)}")
        detail = f"The new graph {'; '.join(parts) or 'joins the same operations in another way'}."
        before, after = _work_by_line(self.before), _work_by_line(self.after)
        changed = distinct_lines(line for line, _ in (after - before) + (before - after))
        return RecompileCause(
            kinds.BRANCH,
            detail,
            changed or distinct_lines(after.line or before.line for before, after in self._forks),
        )


def _merging(graph: TracedGraph, pairs: _Pairs, verb: str) -> RecompileCause | None:
    """The first inputs of `graph` that are paired with one and the same input of the other graph."""
    sharers = defaultdict(list)
    for separate, merged in pairs:
        sharers[merged].append(separate)
    group = next((group for group in sharers.values() if len(group) > 1), None)
    if group is None:
        return None
    members = set(group)
    latest_first = distinct_lines(node.line for node in reversed(graph.nodes) if node in members)
    if group[0].label.dimensions:
        return RecompileCause(kinds.BRANCH, f"{len(group)} tensors {verb} share one input.", latest_first)
    return RecompileCause(kinds.MERGED_SCALARS, f"{len(group)} scalars {verb} share one input.", latest_first)


def _output_keys(outputs: tuple[TracedOp, ...]) -> list[tuple[str, str]]:
    return [(node.origin.label.opcode, node.label.dimensions) for node in outputs]


def _work_by_line(graph: TracedGraph) -> Counter[tuple[str | None, str]]:
    return Counter((node.line, node.label.opcode) for node in graph.nodes if node.is_work)


def _are_alike(before: TracedOp, after: TracedOp) -> bool:
    return before.label.opcode == after.label.opcode and len(before.operands) == len(after.operands)


def _is_baked_scalar(before: TracedOp, after: TracedOp) -> bool:
    """Whether one is a scalar input, and the other a constant."""
    if {before.label.opcode, after.label.opcode} != {"parameter", "constant"}:
        return False
    return not (before if before.label.opcode == "parameter" else after).label.dimensions


def _bounds(label: OpLabel) -> str:
    return label.detail.removeprefix("slice=").strip("{}")


def _sharded_shape(label: OpLabel) -> str:
    return f"{label.shape} {label.sharding}".strip()


def _in_full(label: OpLabel) -> str:
    return f"{label.shape}{label.numbering} {label.detail}".strip()
