"""Where a source line of `before` lies in `after`, judged by the kernels that both builds have."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict

from hlodiff._align.alignment import Alignment

_Line = tuple[str, int]


def _split(location: str) -> _Line:
    file, _, number = location.rpartition(":")
    return file, int(number)


class MovedLines:
    def __init__(self, alignment: Alignment) -> None:
        before, after = alignment.before.module.sources, alignment.after.module.sources
        votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for group in alignment.groups:
            if group.status == "same":
                before_line = before.user_line(group.before[-1].instruction.metadata)
                after_line = after.user_line(group.after[-1].instruction.metadata)
                if before_line and after_line:
                    votes[before_line][after_line] += 1
        self._known = {
            _split(before_line): _split(counts.most_common(1)[0][0]) for before_line, counts in votes.items()
        }
        self._order = sorted(self._known)

    def now_at(self, location: str) -> str | None:
        """Assumes that it moved like its neighbours. None if they moved by different amounts."""
        file, number = line = _split(location)
        at = bisect_right(self._order, line)
        around = [line] if line in self._known else self._order[max(at - 1, 0) : at + 1]
        moves = {(self._known[near][0], self._known[near][1] - near[1]) for near in around if near[0] == file}
        if len(moves) > 1:
            return None
        file, shift = moves.pop() if moves else (file, 0)
        return f"{file}:{max(number + shift, 1)}"
