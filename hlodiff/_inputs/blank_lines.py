"""Drops long runs of blank lines as a file is read. Compressed, a small file can hold millions."""

from __future__ import annotations

import re
from bisect import bisect_left

_SHORTEST_RUN = 256  # characters of white space; shorter runs cost little memory
_LONG_RUN = re.compile(rf"\n\s{{{_SHORTEST_RUN},}}")


class BlankLines:
    def __init__(self) -> None:
        self._lines = 1  # kept so far
        self._places: list[int] = []  # the kept lines after which others were dropped
        self._dropped = [0]  # in all, up to each of those places

    def drop(self, chunk: str) -> str:
        """For each chunk of the text in turn."""
        count = chunk.count("\n")
        if count > 1 and len(chunk) > _SHORTEST_RUN and chunk.isspace():
            self._note(self._lines, count - 1)
            self._lines += 1
            return "\n"
        mostly_text = 2 * (count + chunk.count(" ") + chunk.count("\t")) < len(chunk)
        if mostly_text:  # as all HLO is, which is spared the search
            self._lines += count
            return chunk
        kept, start = [], 0
        for run in _LONG_RUN.finditer(chunk):
            kept.append(chunk[start : run.start() + 1])
            self._lines += kept[-1].count("\n")
            self._note(self._lines - 1, chunk.count("\n", run.start() + 1, run.end()))
            start = run.end()
        self._lines += chunk.count("\n", start)
        return "".join([*kept, chunk[start:]])

    def _note(self, place: int, count: int) -> None:
        self._places.append(place)
        self._dropped.append(self._dropped[-1] + count)

    def line_in_file(self, line: int) -> int:
        return line + self._dropped[bisect_left(self._places, line)]
