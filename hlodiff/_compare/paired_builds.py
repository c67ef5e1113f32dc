"""Reads the modules of two builds, and settles which are compared with which."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping

from hlodiff._align.matching import buckets
from hlodiff._align.modules import Outline, look_unrelated, pair_modules
from hlodiff._compare.stale_files import differ_in_their_slice, latest_result, without_input
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, BuildEntry, share_modules
from hlodiff._ir.model import Module
from hlodiff._wording import counted, listed

EntryPair = tuple[BuildEntry | None, BuildEntry | None]
_MOST_EAGER_OPERATIONS = 2  # one run compiles so small a module again for each shape


class PairedBuilds:
    """The pairs of modules to compare, and what was left out on the way."""

    def __init__(
        self,
        before: Build,
        after: Build,
        known: Mapping[BuildEntry, Outline],
        progress: Callable[[str], None],
    ) -> None:
        """`known` are the outlines that worker processes found. Their modules are not read again."""
        self.notes = [*before.notes, *after.notes]
        self.errors = [*before.unread, *after.unread]
        # Why the absence of warnings would prove nothing.
        self.proof_gaps = [*_open_gaps(before, after), *_open_gaps(after, before)]
        # How often one process compiled each graph that is in `pairs`.
        self.compiles: dict[BuildEntry, int] = {}
        self.pairs: list[EntryPair] = []
        self._outlines = dict(known)
        self._outline_of_module: dict[Module, Outline] = {}  # equal files share one module
        share_modules(e for build in (before, after) for e in build.entries if e not in known)
        for build in (before, after):
            self._read(build, progress)
        # All that a trace may hold times for, repeats included.
        self.befores, self.afters = self._comparable(before, after), self._comparable(after, before)
        befores = self._distinct(self.befores, before.source)
        afters = self._distinct(self.afters, after.source)
        (befores, removed), (afters, added) = (
            self._without_stale(befores, afters, before.reused),
            self._without_stale(afters, befores, after.reused),
        )
        same_graphs = self._hashes(befores + removed) == self._hashes(afters + added)
        self.same_hashes = same_graphs and _lacking(before) == _lacking(after)
        self._pair(befores, afters)
        for entry in removed:
            self._add(entry, None)
        for entry in added:
            self._add(None, entry)

    def _hashes(self, entries: list[BuildEntry]) -> set[str]:
        return {self._outlines[entry].hash for entry in entries}

    def _pair(self, befores: list[BuildEntry], afters: list[BuildEntry]) -> None:
        first, second = [self._outlines[e] for e in befores], [self._outlines[e] for e in afters]
        if len(first) == len(second) == 1 and look_unrelated(first[0], second[0]):
            self.notes.append(
                f"{first[0].name} and {second[0].name} have little in common. "
                "They are compared only because each input holds one module."
            )
        for a, b in pair_modules(first, second):
            self._add(None if a is None else befores[a], None if b is None else afters[b])

    def _read(self, build: Build, progress: Callable[[str], None]) -> None:
        first_error = len(self.errors)
        modules: dict[BuildEntry, Module] = {}
        for entry in build.entries:
            if entry not in self._outlines:
                progress(f"reading {entry.source}")
                try:
                    modules[entry] = entry.module
                except HloDiffError as error:
                    self.errors.append(str(error))
        # Apart from the parsing: two short loops run faster than one that alternates between them.
        self._outlines.update({entry: self._outline(module) for entry, module in modules.items()})
        if not any(entry in self._outlines for entry in build.entries):
            raise HloDiffError(self.errors[first_error])

    def _outline(self, module: Module) -> Outline:
        if module not in self._outline_of_module:
            self._outline_of_module[module] = Outline.of(module)
        return self._outline_of_module[module]

    def _comparable(self, build: Build, other: Build) -> list[BuildEntry]:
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

    def _distinct(self, entries: list[BuildEntry], source: str) -> list[BuildEntry]:
        """One entry for each graph and name: compiling a module twice does not add one."""
        first: dict[tuple[str, str], BuildEntry] = {}
        compiles: Counter[BuildEntry] = Counter()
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

    def _without_stale(
        self, entries: list[BuildEntry], others: list[BuildEntry], reused: bool
    ) -> tuple[list[BuildEntry], list[BuildEntry]]:
        """The entries to pair, and those that stay without a partner. What another run left is in neither."""
        dropped: set[BuildEntry] = set()
        unpaired: list[BuildEntry] = []
        for results, baseline in self._competing(entries, others, reused):
            if (current := latest_result(results, baseline)) is None:
                continue
            rest = [entry for entry in results if entry is not current]
            dropped.update(rest)
            if len(rest) > 1:  # as likely recompiles as reruns, so they still count as compiles
                expected = self._outlines[baseline].hash
                unpaired += [e for e in rest if not e.process or self._outlines[e].hash != expected]
            self.notes.append(
                f"{current.source} is compared, and not {listed(e.file.name for e in rest if e.file)}: "
                "another run or process seems to have written to this folder. "
                "Dump each into an empty folder, or choose with INPUT@HASH."
            )
        return [entry for entry in entries if entry not in dropped], unpaired

    def _competing(
        self, entries: list[BuildEntry], others: list[BuildEntry], reused: bool
    ) -> Iterator[tuple[list[BuildEntry], BuildEntry]]:
        """Each function that this dump holds several times, with the other build's one module for it."""

        def name(entry: BuildEntry) -> Hashable:
            return entry.number is not None and self._outlines[entry].name

        def signature(entry: BuildEntry) -> Hashable:
            return self._outlines[entry].signature

        for own, theirs in buckets(entries, others, name, lambda entry: self._outlines[entry].name):
            if (
                reused
                and len(own) == 2
                and len(theirs) == 1
                and self._outlines[theirs[0]].size > _MOST_EAGER_OPERATIONS
            ):
                yield own, theirs[0]
            elif len(own) > 1:
                alike = buckets(own, theirs, signature, signature)
                yield from (
                    (ours, counterparts[0])
                    for ours, counterparts in alike
                    if len(ours) > 1 and len(counterparts) == 1
                )

    def _add(self, before: BuildEntry | None, after: BuildEntry | None) -> None:
        if before and after:
            first, second = self._outlines[before], self._outlines[after]
            alike = first.hash != second.hash and first.operations == second.operations
            if alike and differ_in_their_slice(before, after):
                self.notes.append(
                    f"{after.source} takes another slice than before, from the same input program. "
                    "Processes that share a folder overwrite one another's files; give each its own."
                )
                count, after = self.compiles[after], without_input(after)
                self.compiles[after] = count
        elif (lone := before or after) and lone.process:
            self.notes.append(
                f"{lone.source} is another process's or run's result for a module, and has no "
                "counterpart. Give each its own folder, as `hlodiff record` does."
            )
            self.proof_gaps.append(self.notes[-1])
            return
        self.pairs.append((before, after))


def _lacking(build: Build) -> set[str]:
    return {gap.subject for gap in build.gaps if not gap.harmless_if_mutual}


def _open_gaps(build: Build, other: Build) -> list[str]:
    """The reasons for all gaps, but for those that are harmless because the other build has them too."""
    mutual = {gap.subject for gap in other.gaps}
    return [gap.reason for gap in build.gaps if not (gap.harmless_if_mutual and gap.subject in mutual)]
