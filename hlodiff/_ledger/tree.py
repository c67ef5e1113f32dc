"""The time account as a tree: module, phase, name scopes, source line, library line, kernel group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hlodiff._ledger.sums import LocatedRow

Level = Literal["job", "module", "phase", "scope", "line", "library", "kernel"]
_DEEPEST_SCOPE = 8  # deeper scopes are summed into the one above


@dataclass(eq=False)
class CostNode:
    level: Level
    name: str  # empty for the rows without a line
    before_ns: float = 0
    after_ns: float = 0
    # Each row at its costlier side, so that what was removed still has a size.
    size_ns: float = 0
    # Gains and losses without their signs. A net of zero can hide a trade.
    moved_ns: float = 0
    children: dict[tuple[Level, str], CostNode] = field(default_factory=dict)
    leaves: list[int] = field(default_factory=list)  # by their positions


class CostLeaf(NamedTuple):
    """A row of the ledger, or a part of one."""

    module: str
    kernel: str
    place: LocatedRow


def cost_tree(leaves: Sequence[CostLeaf], measured: bool) -> CostNode:
    """Modules and phases are levels only where there are several."""
    several_modules = len({leaf.module for leaf in leaves}) > 1
    several_phases = len({leaf.place.phase for leaf in leaves}) > 1
    root = CostNode("job", "")
    for number, (module, kernel, row) in enumerate(leaves):
        before, after = row.before_estimated_ns, row.after_estimated_ns
        if measured:
            before, after = row.before_ns or 0, row.after_ns or 0
        if not before and not after:
            continue
        path: list[tuple[Level, str]] = [("module", module)] if several_modules else []
        path += [("phase", row.phase)] if several_phases else []
        path += [("scope", scope) for scope in row.scope.split("/")[:_DEEPEST_SCOPE] if scope]
        path.append(("line", row.location or ""))
        path += [("library", row.library_location)] if row.library_location else []
        path.append(("kernel", kernel))
        nodes = [root]
        for step in path:
            if step not in nodes[-1].children:
                nodes[-1].children[step] = CostNode(*step)
            nodes.append(nodes[-1].children[step])
        for node in nodes:
            node.before_ns += before
            node.after_ns += after
            node.size_ns += max(before, after)
            node.moved_ns += abs(after - before)
            node.leaves.append(number)
    return root
