"""An edit that has no source line yet, and the differences that are still to be explained."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from hlodiff._edits.graph import OpNode
from hlodiff._edits.lines import FileLine
from hlodiff._edits.model import EditKind
from hlodiff._edits.pairing import NodePairing


@dataclass(frozen=True, slots=True)
class EditCandidate:
    kind: EditKind
    message: str
    nodes: Sequence[OpNode]  # of either side; the first gives the line
    weak: bool = False  # usually follows from another edit, so it is reported only when there is no other
    generated: bool = False  # only jax itself writes such operations, so it is never the user's edit


class Unexplained:
    """The operations without a partner that no edit has accounted for yet."""

    def __init__(self, pairing: NodePairing) -> None:
        self.pairing = pairing
        self.in_before = set(pairing.before.nodes)
        every = (*pairing.after.nodes, *pairing.before.nodes)
        self.nodes = [n for n in every if n not in pairing.partner and n.label not in ("parameter", "output")]
        self.pairs = [
            (pairing.partner[n], n)
            for n in pairing.after.nodes
            if n in pairing.partner and n.label not in ("parameter", "output")
        ]

    def take(self, wanted: Callable[[OpNode], object]) -> list[OpNode]:
        """Removes the wanted nodes, which the caller explains, and returns them."""
        taken = [node for node in self.nodes if wanted(node)]
        gone = set(taken)
        self.nodes = [node for node in self.nodes if node not in gone]
        return taken

    def verb(self, node: OpNode) -> str:
        return "removed" if node in self.in_before else "added"

    def by_line(self, nodes: Iterable[OpNode]) -> dict[FileLine | None, list[OpNode]]:
        lines: defaultdict[FileLine | None, list[OpNode]] = defaultdict(list)
        for node in nodes:
            lines[self.pairing.line(node)].append(node)
        return lines
