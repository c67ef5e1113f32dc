"""An edit before it has a line, and the difference that edits are drawn from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from hlodiff._edits.graph import Node
from hlodiff._edits.lines import Line
from hlodiff._edits.model import EditKind
from hlodiff._edits.pairing import Pairing


@dataclass(frozen=True, slots=True)
class Candidate:
    kind: EditKind
    message: str
    nodes: Sequence[Node]  # of either side; the first gives the line
    weak: bool = False  # usually follows from another edit, so it is told only when there is no other
    generated: bool = False  # only jax writes such operations


class Remainder:
    """The operations without a partner that no edit has accounted for yet."""

    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self.old = set(pairing.before.nodes)
        every = (*pairing.after.nodes, *pairing.before.nodes)
        self.nodes = [n for n in every if n not in pairing.partner and n.label not in ("parameter", "output")]
        self.pairs = [
            (pairing.partner[n], n)
            for n in pairing.after.nodes
            if n in pairing.partner and n.label not in ("parameter", "output")
        ]

    def take(self, wanted: Callable[[Node], object]) -> list[Node]:
        taken = [node for node in self.nodes if wanted(node)]
        gone = set(taken)
        self.nodes = [node for node in self.nodes if node not in gone]
        return taken

    def verb(self, node: Node) -> str:
        return "removed" if node in self.old else "added"

    def by_line(self, nodes: Iterable[Node]) -> dict[Line | None, list[Node]]:
        lines: defaultdict[Line | None, list[Node]] = defaultdict(list)
        for node in nodes:
            lines[self.pairing.line(node)].append(node)
        return lines
