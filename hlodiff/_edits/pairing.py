"""Pairs the operations of two input programs, by what they compute and where they were traced."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cached_property

from hlodiff._edits.graph import InlinedGraph, OpNode
from hlodiff._edits.lines import FileLine, paired_lines
from hlodiff._ir.sources import Frame, op_name

# These say something about the place where they stand, so one that moved is an edit.
_ANNOTATIONS = frozenset({"constraint", "placement", "opt-barrier", "layout constraint"})


class NodePairing:
    def __init__(self, before: InlinedGraph, after: InlinedGraph) -> None:
        self.before, self.after = before, after
        self.partner: dict[OpNode, OpNode] = {}  # both ways
        self.lines = paired_lines(before, after)
        # Each node's stack in the line numbers of `after`. A line that only `before` has is negative.
        self.path: dict[OpNode, tuple[FileLine, ...]] = {}
        self._paths(before, lambda f: self.lines.get((f.file, f.line), (f.file, -f.line)))
        self._paths(after, lambda f: (f.file, f.line))
        self.value: dict[OpNode, int] = {}  # equal for nodes that compute the same from the same arguments
        self._pair_parameters()
        self._number_values()
        self._pair_operations()

    def line(self, node: OpNode) -> FileLine | None:
        path = self.path[node]
        return path[0] if path else None

    @cached_property
    def users(self) -> dict[OpNode, list[OpNode]]:
        users: dict[OpNode, list[OpNode]] = {node: [] for node in self.path}
        for node in users:
            for operand in node.operands:
                users[operand].append(node)
        return users

    @cached_property
    def arguments_certain(self) -> bool:
        """Whether each argument was paired with one of its name, or without names of its number."""
        pairs = ((self.partner[p], p) for p in self.after.parameters if p in self.partner)
        return all((argument_name(a) or a.number) == (argument_name(b) or b.number) for a, b in pairs)

    @cached_property
    def mixed_partitioners(self) -> bool:
        """Whether one program is written for Shardy and the other for GSPMD."""
        before, after = (
            "xla.sdy" in g.module.normalized.get("frontend_attributes", "") for g in (self.before, self.after)
        )
        return before != after

    def computes_the_same(self) -> bool:
        """Whether the two programs are one and the same graph."""
        before, after = ([self.value[n] for n in graph.outputs] for graph in (self.before, self.after))
        values = [{self.value[n] for n in graph.nodes} for graph in (self.before, self.after)]
        numbers = all(p in self.partner and self.partner[p].number == p.number for p in self.after.parameters)
        return numbers and before == after and values[0] == values[1]

    def _paths(self, graph: InlinedGraph, line: Callable[[Frame], FileLine]) -> None:
        known: dict[int, tuple[FileLine, ...]] = {}
        for node in graph.nodes:
            stack = node.site.stack
            if id(stack) not in known:
                known[id(stack)] = tuple(map(line, stack))
            self.path[node] = known[id(stack)]

    def _pair(
        self, in_before: list[OpNode], in_after: list[OpNode], *keys: Callable[[OpNode], Hashable]
    ) -> None:
        """With each key in turn, pairs in program order the nodes that share it, unless it is falsy."""
        partner = self.partner
        for key in keys:
            in_before = [n for n in in_before if n not in partner]
            in_after = [n for n in in_after if n not in partner]
            waiting: defaultdict[Hashable, list[OpNode]] = defaultdict(list)  # each list last first
            for before in reversed(in_before) if in_after else ():
                if found := key(before):
                    waiting[found].append(before)
            for after in in_after if waiting else ():
                if alike := waiting.get(key(after)):
                    partner[after] = alike.pop()
                    partner[partner[after]] = after

    def _pair_parameters(self) -> None:
        in_before, in_after = self.before.parameters, self.after.parameters
        self._pair(
            in_before,
            in_after,
            lambda p: argument_name(p) and (argument_name(p), p.shape),
            argument_name,
            lambda p: len(in_before) == len(in_after) and (p.number, p.shape),
            lambda p: (p.shape, p.sharding and p.sharding.text),
            lambda p: len(in_before) == len(in_after) and (p.number,),
            lambda p: p.shape,
        )

    def _number_values(self) -> None:
        known: dict[Hashable, int] = {}
        value = self.value
        for graph in (self.before, self.after):
            for node in graph.nodes:
                key: Hashable
                if node.label == "parameter":
                    key = (node if graph is self.before else self.partner.get(node, node), node.shape)
                else:
                    # A loop's back edge has no number yet. The `result` node stands for it.
                    key = (*_detail(node), *[value.get(operand) for operand in node.operands])
                value[node] = known.setdefault(key, len(known))

    def _pair_operations(self) -> None:
        in_before, in_after = (
            [n for n in g.nodes if n.label != "parameter"] for g in (self.before, self.after)
        )
        path, line, value = self.path, self.line, self.value

        def reads(node: OpNode) -> Hashable:
            return tuple([(operand.label, operand.shape) for operand in node.operands])

        # From the strictest key to the loosest, so that an edited operation gets what the others leave.
        self._pair(
            in_before,
            in_after,
            lambda n: (value[n], path[n], n.site.phase),
            lambda n: (path[n], n.site[1:], _detail(n), reads(n)),
            lambda n: (value[n], n.site.phase),
            lambda n: (path[n], n.site[1:], _detail(n)),
            lambda n: (path[n], n.site[1:], n.label, n.settings, n.dimensions),
            lambda n: (path[n], n.site.phase, _detail(n), reads(n)),
            lambda n: (line(n), n.site.phase, _detail(n)),
            # Code that moved to another line or function.
            lambda n: n.label not in _ANNOTATIONS and (n.site.phase, _detail(n), reads(n)),
            lambda n: (path[n], n.site[1:], n.label, n.settings, n.constants),
            lambda n: (line(n), n.site.phase, n.site.function, n.label, n.settings),
            lambda n: (line(n), _detail(n)),
            lambda n: (value[n],),
            lambda n: (path[n], n.site[1:], n.label),
            lambda n: (line(n), n.site.phase, n.site.function, n.label),
            lambda n: n.label == "while" and line(n),
        )
        # Where the compiler merged two operations they lost their line, and not on both sides alike.
        self._pair([n for n in in_before if not path[n] and n.label not in _ANNOTATIONS], in_after, _outline)
        self._pair(in_before, [n for n in in_after if not path[n] and n.label not in _ANNOTATIONS], _outline)


def _outline(node: OpNode) -> Hashable:
    return node.label, node.dimensions, *[operand.label for operand in node.operands]


def _detail(node: OpNode) -> tuple[Hashable, ...]:
    return node.label, node.settings, node.shape, node.constants


def argument_name(parameter: OpNode) -> str:
    """JAX records `params['layers'][3]['up']`."""
    name = op_name(parameter.instruction.metadata).replace("\\'", "'")
    return "" if name.startswith(("jit(", "pjit(", "xla__")) else name
