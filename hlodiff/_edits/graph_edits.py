"""Finds the edits between two input programs whose graph hashes differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from hlodiff._edits.boundary import boundary_edits
from hlodiff._edits.candidate import EditCandidate, Unexplained
from hlodiff._edits.drift import DriftClassifier
from hlodiff._edits.graph import MOST_NODES, InlinedGraph, OpNode, TooLargeError
from hlodiff._edits.model import Change, Edit, EditKind, Edits, SideName
from hlodiff._edits.operations import operation_edits
from hlodiff._edits.pairing import NodePairing
from hlodiff._edits.structure import structural_edits
from hlodiff._edits.words import is_heavy
from hlodiff._ir.model import Module

_RANK = {kind: rank for rank, kind in enumerate(get_args(EditKind))}
# Each costs a walk over the program, and among more than these no single one is the cause.
_MOST_TRACED = 16
_MOST_PER_LINE = 3  # messages added to the first one of a line; more would not be read
_Location = tuple[SideName, str | None]


def edits_of_graphs(before: Module, after: Module, other_release: bool) -> Edits:
    try:
        pairing = NodePairing(InlinedGraph(before), InlinedGraph(after))
    except TooLargeError:
        message = f"the programs differ, but with calls inlined they have over {MOST_NODES:,} operations"
        return Edits((Edit("wiring", message),), known=True, other_release=other_release)
    candidates = list(boundary_edits(pairing))
    if not pairing.computes_the_same():
        rest = Unexplained(pairing)
        candidates += [*structural_edits(rest), *operation_edits(rest)]
        candidates = _without_consequences(candidates, pairing) or [_unlocated(pairing)]
    classifier, locator = DriftClassifier(pairing, other_release), _EditLocator(pairing, candidates)
    drift = classifier.drifted(candidates)
    own = locator.edits([c for c, drifted in zip(candidates, drift) if not drifted])
    drifted = locator.edits([c for c, drifted in zip(candidates, drift) if drifted])
    drifted = [(replace(edit, drift=True), nodes) for edit, nodes in drifted]
    return Edits(
        items=tuple(edit for edit, _ in own),
        drifted=tuple(edit for edit, _ in drifted),
        known=True,
        other_release=other_release,
        reach=_reach(pairing, own or drifted),
    )


def _without_consequences(candidates: list[EditCandidate], pairing: NodePairing) -> list[EditCandidate]:
    """Drops what only follows from another edit, such as each shape downstream of a resized argument."""
    if any(c.kind == "shape" and c.nodes[0].label == "parameter" for c in candidates):
        candidates = [c for c in candidates if c.kind != "shape" or c.nodes[0].label == "parameter"]
    if any(c.kind == "repeat" for c in candidates):
        candidates = [c for c in candidates if c.nodes[0].site.phase == "forward" and c.kind != "wiring"]
    sure = [c for c in candidates if not c.weak]
    forward = [c for c in candidates if c.weak and c.nodes[0].site.phase == "forward"]
    # A costly operation that changed is a consequence only if it lies downstream of some edit.
    if costly := [c for c in forward if is_heavy(c.nodes[0])]:
        reached: set[OpNode] = set()
        _downstream(pairing, [node for c in sure for node in c.nodes], reached)
        for candidate in costly:
            if candidate.nodes[0] not in reached:
                sure.append(replace(candidate, weak=False))
                _downstream(pairing, candidate.nodes, reached)
    return sure or forward or candidates


def _downstream(
    pairing: NodePairing, starts: Sequence[OpNode], seen: set[OpNode]
) -> list[tuple[OpNode, int]]:
    """Each node of either program that these lead to, with its distance. It adds them to `seen`."""
    queue = [(node, 0) for node in starts]
    seen.update(starts)
    for node, distance in queue:
        for near in (pairing.partner.get(node, node), *pairing.users[node]):
            if near not in seen:
                seen.add(near)
                queue.append((near, distance + 1))
    return queue


def _unlocated(pairing: NodePairing) -> EditCandidate:
    """The edit of last resort, for programs that differ although all their operations pair up."""
    reordered = (p.number != pairing.partner[p].number for p in pairing.after.parameters)
    if not pairing.arguments_certain or any(reordered):
        return EditCandidate(
            "signature", "the arguments are renamed or in another order", pairing.after.outputs[:1]
        )
    return EditCandidate("wiring", "the same operations, connected or returned in another way", ())


class _EditLocator:
    """Gives candidates their lines, and folds those that repeat."""

    def __init__(self, pairing: NodePairing, candidates: Sequence[EditCandidate]) -> None:
        self.pairing = pairing
        self.in_before = set(pairing.before.nodes)
        self.after_lines = {line for path in {pairing.path[n] for n in pairing.after.nodes} for line in path}
        touched = {pairing.path[n] for c in candidates for n in c.nodes}
        touched |= {pairing.path[n] for n in pairing.path if n not in pairing.partner}
        untouched = {(node.label, path) for node, path in pairing.path.items() if path not in touched}
        self.shared = {(label, path[:depth]) for label, path in untouched for depth in range(1, len(path))}

    def place(self, node: OpNode) -> _Location:
        """The innermost line that is not a helper which other, unchanged code calls too."""
        path = self.pairing.path[node]
        if not path:
            return "after", None
        own = (depth for depth in range(len(path)) if (node.label, path[: depth + 1]) not in self.shared)
        return self._at(node, next(own, 0))

    def _at(self, node: OpNode, depth: int) -> _Location:
        path = self.pairing.path[node]
        if path[depth] in self.after_lines:
            return "after", "{}:{}".format(*path[depth])
        return "before", node.site.stack[depth].location

    def edits(self, candidates: Sequence[EditCandidate]) -> list[tuple[Edit, list[OpNode]]]:
        alike: defaultdict[tuple[EditKind, str], list[OpNode]] = defaultdict(list)
        for candidate in candidates:
            alike[candidate.kind, candidate.message] += candidate.nodes
        found: dict[object, tuple[Edit, list[OpNode]]] = {}
        for (kind, message), nodes in sorted(alike.items(), key=_importance):
            places = list(dict.fromkeys(self._lines(kind, nodes))) or [("after", None)]
            side, location = places[0]
            also = tuple(line for where, line in places[1:] if line and where == side)
            key = (side, location) if location else (kind, message)
            if key not in found:
                found[key] = Edit(kind, message, location, side, also=also), nodes
                continue
            edit, earlier = found[key]
            if edit.message.count("; ") < _MOST_PER_LINE:
                edit = replace(edit, message=f"{edit.message}; {message}")
            found[key] = edit, earlier + nodes
        return [(self._with_change(edit, nodes), nodes) for edit, nodes in found.values()]

    def _with_change(self, edit: Edit, nodes: list[OpNode]) -> Edit:
        changes: set[Change] = {
            "changed" if n in self.pairing.partner else "removed" if n in self.in_before else "added"
            for n in nodes
        }
        return replace(edit, change=changes.pop() if len(changes) == 1 else "changed")

    def _lines(self, kind: EditKind, nodes: list[OpNode]) -> Iterator[_Location]:
        if kind == "checkpoint" and nodes[0].label == "opt-barrier":
            nodes = nodes[:1]  # it stands where the checkpointed function is called
        traced = [node for node in nodes if node.site.stack]
        if kind in ("repeat", "checkpoint") and len({self.pairing.line(node) for node in traced}) > 1:
            return iter([self._caller([node for node in traced if is_heavy(node)] or traced)])
        # Where the compiler merged two operations they lost their line, so an operand's stands in.
        inner = (node for node in nodes if node.label not in ("parameter", "output"))
        return map(self.place, traced or [o for node in inner for o in node.operands if o.site.stack][:1])

    def _caller(self, nodes: list[OpNode]) -> _Location:
        """The innermost line through which all of them were traced."""
        paths = {self.pairing.path[node] for node in nodes}
        first = self.pairing.path[nodes[0]]
        shared = (depth for depth, line in enumerate(first) if all(line in path for path in paths))
        return self._at(nodes[0], next(shared, 0))


def _importance(item: tuple[tuple[EditKind, str], list[OpNode]]) -> tuple[int, int]:
    (kind, _), nodes = item
    return _RANK[kind], -max((node.size for node in nodes), default=0)


def _reach(
    pairing: NodePairing, edits: list[tuple[Edit, list[OpNode]]]
) -> dict[tuple[SideName, str], tuple[Edit, ...]]:
    """Walks downstream from each edit, through both programs, and notes when it first meets each line."""
    graphs: dict[SideName, InlinedGraph] = {"before": pairing.before, "after": pairing.after}
    line_of = {
        node: (side, node.site.stack[0].location)
        for side, graph in graphs.items()
        for node in graph.nodes
        if node.site.stack
    }
    distances: defaultdict[tuple[SideName, str], dict[int, int]] = defaultdict(dict)
    for number, (edit, nodes) in enumerate(edits):
        for location in filter(None, (edit.location, *edit.also)):
            distances[edit.side, location][number] = -1
        if number >= _MOST_TRACED:
            continue
        for node, distance in _downstream(pairing, nodes, set()):
            if line := line_of.get(node):
                distances[line].setdefault(number, distance)
    return {
        line: tuple(edits[number][0] for number in sorted(met, key=lambda n: (met[n], n)))
        for line, met in distances.items()
    }
