"""Operations in the user's words."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence

from hlodiff._edits.graph import Node
from hlodiff._ir.opcodes import TRANSCENDENTAL, heavy_work
from hlodiff._wording import clipped, counted, listed

# These come and go with whatever else changes, and cost next to nothing.
MINOR = frozenset({"reshape", "broadcast", "element", "carried", "result", "test", "copy", "tuple"})
_WORDS = {"dot": "matmul", "exponential": "exp", "conditional": "cond", "while": "loop", "convert": "cast"}


def is_heavy(node: Node) -> bool:
    marker = node.label in MINOR or node.label in ("constraint", "placement", "shard_map", "shard_map end")
    return not marker and heavy_work(node.instruction.form) is not None


def word(node: Node) -> str:
    return _WORDS.get(node.label) or clipped(node.label, 40)


def tally(nodes: Iterable[Node], functions: bool = False) -> str:
    """`2 matmuls, tanh`, the most telling first. With `functions`, one of jax's stands for its operations."""
    ordered = sorted(nodes, key=lambda n: (not is_heavy(n), n.label not in TRANSCENDENTAL))
    heavy = Counter(word(node) for node in ordered if is_heavy(node))
    names: dict[str, str] = {}
    for node in ordered:
        name, function = word(node), node.site.function.strip("_") if functions else ""
        if function:
            names.setdefault(
                function, f"{function} (a {name})" if heavy[name] and name != function else function
            )
        else:
            plural = name + "s" if name.replace("-", "").isalpha() else f"calls of {name}"
            names[name] = counted(heavy[name], name, plural) if heavy[name] > 1 else name
    return listed(names.values(), 3)


def in_scope(nodes: Sequence[Node]) -> str:
    """` in layer7/mlp`, if the operations share a name scope."""
    paths = [node.site.scope for node in nodes if node.site.scope]
    shared = posixpath.commonpath(paths) if paths else ""
    return f" in {clipped(shared, 50)}" if shared else ""
