"""A build: the modules of one input, each parsed when it is first needed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Literal, NamedTuple

from hlodiff._display import ShowsItself
from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File
from hlodiff._inputs.setup import NO_SETUP, Setup
from hlodiff._ir.kernels import Backend, Program
from hlodiff._ir.model import Module
from hlodiff._wording import counted, listed

Stage = Literal["optimized", "unoptimized", "unknown"]
Wanted = str | Sequence[str] | None  # modules, each by its name or a prefix of its hash; None means all
_MOST_CHOICES = 6  # modules that an error message lists
_SHORT_HASH = 8  # digits, enough to choose a module with --module


def wanted_names(wanted: Wanted) -> list[str]:
    return [
        name.removeprefix("%") for name in ([wanted] if isinstance(wanted, str) else wanted or ()) if name
    ]


class Gap(NamedTuple):
    """Something that a dump lacks, so that passing the gate would prove nothing."""

    subject: str  # a module's name, or else what is lacking
    reason: str
    harmless_if_mutual: bool = False  # if the other build has the same gap


@dataclass(eq=False)  # not frozen, which would make each of a dump's thousands several times slower to build
class BuildEntry:
    """One module of an input, and the files that belong to it."""

    source: str  # for messages: a path, perhaps with a line
    read: Callable[[], Module]  # picklable, so that a worker process can call it
    name: str = ""  # if known without parsing
    stage: Stage = "unknown"
    backend: Backend = "unknown"
    file: File | None = None  # if the module is that whole file
    unoptimized: BuildEntry | None = None  # the same module as the compiler got it
    setup: Setup = NO_SETUP
    memory_file: File | None = None
    side_files: tuple[File, ...] = ()  # all that its dump folder holds for it: live ranges, code, thunks
    from_protobuf: bool = False  # also true of StableHLO, which is converted through one
    number: int | None = None  # XLA's id for it, in a dump folder
    process: str = ""  # set if another process than the first compiled it; then it is no recompile
    # From a PyTorch/XLA dump:
    torch_hash: str | None = None
    line: int = 1
    count: int = 1  # how many records hold this graph
    frame: str | None = None  # the user's line that first ran it
    instructions: int | None = None  # counted without parsing
    # An entry with an equal file, whose module and program this one uses. Neither copied nor pickled.
    _original: BuildEntry | None = field(default=None, init=False, repr=False)

    @cached_property
    def module(self) -> Module:
        if self._original:
            try:
                return self._original.module
            except HloDiffError:  # read again, so that the message names this entry's file
                self._original = None
        return self.read()

    @cached_property
    def program(self) -> Program:
        module = self.module
        if self._original and self._original.backend == self.backend:
            return self._original.program
        return Program(module, self.backend)

    @property
    def apparent_stage(self) -> Stage:
        """From the file's name, or else from what only an optimized module has."""
        if self.stage != "unknown":
            return self.stage
        fused = any(form.opcode == "fusion" for form in self.module.forms)
        return "optimized" if self.module.scheduled or fused else "unoptimized"

    @property
    def reading_notes(self) -> list[str]:
        if skipped := self.module.skipped_lines:
            return [f"{self.source}: skipped {counted(skipped, 'line')} of other text after the module."]
        return []

    def same_bytes(self, other: BuildEntry) -> bool:
        return self.file is not None and other.file is not None and self.file.same_bytes(other.file)

    def share_with(self, other: BuildEntry) -> None:
        """Lets another entry use this one's module and program if their files are equal."""
        original = self
        while original._original:
            original = original._original
        if original is not other and "module" not in vars(other) and self.same_bytes(other):
            other._original = original

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.init}


def _name_and_hash(entry: BuildEntry) -> str:
    return f"{entry.module.name} {(entry.torch_hash or entry.module.hash)[:_SHORT_HASH]}"


def share_modules(entries: Iterable[BuildEntry]) -> None:
    """Arranges that equal files are parsed once. Most modules of two builds are such files."""
    first: dict[Hashable, BuildEntry] = {}
    for entry in entries:
        if entry.file:
            first.setdefault(entry.file.fingerprint(), entry).share_with(entry)


@dataclass(frozen=True, eq=False, repr=False)
class Build(Mapping[str, Module], ShowsItself):
    """A read-only mapping from graph hash to module. PyTorch/XLA's own graph hashes work as keys too."""

    source: str
    entries: tuple[BuildEntry, ...]  # in compile order
    notes: tuple[str, ...] = ()
    unread: tuple[str, ...] = field(default=())  # errors met before any module was parsed
    gaps: tuple[Gap, ...] = ()
    reused: bool = False  # whether two modules have one number, so that two processes or runs wrote them
    # Of a job with a folder for each process. `entries` then has the first one's, and what the others add.
    processes: tuple[tuple[str, Build], ...] = ()

    @cached_property
    def parsed(self) -> tuple[list[BuildEntry], list[str]]:
        """The entries that can be read, and one message for each of the others."""
        readable, errors = [], list(self.unread)
        for entry in self.entries:
            try:
                entry.module  # noqa: B018
                readable.append(entry)
            except HloDiffError as error:
                errors.append(str(error))
        return readable, errors

    @property
    def errors(self) -> tuple[str, ...]:
        """One message for each module that could not be read."""
        return tuple(self.parsed[1])

    @cached_property
    def _by_hash(self) -> dict[str, Module]:
        return {entry.module.hash: entry.module for entry in self.parsed[0]}

    @cached_property
    def _by_torch_hash(self) -> dict[str, BuildEntry]:
        return {entry.torch_hash: entry for entry in reversed(self.entries) if entry.torch_hash}

    def __getitem__(self, key: str) -> Module:
        entry = self._by_torch_hash.get(key)
        return entry.module if entry else self._by_hash[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_hash)

    def __len__(self) -> int:
        return len(self._by_hash)

    def matching(self, wanted: Wanted) -> Build:
        """Only the modules with one of these names, or prefixes of either hash. There may be none."""
        names = wanted_names(wanted)
        if not names:
            return self
        found = {entry for name in names for entry in self._called(name)}
        processes = ((label, build.matching(names)) for label, build in self.processes)
        return replace(
            self,
            entries=tuple(entry for entry in self.entries if entry in found),
            gaps=tuple(gap for gap in self.gaps if gap.subject in names),
            processes=tuple((label, build) for label, build in processes if build.entries),
        )

    def _called(self, name: str) -> list[BuildEntry]:
        # What is known without parsing goes first: a big dump then costs one module.
        if found := [e for e in self.entries if e.name == name or (e.torch_hash or "").startswith(name)]:
            return found
        readable, errors = self.parsed
        if errors and not readable:
            raise HloDiffError(errors[0])
        found = [e for e in readable if e.module.name == name]
        return found or [e for e in readable if e.module.hash.startswith(name)]

    def missing(self, wanted: str) -> HloDiffError:
        if reason := next((gap.reason for gap in self.gaps if gap.subject == wanted), None):
            return HloDiffError(reason)
        names = listed((e.name or e.module.name for e in self.parsed[0]), _MOST_CHOICES)
        return HloDiffError(f"{self.source}: no module is called {wanted}. It has {names}; see `hlodiff ls`.")

    def only(self, wanted: Wanted) -> Build:
        """Like `matching`, but a name that finds nothing is an error."""
        for name in wanted_names(wanted):
            if not self._called(name):
                raise self.missing(name)
        return self.matching(wanted)

    def holding(self, kernel: str) -> BuildEntry:
        """The one module that has a kernel of this name, or else the only module."""
        name = kernel.rpartition("/")[2].removeprefix("%")
        holders = tuple(e for e in self.parsed[0] if any(k.name == name for k in e.program.kernels))
        if not holders and len(self) > 1:
            raise HloDiffError(
                f"{self.source}: no module has a kernel called {name}. `hlodiff show` prints one."
            )
        return (replace(self, entries=holders) if holders else self).one(None)

    def one(self, wanted: Wanted) -> BuildEntry:
        """The one module that is meant, or an error that says how to choose."""
        if len(names := set(wanted_names(wanted))) > 1:
            raise HloDiffError(f"this command takes one module, and --module names {len(names)}. Choose one.")
        build = self.only(wanted)
        if len(build.entries) > 1 and (len(build) > 1 or build.errors):
            choices = listed(map(_name_and_hash, build.parsed[0]), _MOST_CHOICES)
            count = counted(len(build.entries), "module")
            raise HloDiffError(
                f"{self.source}: {count} fit ({choices}). Choose with --module NAME or --module HASH."
            )
        return build.entries[0]

    def __repr__(self) -> str:
        return f"<Build {self.source}: {counted(len(self.entries), 'module')}>"
