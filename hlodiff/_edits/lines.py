"""Which source line of one program is which of the other, although lines move and files are renamed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher

from hlodiff._edits.graph import InlinedGraph

FileLine = tuple[str, int]  # file and number
# An operation's label with its shape and settings, or "call" with the columns of the call.
_Trait = tuple[str, str, int, int]
_Traits = dict[FileLine, set[_Trait]]
_NEARBY = 20  # lines to search on either side, which keeps the search linear
_ALIKE = 0.5  # two lines are the same line, edited, if they share this much of their kinds of operation
_PATH_TAILS = (0, 3, 2, 1)  # how many last parts of two paths must be equal, in turn; 0 is the whole path


def paired_lines(before: InlinedGraph, after: InlinedGraph) -> dict[FileLine, FileLine]:
    before_traits, after_traits = _traits(before), _traits(after)
    paired: dict[FileLine, FileLine] = {}
    for before_lines, after_lines in _files(sorted(before_traits), sorted(after_traits)):
        if unmoved := _unmoved(before_lines, after_lines, before_traits, after_traits):
            paired.update(unmoved)
            continue
        gaps = [(before_lines, after_lines)]
        for key in (frozenset, _labels):
            gaps = [
                gap for pair in gaps for gap in _pair_runs(*pair, before_traits, after_traits, key, paired)
            ]
        for left, right in gaps:
            paired.update(
                zip(left, right)
                if len(left) == len(right)
                else _most_alike(left, right, before_traits, after_traits)
            )
    return paired


def _unmoved(
    before_lines: list[FileLine], after_lines: list[FileLine], before_traits: _Traits, after_traits: _Traits
) -> list[tuple[FileLine, FileLine]]:
    """Pairs lines by number, if all pairs look alike. One release may record more lines than another."""
    by_number = {line[1]: line for line in after_lines}
    pairs = [(line, by_number[line[1]]) for line in before_lines if line[1] in by_number]
    whole = len(pairs) == min(len(before_lines), len(after_lines))
    return (
        pairs
        if whole and all(_overlap(_labels(before_traits[a]), _labels(after_traits[b])) for a, b in pairs)
        else []
    )


def _overlap(first: frozenset[str], second: frozenset[str]) -> bool:
    return len(first & second) >= _ALIKE * min(len(first), len(second))


def _most_alike(
    before_lines: list[FileLine], after_lines: list[FileLine], before_traits: _Traits, after_traits: _Traits
) -> Iterator[tuple[FileLine, FileLine]]:
    """Lines that were edited while others came or went beside them."""
    scored = []
    for a, first in enumerate(before_lines):
        for second in after_lines[max(0, a - _NEARBY) : a + _NEARBY]:
            mine, theirs = _labels(before_traits[first]), _labels(after_traits[second])
            likeness = len(mine & theirs) / len(mine | theirs)
            if likeness >= _ALIKE or first[1] == second[1]:
                scored.append((-likeness, abs(first[1] - second[1]), first, second))
    taken_before, taken_after = set(), set()
    for _, _, first, second in sorted(scored):
        if first not in taken_before and second not in taken_after:
            taken_before.add(first)
            taken_after.add(second)
            yield first, second


def _traits(graph: InlinedGraph) -> _Traits:
    """What each line does: its operations, or the columns of its calls."""
    traits: _Traits = defaultdict(set)
    seen = set()
    for node in graph.nodes:
        if stack := node.site.stack:
            frame = stack[0]
            traits[frame.file, frame.line].add((node.label, f"{node.shape}{node.settings}", 0, 0))
            if id(stack) not in seen:
                seen.add(id(stack))
                for frame in stack[1:]:
                    traits[frame.file, frame.line].add(("call", "", frame.column, frame.end_column))
    return traits


def _labels(traits: set[_Trait]) -> frozenset[str]:
    return frozenset(trait[0] for trait in traits)


def _files(
    before_lines: Sequence[FileLine], after_lines: Sequence[FileLine]
) -> Iterator[tuple[list[FileLine], list[FileLine]]]:
    """The lines of each file on both sides. Two checkouts differ in their paths' first parts."""
    sides: list[dict[str, list[FileLine]]] = [defaultdict(list), defaultdict(list)]
    for files, lines in zip(sides, (before_lines, after_lines)):
        for line in lines:
            files[line[0]].append(line)
    for parts in _PATH_TAILS:
        by_tail = {tuple(file.split("/")[-parts:]): file for file in sides[1]}
        for file in list(sides[0]):
            if other := by_tail.pop(tuple(file.split("/")[-parts:]), None):
                yield sides[0].pop(file), sides[1].pop(other)
    if len(sides[0]) == len(sides[1]):
        yield from zip(sides[0].values(), sides[1].values())


def _pair_runs(
    before_lines: list[FileLine],
    after_lines: list[FileLine],
    before_traits: _Traits,
    after_traits: _Traits,
    key: Callable[[set[_Trait]], Hashable],
    paired: dict[FileLine, FileLine],
) -> Iterator[tuple[list[FileLine], list[FileLine]]]:
    """Pairs the runs of lines that are alike, and yields the gaps between them."""
    matcher = SequenceMatcher(
        None,
        [key(before_traits[line]) for line in before_lines],
        [key(after_traits[line]) for line in after_lines],
    )
    for tag, a, a_end, b, b_end in matcher.get_opcodes():
        if tag == "equal":
            paired.update(zip(before_lines[a:a_end], after_lines[b:b_end]))
        elif tag == "replace":
            yield before_lines[a:a_end], after_lines[b:b_end]
