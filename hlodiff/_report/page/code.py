"""Emitted code side by side, for the findings that rest on it."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from hlodiff._compare.result import ModuleDiff, Side
from hlodiff._cost.code.emitted import code_of
from hlodiff._errors import HloDiffError
from hlodiff._explain.finding import Finding
from hlodiff._report import limits
from hlodiff._report.budget import Budget

_MOST_KERNELS_TRIED = 8  # of a finding; each try reads files of the dump
_METADATA = re.compile(r", ![\w.]+ !\d+")
_NAME = re.compile(r"[%@$!#][\w.$-]+|^[\w.$-]+:.*|;.*")  # registers, symbols, labels and comments
_LABEL = re.compile(r"([\w.$-]+):")
_TERMINATOR = re.compile(r"\s*(?:br\b|bra\b|ret\b|unreachable|\])")  # `]` ends a switch
_TARGET = re.compile(r"(?:\blabel %|\bbra(?:\.uni)?\s+)([\w.$-]+)")


class CodeLine(NamedTuple):
    text: str
    differs: bool  # the other side has no line like it, apart from names
    in_loop: bool


@dataclass(frozen=True)
class CodePane:
    kernel: str
    lines: list[CodeLine]
    budget: Budget


def code_panes(finding: Finding, module: ModuleDiff) -> dict[str, tuple[CodePane | None, CodePane | None]]:
    """Before and after, for each language that the dumps hold."""
    before_kernel, before = _listings(module.before, finding.before)
    after_kernel, after = _listings(module.after, finding.after)
    return {
        language: (
            _pane(before_kernel, before.get(language, []), after.get(language, [])),
            _pane(after_kernel, after.get(language, []), before.get(language, [])),
        )
        for language in {**before, **after}
    }


def _listings(side: Side | None, names: tuple[str, ...]) -> tuple[str, dict[str, list[str]]]:
    """The first of these kernels that has code, and its lines by language."""
    if side is None or side.entry is None:
        return "", {}
    # The finding stands without its listing, and an unreadable file was reported when it was priced.
    with suppress(HloDiffError):
        code = code_of(side.entry)
        kernels = {kernel.name: kernel for kernel in side.entry.program.kernels}
        for name in names[:_MOST_KERNELS_TRIED]:
            if name in kernels and (listings := code.listings(kernels[name])):
                return name, {
                    listing.language: _METADATA.sub("", listing.text).splitlines()
                    for listing in reversed(listings)
                }
    return "", {}


def _pane(kernel: str, lines: list[str], others: list[str]) -> CodePane | None:
    known, looping = set(map(_without_names, others)), _in_loops(lines)
    budget = Budget("see the dump")
    marked = [
        CodeLine(line, bool(others) and _without_names(line) not in known, number in looping)
        for number, line in enumerate(budget.take(lines, limits.CODE_LINES, "more line"))
    ]
    return CodePane(kernel, marked, budget) if lines else None


def _in_loops(lines: list[str]) -> set[int]:
    """The numbers of the lines whose basic block can reach itself."""
    import networkx

    graph: networkx.DiGraph[tuple[int, str]] = networkx.DiGraph()
    # A block is the line at which its function starts, and its label.
    block, falls_through, blocks = (0, ""), False, []
    for number, line in enumerate(lines):
        if line.startswith("define"):  # labels repeat from one function to the next
            block = number, ""
        elif label := _LABEL.match(line):
            previous, block = block, (block[0], label[1])
            if falls_through:
                graph.add_edge(previous, block)
        graph.add_edges_from((block, (block[0], target)) for target in _TARGET.findall(line))
        falls_through = not _TERMINATOR.match(line) if line.strip() else falls_through
        blocks.append(block)
    cycles = (part for part in networkx.strongly_connected_components(graph) if len(part) > 1)
    looping = {member for part in cycles for member in part} | set(networkx.nodes_with_selfloops(graph))
    return {number for number, block in enumerate(blocks) if block in looping}


def _without_names(line: str) -> str:
    return _NAME.sub("", line).strip()
