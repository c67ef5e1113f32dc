"""The differential flame graph: width for cost, colour and sign for change."""

from __future__ import annotations

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from markupsafe import Markup

from hlodiff._compare.result import Diff
from hlodiff._compare.sums import main_modules
from hlodiff._ledger.tree import CostLeaf, CostNode, cost_tree
from hlodiff._report.breakdown import is_measured
from hlodiff._report.charts.links import Links
from hlodiff._report.quotes import Quotes
from hlodiff._report.summary import arrow, title
from hlodiff._report.writers.html import render
from hlodiff._wording import counted, duration, natural_key, percent

_PHASES = ("forward", "recomputation", "backward")
_LEAST_WIDTH = 0.0005  # of the whole; a narrower frame shows only if its change earns it a place
_STEADY = 0.005  # a smaller relative change gets no colour
_FAINTEST, _STRONGEST = 14, 70  # percent of the full colour; text stays readable on both


@dataclass(eq=False)
class _FlameFrame:
    label: str
    text: str = ""  # of a source line
    change: str = ""
    details: str = ""
    share: float = 1  # of its parent's width
    heat: int = 0  # percent of the colour; negative where it got cheaper
    link: str | None = None
    children: list[_FlameFrame] = field(default_factory=list)


def flame_graph(diff: Diff, quotes: Quotes, links: Links, most: int) -> Markup | None:
    """With at most `most` frames, chosen by their cost and their change. None if nothing takes time."""
    measured = is_measured(diff)
    parts = [
        (module, group, part)
        for module in main_modules(diff)
        for group in module.groups
        for part in group.parts or (group,)
    ]
    tree = cost_tree(
        [CostLeaf(title(module), (group.after or group.before)[0], part) for module, group, part in parts],
        measured,
    )
    if not tree.size_ns:
        return None
    kept = _most_important(tree, most)
    one_file = len({part.location.rpartition(":")[0] for _, _, part in parts if part.location}) == 1
    group_links = [links.groups.get(id(group)) for _, group, _ in parts]
    framed = partial(_frame, quotes=quotes, lines=links.lines, groups=group_links, one_file=one_file)
    root = framed(tree, 1)
    pending = [(tree, root)]
    for node, frame in pending:
        children = sorted((child for child in node.children.values() if child in kept), key=_order)
        frame.children = [framed(child, child.size_ns / node.size_ns) for child in children]
        pending += zip(children, frame.children)
        if children and (rest := len(node.children) - len(children)):
            share = max(1 - sum(child.share for child in frame.children), 0)
            frame.children.append(
                _FlameFrame(f"{rest:,} more", details=counted(rest, "smaller part"), share=share)
            )
    return Markup(render("flame.html", root=root, measured=measured))


def _most_important(tree: CostNode, most: int) -> set[CostNode]:
    """From the root down, always the node with the largest share of the time or of its change."""
    kept: set[CostNode] = set()
    queue, ties = [(-1.0, 0, tree)], count(1)
    while queue and len(kept) < most:
        node = heapq.heappop(queue)[2]
        kept.add(node)
        for child in node.children.values():
            weight = max(child.size_ns / tree.size_ns, child.moved_ns / (tree.moved_ns or 1))
            if weight >= _LEAST_WIDTH:
                heapq.heappush(queue, (-weight, next(ties), child))
    return kept


def _order(node: CostNode) -> tuple[object, ...]:
    """Phases as they run, kernels by their time, and all else by name."""
    if node.level == "phase":
        return (_PHASES.index(node.name),)
    return node.level, -node.size_ns if node.level == "kernel" else 0, natural_key(node.name)


def _frame(
    node: CostNode,
    share: float,
    quotes: Quotes,
    lines: Mapping[str, str],
    groups: Sequence[str | None],
    one_file: bool,
) -> _FlameFrame:
    delta = node.after_ns - node.before_ns
    relative = delta / max(node.before_ns, node.after_ns)
    has_changed = abs(relative) >= _STEADY
    # The square root keeps a change of a few percent visible.
    heat = round(_FAINTEST + (_STRONGEST - _FAINTEST) * math.sqrt(abs(relative))) if has_changed else 0
    name = node.name or ("all" if node.level == "job" else "(no line)")
    text = quotes.line(node.name) if node.level == "line" else ""
    times = duration(node.after_ns)
    if round(delta):
        ratio = f", {percent(delta / node.before_ns, signed=True)}" if node.before_ns else ""
        times = f"{arrow(node.before_ns, node.after_ns, duration)} ({duration(delta, signed=True)}{ratio})"
    details = f"{name}: {times}" + (text and f"\n{text}")
    label, link = name, None
    if node.level == "kernel":
        link = groups[node.leaves[0]]
    elif node.level in ("line", "library") and node.name:
        is_short = one_file and node.level == "line"
        label = f"line {name.rpartition(':')[2]}" if is_short else name.rpartition("/")[2]
        link = lines.get(name)
    return _FlameFrame(
        label,
        text,
        duration(delta, signed=True) if has_changed else "",
        details,
        share,
        heat if delta > 0 else -heat,
        link,
    )
