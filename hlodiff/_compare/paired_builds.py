"""Reads the modules of two builds, and settles which are compared with which."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING

from hlodiff._align.matching import buckets
from hlodiff._align.modules import Outline, look_unrelated, pair_modules
from hlodiff._compare.stale_files import current_one, differ_in_their_slice, without_input
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, Entry, share_modules
from hlodiff._ir.model import Module
from hlodiff._wording import counted, listed

if TYPE_CHECKING:
    from hlodiff._compare.workers import WorkerResult

EntryPair = tuple[Entry | None, Entry | None]
_EAGER_SIZE = 2  # operations; one run compiles such a module again for each shape


class PairedBuilds:
    """The pairs of modules to compare, and what was left out on the way."""

    def __init__(
        self,
        before: Build,
        after: Build,
        ahead: Mapping[EntryPair, WorkerResult],
        progress: Callable[[str], None],
    ) -> None:
        self.notes = [*before.notes, *after.notes]
        self.errors = [*before.unread, *after.unread]
        # Why the absence of warnings would prove nothing.
        self.unproven = [*_open_gaps(before, after), *_open_gaps(after, before)]
        # How often one process compiled each graph that is in `pairs`.
        self.compiles: dict[Entry, int] = {}
        self._outlines: dict[Entry, Outline] = {}
        for (old, new), done in ahead.items():
            assert old and new
            self._outlines[old], self._outlines[new] = done.before, done.after
        self._outline_of_module: dict[Module, Outline] = {}
        share_modules(e for build in (before, after) for e in build.entries if e not in self._outlines)
        for build in (before, after):
            self._read(build, progress)
        self.olds, self.news = self._comparable(before, after), self._comparable(after, before)
        olds, news = self._distinct(self.olds, before.source), self._distinct(self.news, after.source)
        (olds, lone_olds), (news, lone_news) = (
            self._sorted_out(olds, news, before.reused),
            self._sorted_out(news, olds, after.reused),
        )
        outlines = [self._outlines[e] for e in olds], [self._outlines[e] for e in news]
        lacking = [{gap.subject for gap in b.gaps if not gap.harmless_if_mutual} for b in (before, after)]
        hashes = [{self._outlines[e].hash for e in side} for side in (olds + lone_olds, news + lone_news)]
        self.same_hashes = hashes[0] == hashes[1] and lacking[0] == lacking[1]
        if len(olds) == len(news) == 1 and look_unrelated(outlines[0][0], outlines[1][0]):
            self.notes.append(
                f"{outlines[0][0].name} and {outlines[1][0].name} have little in common. "
                "They are compared only because each input holds one module."
            )
        self.pairs: list[EntryPair] = []
        for a, b in pair_modules(*outlines):
            self._add(None if a is None else olds[a], None if b is None else news[b])
        for old in lone_olds:
            self._add(old, None)
        for new in lone_news:
            self._add(None, new)

    def _read(self, build: Build, progress: Callable[[str], None]) -> None:
        known = len(self.errors)
        for entry in build.entries:
            if entry not in self._outlines:
                progress(f"reading {entry.source}")
                try:
                    self._outlines[entry] = self._outline(entry.module)
                except HloDiffError as error:
                    self.errors.append(str(error))
        if not any(entry in self._outlines for entry in build.entries):
            raise HloDiffError(self.errors[known])

    def _outline(self, module: Module) -> Outline:
        if module not in self._outline_of_module:
            self._outline_of_module[module] = Outline.of(module)
        return self._outline_of_module[module]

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
        compiles: Counter[Entry] = Counter()
        for entry in entries:
            outline = self._outlines[entry]
            original = first.setdefault((outline.hash, outline.name), entry)
            compiles[original] += original is entry or not entry.process
        self.compiles.update(compiles)
        if repeats := len(entries) - len(first):
            self.notes.append(
                f"{source}: left out {counted(repeats, 'repeat')} of a module with the same graph."
            )
        return list(first.values())

    def _sorted_out(
        self, entries: list[Entry], others: list[Entry], reused: bool
    ) -> tuple[list[Entry], list[Entry]]:
        """The entries to pair, and those that stay without a partner. What another run left is in neither."""
        dropped: set[Entry] = set()
        aside: list[Entry] = []
        for results, baseline in self._rivals(entries, others, reused):
            if (current := current_one(results, baseline)) is None:
                continue
            rest = [entry for entry in results if entry is not current]
            dropped.update(rest)
            if len(rest) > 1:  # as likely recompiles as reruns, so they still count as compiles
                known = self._outlines[baseline].hash
                aside += [e for e in rest if not e.process or self._outlines[e].hash != known]
            self.notes.append(
                f"{current.source} is compared, and not {listed(e.file.name for e in rest if e.file)}: "
                "another run or process seems to have written to this folder. "
                "Dump each into an empty folder, or choose with INPUT@HASH."
            )
        return [entry for entry in entries if entry not in dropped], aside

    def _rivals(
        self, entries: list[Entry], others: list[Entry], reused: bool
    ) -> Iterator[tuple[list[Entry], Entry]]:
        """Several modules of a dump for one function, and the other build's only one."""

        def name(entry: Entry) -> Hashable:
            return entry.number is not None and self._outlines[entry].name

        def signature(entry: Entry) -> Hashable:
            return self._outlines[entry].signature

        for own, theirs in buckets(entries, others, name, lambda entry: self._outlines[entry].name):
            if reused and len(own) == 2 and len(theirs) == 1 and self._outlines[theirs[0]].size > _EAGER_SIZE:
                yield own, theirs[0]
            elif len(own) > 1:
                alike = buckets(own, theirs, signature, signature)
                yield from ((ours, rival[0]) for ours, rival in alike if len(ours) > 1 and len(rival) == 1)

    def _add(self, old: Entry | None, new: Entry | None) -> None:
        if old and new:
            first, second = self._outlines[old], self._outlines[new]
            alike = first.hash != second.hash and first.operations == second.operations
            if alike and differ_in_their_slice(old, new):
                self.notes.append(
                    f"{new.source} takes another slice than before, from the same input program. "
                    "Processes that share a folder overwrite one another's files; give each its own."
                )
                count, new = self.compiles[new], without_input(new)
                self.compiles[new] = count
        elif (lone := old or new) and lone.process:
            self.notes.append(
                f"{lone.source} is another process's or run's result for a module, and has no "
                "counterpart. Give each its own folder, as `hlodiff record` does."
            )
            self.unproven.append(self.notes[-1])
            return
        self.pairs.append((old, new))


def _open_gaps(build: Build, other: Build) -> list[str]:
    mutual = {gap.subject for gap in other.gaps}
    return [gap.reason for gap in build.gaps if not (gap.harmless_if_mutual and gap.subject in mutual)]
