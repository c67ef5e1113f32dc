"""Nested Python tuples, in which graph builders keep what they know of each array of an HLO tuple."""

from __future__ import annotations

from typing import Any

# Tuples that hold each other over and over grow exponentially. This is enough for a million leaves.
_MOST_VISITS = 1 << 21


def leaves(tree: Any) -> list[Any]:
    """All that is not a tuple, in order. An absurdly large tree gives only some."""
    if not isinstance(tree, tuple):
        return [tree]
    found, stack, visits = [], list(tree[::-1]), 0
    while stack:
        item = stack.pop()
        if not isinstance(item, tuple):
            found.append(item)
        elif (visits := visits + len(item)) < _MOST_VISITS:
            stack += item[::-1]
    return found
