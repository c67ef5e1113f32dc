"""How often each block of an LLVM function runs.

Nothing is executed trip by trip. A counted loop's trips follow from its bounds. Its body is then evaluated
for a few sample trips, which decide the branches that depend on an index. Other branches share evenly.

The graph walks are written out: most CPU dumps hold LLVM IR, and importing networkx would slow each diff.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from hlodiff._cost.code.integers import (
    SAME_VALUE,
    VALUE,
    IntegerOp,
    KnownValues,
    first_trip_where,
    integer_op,
)
from hlodiff._cost.code.llvm import BasicBlock, LlvmInstruction

# A value that the launch provides, such as a thread's index, for the sample at this fraction of its range.
LaunchInputs = Callable[[LlvmInstruction, float], int | None]

_SAMPLES = 5  # a prime, so that each depth of a loop nest can visit them in an order of its own
_MOST_RUNS = 1e30  # keeps absurd nests within what a float can hold
_CONDITION = re.compile(rf"i\d+ ({VALUE}),")
_CASE = re.compile(r"i\d+ (-?\d{1,20}), label")
# Before a vector loop, LLVM may test whether the arrays overlap. XLA's do not.
_OVERLAP_CHECK = re.compile(r"%(?:diff\.check|found\.conflict|conflict\.rdx)")
_INDEX_TYPES = ("i16,", "i32,", "i64,")
# Each comparison, and the one that gives the same result when the operands are swapped.
_MIRRORED = {
    "eq": "eq", "ne": "ne",
    "slt": "sgt", "sgt": "slt", "sle": "sge", "sge": "sle",
    "ult": "ugt", "ugt": "ult", "ule": "uge", "uge": "ule",
}  # fmt: skip


def no_inputs(statement: LlvmInstruction, fraction: float) -> None:
    return None


@dataclass(eq=False)
class NaturalLoop:
    header: BasicBlock
    blocks: set[BasicBlock]
    depth: int = 0
    exits: list[tuple[BasicBlock, BasicBlock]] = field(default_factory=list)


@dataclass
class ExecutionCounts:
    """For one call of the function."""

    of_block: defaultdict[BasicBlock, float] = field(default_factory=lambda: defaultdict(float))
    # How often each is entered.
    of_loop: defaultdict[NaturalLoop, float] = field(default_factory=lambda: defaultdict(float))
    uncounted: set[NaturalLoop] = field(default_factory=set)  # their bounds are data; each counts as one trip


class ControlFlow:
    def __init__(self, blocks: list[BasicBlock]) -> None:
        labelled = {block.label: block for block in blocks}
        self._labels = labelled.keys()
        self.successors = {b: [labelled[t] for t in b.targets if t in labelled] for b in blocks}
        self.order = self._reverse_postorder(blocks[0])
        self.position = {block: number for number, block in enumerate(self.order)}
        self.loops = self._loops()
        self._innermost = {block: loop for loop in self.loops.values() for block in loop.blocks}
        self._definitions = {s.result: s for block in self.order for s in block.statements if s.result}
        self._indices = {s.result for header in self.loops for s in header.statements if s.opcode == "phi"}
        self._offsets: dict[str, tuple[str, int]] = {}
        self._ops: dict[str, IntegerOp | None] = {}
        self._conditions = {b: self._condition(b) for b in self.order if len(self.successors[b]) > 1}
        self._collect_ops()
        self._relevant = {b: [s for s in b.statements if s.result in self._ops] for b in self.order}

    def _reverse_postorder(self, entry: BasicBlock) -> list[BasicBlock]:
        order, seen, stack = [], {entry}, [(entry, iter(self.successors[entry]))]
        while stack:
            following = next((b for b in stack[-1][1] if b not in seen), None)
            if following is None:
                order.append(stack.pop()[0])
            else:
                seen.add(following)
                stack.append((following, iter(self.successors[following])))
        return order[::-1]

    def _loops(self) -> dict[BasicBlock, NaturalLoop]:
        """By header, outer loops first."""
        position, predecessors = self.position, defaultdict(list)
        for block in self.order:
            for successor in self.successors[block]:
                predecessors[successor].append(block)
        loops, depths = {}, dict.fromkeys(self.order, 0)
        for header in self.order:
            pending = [b for b in predecessors[header] if position[b] >= position[header]]
            if not pending:
                continue
            loop = loops[header] = NaturalLoop(header, {header}, depths[header])
            for block in pending:
                if block not in loop.blocks and position[block] > position[header]:
                    loop.blocks.add(block)
                    pending += predecessors[block]
            for block in sorted(loop.blocks, key=position.__getitem__):
                depths[block] += 1
                loop.exits += [(block, b) for b in self.successors[block] if b not in loop.blocks]
        return loops

    @staticmethod
    def _condition(block: BasicBlock) -> str:
        found = _CONDITION.match(block.statements[-1].operands)
        return found[1] if found else ""

    def _collect_ops(self) -> None:
        """Only what feeds a branch is ever evaluated."""
        pending = list(self._conditions.values())
        for name in pending:
            if name in self._definitions and name not in self._ops:
                op = self._ops[name] = integer_op(self._definitions[name])
                pending += op.operands if op else ()

    def runs(self, inputs: LaunchInputs) -> ExecutionCounts:
        """One sample is enough if every branch only ends a loop."""
        leaving = {block for loop in self.loops.values() for block, _ in loop.exits}
        samples = range(_SAMPLES) if self._conditions.keys() - leaving else [0]
        runs = ExecutionCounts()
        for sample in samples:
            self._walk(runs, inputs, sample, 1 / len(samples))
        return runs

    def _walk(self, runs: ExecutionCounts, inputs: LaunchInputs, sample: int, weight: float) -> None:
        """Passes `weight` from the entry along the edges. A loop's header multiplies it by its trips."""
        values = KnownValues()
        arriving: defaultdict[BasicBlock, dict[BasicBlock, float]] = defaultdict(dict)
        arriving[self.order[0]][self.order[0]] = weight
        for block in self.order:
            sources = arriving.pop(block, None)
            if not sources:
                continue
            count, loop = sum(sources.values()), self.loops.get(block)
            phis = [s.result for s in self._relevant[block] if s.opcode == "phi"]
            values.update({name: self._incoming(name, sources, values) for name in phis})
            values.assumed.update(name for name in phis if values.depends_on_assumed(self._ops[name]))
            if loop:
                trips, way_out = self._trips(loop, phis, values)
                runs.of_loop[loop] += count
                if trips is None:
                    runs.uncounted.add(loop)
                for source, target in way_out:
                    arriving[target][source] = arriving[target].get(source, 0) + count / len(way_out)
                trip = int((trips or 1) * _fraction(sample, loop.depth + 1))
                for name in phis:
                    start, stride = values[name], self._stride(name)
                    values[name] = None if start is None or stride is None else start + stride * trip
                count = min(count * (trips or 1), _MOST_RUNS)
            runs.of_block[block] += count
            for statement in self._relevant[block]:
                if statement.opcode != "phi":
                    self._evaluate(statement, values, inputs, sample)
            taken = self._taken(block, values)
            for target in taken:  # an edge back to a header is never read: the trips stand for it
                arriving[target][block] = arriving[target].get(block, 0) + count / len(taken)

    def _evaluate(
        self, statement: LlvmInstruction, values: KnownValues, inputs: LaunchInputs, sample: int
    ) -> None:
        name, op = statement.result, self._ops[statement.result]
        values[name] = values.result(op) if op else inputs(statement, _fraction(sample, 0))
        loads_index = statement.opcode == "load" and statement.operands.startswith(_INDEX_TYPES)
        if values.depends_on_assumed(op):
            values.assumed.add(name)
        elif values[name] is None and loads_index:
            # 0 steers branches as a real index would: it is in bounds, and equals a loop's index once.
            values[name] = 0
            values.assumed.add(name)

    def _incoming(self, phi: str, sources: dict[BasicBlock, float], values: KnownValues) -> int | None:
        op, labels = self._ops[phi], {block.label for block in sources}
        if op is None:
            return None
        # An entry block without a label goes by a number that is nowhere written down.
        unnamed = "" in labels
        found = {
            values[value]
            for value, source in zip(op.operands, op.sources)
            if source in labels or (unnamed and source not in self._labels)
        }
        return found.pop() if len(found) == 1 else None

    def _taken(self, block: BasicBlock, values: KnownValues) -> list[BasicBlock]:
        """The successors that share this block's runs, within its loop."""
        targets, loop = self.successors[block], self._innermost.get(block)
        inside = [target for target in targets if target in loop.blocks] if loop else targets
        if len(inside) < 2:
            return inside
        value = values[self._conditions[block]]
        if value is None and _OVERLAP_CHECK.match(self._conditions[block]):
            value = 0
        if value is None:
            # A branch straight to the return is a bounds check, which nearly always passes.
            return [target for target in inside if target.statements[0].opcode != "ret"] or inside
        if block.statements[-1].opcode == "switch":
            chosen = self._cases(block).get(str(value), targets[0])
        else:
            chosen = targets[0 if value else 1]
        return [chosen] if chosen in inside else inside

    def _cases(self, block: BasicBlock) -> dict[str, BasicBlock]:
        """Of a switch, whose first target is the default."""
        last = block.statements[-1]
        if last.opcode != "switch":
            return {}
        return dict(zip(_CASE.findall(last.operands), self.successors[block][1:]))

    def _trips(
        self, loop: NaturalLoop, phis: list[str], values: KnownValues
    ) -> tuple[int | None, list[tuple[BasicBlock, BasicBlock]]]:
        """How often the header runs, and by which edges the loop is left."""
        counted = ((self._trips_until(edge, phis, values), edge) for edge in loop.exits)
        known = [(trips, edge) for trips, edge in counted if trips]
        if not known:
            return None, loop.exits
        trips, edge = min(known, key=lambda found: found[0])
        return trips, [edge]

    def _trips_until(
        self, edge: tuple[BasicBlock, BasicBlock], phis: list[str], values: KnownValues
    ) -> int | None:
        condition, targets = self._conditions.get(edge[0], ""), self.successors[edge[0]]
        test, leaves_if = self._ops.get(condition), targets[0] is edge[1]
        if case := next((value for value, target in self._cases(edge[0]).items() if target is edge[1]), None):
            test, leaves_if = IntegerOp("eq", 64, (condition, case)), True
        elif test is None or edge[0].statements[-1].opcode != "br":
            return None
        if condition in phis and {"true", "false"} == set(test.operands):  # how LLVM writes two trips
            return 1 if values[condition] == leaves_if else 2
        if test.operation not in _MIRRORED:
            return None
        mirrored = _MIRRORED[test.operation]
        for predicate, (index, limit) in ((test.operation, test.operands), (mirrored, test.operands[::-1])):
            phi, offset = self._offset_from_index(index)
            if phi in phis and limit not in phis and values.assumed.isdisjoint((phi, limit)):
                start, stride, bound = values[phi], self._stride(phi), values[limit]
                if start is not None and stride and bound is not None:
                    last = first_trip_where(predicate, leaves_if, start + offset, stride, bound)
                    return None if last is None else last + 1
        return None

    def _offset_from_index(self, name: str) -> tuple[str, int]:
        """`name` as a loop's index plus a constant, whichever way control came. Else an empty name."""
        if name not in self._offsets:
            self._offsets[name] = self._traced_to_index(name)
        return self._offsets[name]

    def _traced_to_index(self, name: str) -> tuple[str, int]:
        pending, seen, found = [(name, 0)], set(), set()
        for name, offset in pending:
            op = self._ops.get(name)
            # A literal is skipped: on a path that fixes the index, LLVM has worked out the sum.
            if name in seen or not name.startswith("%"):
                continue
            seen.add(name)
            if op is None or name in self._indices:
                found.add((name, offset))
            elif op.operation in ("phi", *SAME_VALUE):
                pending += [(operand, offset) for operand in op.operands]
            elif op.operation in ("add", "or") and (added := KnownValues()[op.operands[1]]) is not None:
                pending.append((op.operands[0], offset + added))
            else:
                return "", 0
        return found.pop() if len(found) == 1 else ("", 0)

    def _stride(self, phi: str) -> int | None:
        op = self._ops[phi]
        around = map(self._offset_from_index, op.operands if op else ())
        strides = {offset for index, offset in around if index == phi}
        return strides.pop() if len(strides) == 1 else None


def _fraction(sample: int, depth: int) -> float:
    """The middle of one of `_SAMPLES` equal parts of 0 to 1. Each depth visits them in another order."""
    return (sample * (depth % (_SAMPLES - 1) + 1) % _SAMPLES + 0.5) / _SAMPLES
