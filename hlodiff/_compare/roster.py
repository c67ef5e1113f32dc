"""Reads the modules of two builds, and settles which are compared with which."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from hlodiff._align.matching import buckets
from hlodiff._align.modules import Outline, look_unrelated, pair_modules
from hlodiff._compare.workers import Done
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, Entry
from hlodiff._wording import counted


class Roster:
    def __init__(
        self,
        before: Build,
        after: Build,
        ahead: Mapping[tuple[Entry, Entry], Done],
        progress: Callable[[str], None],
    ) -> None:
        self.notes = [*before.notes, *after.notes]
        self.errors = [*before.unread, *after.unread]
        self._outlines: dict[Entry, Outline] = {}
        for (old, new), done in ahead.items():
            self._outlines[old], self._outlines[new] = done.before, done.after
        self._share_equal_files(before, after)
        for build in (before, after):
            self._read(build, progress)
        self.olds, self.news = self._comparable(before, after), self._comparable(after, before)
        olds, news = self._distinct(self.olds, before.source), self._distinct(self.news, after.source)
        outlines = [self._outlines[e] for e in olds], [self._outlines[e] for e in news]
        self.same_hashes = {m.hash for m in outlines[0]} == {m.hash for m in outlines[1]}
        if len(olds) == len(news) == 1 and look_unrelated(outlines[0][0], outlines[1][0]):
            self.notes.append(
                f"{outlines[0][0].name} and {outlines[1][0].name} have little in common. "
                "They are compared only because each input holds one module."
            )
        self.pairs = [
            (None if a is None else olds[a], None if b is None else news[b])
            for a, b in pair_modules(*outlines)
        ]

    def _share_equal_files(self, before: Build, after: Build) -> None:
        """A file that is the same in both builds is parsed once."""

        def key(entry: Entry) -> object:
            return entry.file and entry not in self._outlines and (entry.name, entry.file.size)

        for olds, news in buckets(before.entries, after.entries, key, key):
            for old, new in zip(olds, news):
                old.share_with(new)

    def _read(self, build: Build, progress: Callable[[str], None]) -> None:
        known = len(self.errors)
        for entry in build.entries:
            if entry not in self._outlines:
                progress(f"reading {entry.source}")
                try:
                    self._outlines[entry] = Outline.of(entry.module)
                except HloDiffError as error:
                    self.errors.append(str(error))
        if not any(entry in self._outlines for entry in build.entries):
            raise HloDiffError(self.errors[known])

    def _comparable(self, build: Build, other: Build) -> list[Entry]:
        """A module whose only possible partner is unreadable was neither added nor removed."""
        readable = {entry.name for entry in other.entries if entry in self._outlines}
        unread = {entry.name for entry in other.entries if entry.name} - readable
        entries = [entry for entry in build.entries if entry in self._outlines]
        self.notes += [
            f"{e.source} is not compared, because its counterpart cannot be read."
            for e in entries
            if e.name in unread
        ]
        return [entry for entry in entries if entry.name not in unread]

    def _distinct(self, entries: list[Entry], source: str) -> list[Entry]:
        """One entry for each graph and name: compiling a module twice does not add one."""
        first: dict[tuple[str, str], Entry] = {}
        for entry in entries:
            first.setdefault((self._outlines[entry].hash, self._outlines[entry].name), entry)
        if repeats := len(entries) - len(first):
            self.notes.append(
                f"{source}: left out {counted(repeats, 'repeat')} of a module with the same graph."
            )
        return list(first.values())
