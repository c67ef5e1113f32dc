"""What all accounts come to, for a whole module or for some of its rows."""

from __future__ import annotations

from typing import NamedTuple


class Figures(NamedTuple):
    ns: float = 0  # estimated, for one run
    busy_ns: float = 0  # the same without launches
    bytes: float = 0
    host_calls: float = 0
    memory_bytes: float = 0  # at the peak
    compile_size: float = 0  # in instructions

    def plus(self, other: Figures) -> Figures:
        return Figures(*[a + b for a, b in zip(self, other)])

    def minus(self, other: Figures) -> Figures:
        return Figures(*[a - b for a, b in zip(self, other)])


class Accounts(NamedTuple):
    """The totals of a module, or of a job."""

    before: Figures = Figures()
    after: Figures = Figures()
    error: Figures = Figures()  # by how much the change between them may be off

    def mirrored(self) -> Accounts:
        return self._replace(before=self.after, after=self.before)
