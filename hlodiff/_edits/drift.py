"""Tells the user's edits from drift: unchanged source that another jax release traces differently."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from hlodiff._edits.candidate import EditCandidate
from hlodiff._edits.graph import InlinedGraph, OpNode
from hlodiff._edits.lines import FileLine
from hlodiff._edits.pairing import NodePairing
from hlodiff._edits.words import is_heavy
from hlodiff._ir.opcodes import TRANSCENDENTAL

# No release of jax changes these by itself.
_ALWAYS_THE_USERS = frozenset({"devices", "donation", "callback", "placement", "repeat"})
# The source asks for these explicitly, so they stay however jax traces it.
_EXPLICIT = frozenset({"checkpoint", "barrier", "loop", "shape", "constant"})


class DriftClassifier:
    """An operation that differs is drift if nothing shows that its line was touched."""

    def __init__(self, pairing: NodePairing, other_release: bool) -> None:
        self.pairing, self.other_release = pairing, other_release

    def drifted(self, candidates: Sequence[EditCandidate]) -> list[bool]:
        if self.other_release:
            return [self._could_be_drift(candidate) for candidate in candidates]
        untouched = [
            c.kind == "operation" and self._could_be_drift(c) and all(map(self._same_text, c.nodes))
            for c in candidates
        ]
        # Close releases write HLO alike. Two things still show that jax changed: light operations that
        # come and go on several untouched lines, and a change inside one of its private functions.
        changes = {c.message for c, fits in zip(candidates, untouched) if fits and self._is_unpaired(c)}
        several_changed = len(changes) > 1

        def shows_drift(candidate: EditCandidate) -> bool:
            return self._is_private(candidate) or (several_changed and self._is_unpaired(candidate))

        return [c.generated or (fits and shows_drift(c)) for c, fits in zip(candidates, untouched)]

    def _is_unpaired(self, candidate: EditCandidate) -> bool:
        return candidate.nodes[0] not in self.pairing.partner

    def _is_private(self, candidate: EditCandidate) -> bool:
        return all(n.site.function.startswith("_") and self._in_same_function(n) for n in candidate.nodes)

    def _could_be_drift(self, candidate: EditCandidate) -> bool:
        kind, nodes = candidate.kind, candidate.nodes
        if kind in _ALWAYS_THE_USERS or any(n.label == "parameter" for n in nodes):
            return False
        if kind == "sharding":
            return not any(
                self._count_differs(n) if n.label == "shard_map" else self._is_sharded(n) for n in nodes
            )
        if any(self._same_text(n) is False or self._is_new_work(n) for n in nodes):
            return False
        explicit = kind in _EXPLICIT or "precision" in candidate.message
        if kind == "dtype" and nodes[0].operands and nodes[0].size > 1:
            explicit = self._is_explicit_cast(nodes[0])
        if explicit and not candidate.weak:
            return all(n.site.function or not n.site.stack or self._from_library(n) for n in nodes)
        return True

    def _is_explicit_cast(self, node: OpNode) -> bool:
        """Whether one float type becomes another, by a changed operation or on a line that had no cast."""
        if not all("f" in n.element_type for n in (node, node.operands[0])):
            return False
        line = self.pairing.line(node)
        casts_on_both_sides = all((line, "convert") in side for side in self._contents)
        return node in self.pairing.partner or not casts_on_both_sides

    def _is_sharded(self, node: OpNode) -> bool:
        both = (node, self.pairing.partner.get(node, node))
        return any(n.sharding and n.sharding.ways for n in both)

    def _count_differs(self, node: OpNode) -> bool:
        before, after = self._counts
        return before[node.label] != after[node.label]

    @cached_property
    def _counts(self) -> list[Counter[str]]:
        return [Counter(n.label for n in g.nodes) for g in (self.pairing.before, self.pairing.after)]

    def _same_text(self, node: OpNode) -> bool | None:
        """Whether the expressions on a node's line end where they did. None if the dumps do not tell."""
        line = self.pairing.line(node)
        before, after = self._columns
        if line is None or not before or not after:
            return None
        if line not in before or line not in after:
            return None if node.site.phase != "forward" else False
        return before[line] <= after[line] or after[line] <= before[line]

    def _is_new_work(self, node: OpNode) -> bool:
        """A costly operation of a kind that its line has on one side only, which jax would not bring."""
        if node.label in ("dot", "convolution") and node not in self.pairing.partner:
            return not node.site.function and self._count_differs(node)
        if node.site.phase != "forward" or not (is_heavy(node) or node.label in TRANSCENDENTAL):
            return False
        line = self.pairing.line(node)
        if line is None or self._in_same_function(node) or self._from_library(node):
            return False
        return not all((line, node.instruction.opcode) in side for side in self._contents)

    def _from_library(self, node: OpNode) -> bool:
        """Libraries are upgraded along with jax."""
        graph = self.pairing.after if node in self._in_after else self.pairing.before
        return graph.module.sources.library_line(node.instruction.metadata) is not None

    def _in_same_function(self, node: OpNode) -> bool:
        return bool(node.site.function) and all(node.site.function in side for side in self._contents)

    @cached_property
    def _in_after(self) -> set[OpNode]:
        return set(self.pairing.after.nodes)

    @cached_property
    def _contents(self) -> list[set[object]]:
        """For each side, its pairs of line and opcode, and the names of the jax functions that it calls."""
        line = self.pairing.line
        return [
            {(line(n), n.instruction.opcode) for n in g.nodes} | {n.site.function for n in g.nodes}
            for g in (self.pairing.before, self.pairing.after)
        ]

    @cached_property
    def _columns(self) -> list[dict[FileLine, set[tuple[int, int]]]]:
        return [self._spans(graph) for graph in (self.pairing.before, self.pairing.after)]

    def _spans(self, graph: InlinedGraph) -> dict[FileLine, set[tuple[int, int]]]:
        spans: defaultdict[FileLine, set[tuple[int, int]]] = defaultdict(set)
        for node in {id(n.site.stack): n for n in graph.nodes}.values():
            for line, frame in zip(self.pairing.path[node], node.site.stack):
                if frame.end_column > frame.column:
                    spans[line].add((frame.column, frame.end_column))
        return spans
