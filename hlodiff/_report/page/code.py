"""Emitted code side by side, for the findings that rest on it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from hlodiff._compare.result import ModuleDiff, Side
from hlodiff._cost.code.emitted import code_of
from hlodiff._errors import HloDiffError
from hlodiff._explain.finding import Finding

_MOST_LINES = 400
_MOST_KERNELS_TRIED = 8
_NAME = re.compile(r"[%@$!#][\w.$]+|^[\w.$]+:.*|;.*")  # registers, symbols, metadata, labels and comments


@dataclass(frozen=True)
class Pane:
    kernel: str
    lines: list[tuple[str, bool]]  # each with whether the other side has no line like it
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
                return name, {listing.language: listing.text.splitlines() for listing in reversed(listings)}
    except (
        HloDiffError
    ):  # the finding stands without the listing, and the file was reported when it was priced
        pass
    return "", {}


def _pane(kernel: str, lines: list[str], others: list[str]) -> Pane | None:
    known = set(map(_without_names, others))
    marked = [(line, bool(others) and _without_names(line) not in known) for line in lines[:_MOST_LINES]]
    return Pane(kernel, marked, len(lines) - len(marked)) if lines else None


def _without_names(line: str) -> str:
    return _NAME.sub("", line).strip()
