"""Emitted code side by side, for the findings that rest on it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from hlodiff._compare.result import ModuleDiff, Side
from hlodiff._cost.code.emitted import code_of
from hlodiff._errors import HloDiffError
from hlodiff._explain.finding import Finding

_MOST_LINES = 400
_MOST_KERNELS_TRIED = 8
_METADATA = re.compile(r", ![\w.]+ !\d+")
_NAME = re.compile(r"[%@$!#][\w.$-]+|^[\w.$-]+:.*|;.*")  # registers, symbols, labels and comments
_LABEL = re.compile(r"([\w.$-]+):")
_TARGET = re.compile(r"(?:\blabel %|\bbra(?:\.uni)?\s+)([\w.$-]+)")


class CodeLine(NamedTuple):
    text: str
    is_unlike: bool  # the other side has no line like it, apart from names
    loops: bool  # it lies in a block that branches back to itself


@dataclass(frozen=True)
class Pane:
    kernel: str
    lines: list[CodeLine]
    left_out: int


def code_panes(finding: Finding, module: ModuleDiff) -> dict[str, tuple[Pane | None, Pane | None]]:
    """Before and after, for each language that the dumps hold."""
    (old_kernel, old), (new_kernel, new) = (
        _listings(module.before, finding.before),
        _listings(module.after, finding.after),
    )
    return {
        language: (
            _pane(old_kernel, old.get(language, []), new.get(language, [])),
            _pane(new_kernel, new.get(language, []), old.get(language, [])),
        )
        for language in {**old, **new}
    }


def _listings(side: Side | None, names: tuple[str, ...]) -> tuple[str, dict[str, list[str]]]:
    """Of the first kernel that has code."""
    if side is None or side.entry is None:
        return "", {}
    try:
        code, kernels = (
            code_of(side.entry),
            {kernel.name: kernel for kernel in side.entry.program.kernels},
        )
        for name in names[:_MOST_KERNELS_TRIED]:
            if name in kernels and (listings := code.listings(kernels[name])):
                return name, {
                    listing.language: _METADATA.sub("", listing.text).splitlines()
                    for listing in reversed(listings)
                }
    except (
        HloDiffError
    ):  # the finding stands without the listing, and the file was reported when it was priced
        pass
    return "", {}


def _pane(kernel: str, lines: list[str], others: list[str]) -> Pane | None:
    known, looping = set(map(_without_names, others)), _innermost_loops(lines)
    marked = [
        CodeLine(line, bool(others) and _without_names(line) not in known, number in looping)
        for number, line in enumerate(lines[:_MOST_LINES])
    ]
    return Pane(kernel, marked, len(lines) - len(marked)) if lines else None


def _innermost_loops(lines: list[str]) -> set[int]:
    looping: set[int] = set()
    block, start = "", 0
    for number, line in enumerate(lines):
        if label := _LABEL.match(line):
            block, start = label[1], number
        elif block in _TARGET.findall(line):
            looping.update(range(start, number + 1))
    return looping


def _without_names(line: str) -> str:
    return _NAME.sub("", line).strip()
