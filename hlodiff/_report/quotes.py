"""The user's source text, read once and only where a report quotes it."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._edits.model import SideName
from hlodiff._edits.source_text import SourceFiles, SourceText

_MOST_MODULES = 8  # searched for a line whose module is unknown; each search reads a module's metadata


class Quotes:
    """Looks up the source lines of one diff."""

    def __init__(self, diff: Diff) -> None:
        self._diff = diff
        self._files = SourceFiles(diff.source_root) if diff.source_root is not None else None
        self._texts: dict[tuple[int, SideName], SourceText | None] = {}
        self._exists: dict[str, bool] = {}

    def line(self, location: str | None, module: ModuleDiff | None = None, side: SideName = "after") -> str:
        """Empty where the file is missing or no longer fits the dump."""
        texts = self._texts_of((location or "").rpartition(":")[0], module, side)
        return next(filter(None, (text.line(location) for text in texts)), "")

    def file(self, name: str, side: SideName = "after") -> tuple[str, ...]:
        return next(filter(None, (text.file(name) for text in self._texts_of(name, None, side))), ())

    def _texts_of(self, file: str, module: ModuleDiff | None, side: SideName) -> Iterator[SourceText]:
        # Matching a file against a dump reads all of the dump's metadata, so first see whether it exists.
        if file not in self._exists:
            self._exists[file] = self._files is not None and any(self._files.candidates(file))
        if not self._exists[file]:
            return
        for candidate in [module] if module else self._diff.modules[:_MOST_MODULES]:
            if (id(candidate), side) not in self._texts:
                self._texts[id(candidate), side] = self._diff.source(candidate, side)
            if text := self._texts[id(candidate), side]:
                yield text
