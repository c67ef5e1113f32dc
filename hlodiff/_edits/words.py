"""Operations in the user's words."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence

from hlodiff._edits.graph import OpNode
from hlodiff._ir.opcodes import TRANSCENDENTAL, heavy_work
from hlodiff._wording import clipped, counted, listed

# These come and go with whatever else changes, and cost next to nothing.
MINOR_LABELS = frozenset({"reshape", "broadcast", "element", "carried", "result", "test", "copy", "tuple"})
_NEVER_HEAVY = MINOR_LABELS | {"constraint", "placement", "shard_map", "shard_map end"}
_WORDS = {"dot": "matmul", "exponential": "exp", "conditional": "cond", "while": "loop", "convert": "cast"}
# So that an edit fits on one line of the report:
_MOST_NAMED = 3  # kinds of operation
_LONGEST_LABEL = 40  # characters
_LONGEST_SCOPE = 50


def is_heavy(node: OpNode) -> bool:
    return node.label not in _NEVER_HEAVY and heavy_work(node.instruction.form) is not None


def word(node: OpNode) -> str:
    return _WORDS.get(node.label) or clipped(node.label, _LONGEST_LABEL)


def tally(nodes: Iterable[OpNode], functions: bool = False) -> str:
    """`2 matmuls, tanh`, the costliest first. With `functions`, a jax function stands for its operations."""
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
    return listed(names.values(), _MOST_NAMED)


def in_scope(nodes: Sequence[OpNode]) -> str:
    """` in layer7/mlp`, if the operations share a name scope."""
    paths = [node.site.scope for node in nodes if node.site.scope]
    shared = posixpath.commonpath(paths) if paths else ""
    return f" in {clipped(shared, _LONGEST_SCOPE)}" if shared else ""
