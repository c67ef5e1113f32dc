"""The time account as a tree: module, phase, name scopes, source line, library line, kernel group."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from hlodiff._ledger.sums import Placed

Level = Literal["job", "module", "phase", "scope", "line", "library", "kernel"]
_Row = TypeVar("_Row", bound=Placed)
_DEEPEST_SCOPE = 8  # deeper scopes are summed into the one above


@dataclass(eq=False)
class Node(Generic[_Row]):
    level: Level
    name: str  # empty for the rows without a line
    before_ns: float = 0
    after_ns: float = 0
    # Each row at its dearer side, so that what was removed still has a size.
    size_ns: float = 0
    # Gains and losses without their signs. A net of zero can hide a trade.
    moved_ns: float = 0
    children: dict[tuple[Level, str], Node[_Row]] = field(default_factory=dict)
    rows: list[_Row] = field(default_factory=list)


def cost_tree(
    modules: Iterable[tuple[str, Iterable[_Row]]], measured: bool, name_of: Callable[[_Row], str]
) -> Node[_Row]:
    """Each module comes with its name. Modules and phases are levels only where there are several."""
    rows = [(name, row) for name, own in modules for row in own]
    several_modules = len({name for name, _ in rows}) > 1
    several_phases = len({row.phase for _, row in rows}) > 1
    root: Node[_Row] = Node("job", "")
    for module, row in rows:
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
        path.append(("kernel", name_of(row)))
        nodes = [root]
        for step in path:
            if step not in nodes[-1].children:
                nodes[-1].children[step] = Node(*step)
            nodes.append(nodes[-1].children[step])
        for node in nodes:
            node.before_ns += before
            node.after_ns += after
            node.size_ns += max(before, after)
            node.moved_ns += abs(after - before)
            node.rows.append(row)
    return root
