"""Which source line of one program is which of the other, although lines move and files are renamed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher

from hlodiff._edits.graph import Graph

Line = tuple[str, int]  # file and number
_Traits = dict[Line, set[tuple[str, str, int, int]]]


def paired_lines(before: Graph, after: Graph) -> dict[Line, Line]:
    old, new = _traits(before), _traits(after)
    paired: dict[Line, Line] = {}
    for olds, news in _files(sorted(old), sorted(new)):
        gaps = [(olds, news)]
        for key in (frozenset, _labels):
            gaps = [gap for pair in gaps for gap in _pair_runs(*pair, old, new, key, paired)]
        for left, right in gaps:
            if len(left) == len(right):
                paired.update(zip(left, right))
            else:
                by_number = {line[1]: line for line in right}
                paired.update((line, by_number[line[1]]) for line in left if line[1] in by_number)
    return paired


def _traits(graph: Graph) -> _Traits:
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


def _labels(traits: set[tuple[str, str, int, int]]) -> Hashable:
    return frozenset(trait[0] for trait in traits)


def _files(olds: Sequence[Line], news: Sequence[Line]) -> Iterator[tuple[list[Line], list[Line]]]:
    """The lines of each file on both sides. Two checkouts differ in their paths' first parts."""
    sides: list[dict[str, list[Line]]] = [defaultdict(list), defaultdict(list)]
    for files, lines in zip(sides, (olds, news)):
        for line in lines:
            files[line[0]].append(line)
    for parts in (0, 3, 2, 1):
        by_tail = {tuple(file.split("/")[-parts:]): file for file in sides[1]}
        for file in list(sides[0]):
            if other := by_tail.pop(tuple(file.split("/")[-parts:]), None):
                yield sides[0].pop(file), sides[1].pop(other)
    if len(sides[0]) == len(sides[1]):
        yield from zip(sides[0].values(), sides[1].values())


def _pair_runs(
    olds: list[Line],
    news: list[Line],
    old: _Traits,
    new: _Traits,
    key: Callable[[set[tuple[str, str, int, int]]], Hashable],
    paired: dict[Line, Line],
) -> Iterator[tuple[list[Line], list[Line]]]:
    """Pairs the runs of lines that are alike, and yields the gaps between them."""
    matcher = SequenceMatcher(None, [key(old[line]) for line in olds], [key(new[line]) for line in news])
    for tag, a, a_end, b, b_end in matcher.get_opcodes():
        if tag == "equal":
            paired.update(zip(olds[a:a_end], news[b:b_end]))
        elif tag == "replace":
            yield olds[a:a_end], news[b:b_end]
