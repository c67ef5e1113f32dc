"""What a dump says of the code that XLA emitted for a module. `dumped.py` reads the files, if any."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Literal, NamedTuple

from hlodiff._inputs.build import BuildEntry
from hlodiff._ir.kernels import Kernel

if TYPE_CHECKING:
    from hlodiff._cost.code.count import Count
    from hlodiff._cost.code.thunks import Thunk

# XLA:CPU either compiles a whole module into one `native` function, or dispatches its kernels as `thunks`.
Runtime = Literal["native", "thunks", "unknown"]

OPTIMIZED_IR = re.compile(r"\.ir-with-opt(?:\.part_\d+)?\.ll(?:\.\w+)?$")
_NAME = attrgetter("name")
_CODE_FILE = re.compile(r"\.(?:ll|ptx|thunk_sequence)")


@dataclass(frozen=True)
class KernelCode:
    """What is known of one run of one kernel."""

    symbols: tuple[str, ...]  # a GPU's sort has several
    emitter: str = ""  # CPU only, in words
    count: Count | None = None  # over all threads; None if the optimized LLVM IR does not tell
    functions: int = 0  # the kernel's own and those that it calls
    # On GPU; 0 where the dump does not say:
    blocks: int = 0
    threads: int = 0  # in each block
    shared_bytes: int = 0  # for each block
    local_bytes: int | None = None  # for each thread; None without PTX


class Listing(NamedTuple):
    """A kernel's code, to show."""

    language: Literal["LLVM IR", "PTX"]
    file: str
    text: str


class EmittedCode:
    """The answers for a dump that holds no LLVM IR, PTX or thunk sequence."""

    def __init__(self, entry: BuildEntry) -> None:
        self._entry = entry

    @cached_property
    def thunks(self) -> list[Thunk]:
        return []

    @cached_property
    def runtime(self) -> Runtime:
        if self._entry.backend != "cpu":
            return "unknown"
        if self._has_kernel_modules():
            return "thunks"
        if options := self._entry.setup.options:  # releases that write them use thunks unless told not to
            return "native" if "\nxla_cpu_use_thunk_runtime: false" in f"\n{options.text()}" else "thunks"
        return "unknown"

    def of(self, kernel: Kernel) -> KernelCode | None:
        """None for a library call, for a kernel inside another's code, and where the files are missing."""
        return None

    def launches(self, kernel: Kernel) -> int:
        """On GPU. 0 where the thunk sequence does not tell."""
        return 0

    def listings(self, kernel: Kernel) -> list[Listing]:
        """Its optimized LLVM IR with the functions that it calls, and its PTX."""
        return []

    def _has_kernel_modules(self) -> bool:
        """Only the thunk runtime compiles each kernel as a module of its own."""
        return any("_kernel_module." in file.name for file in self._entry.side_files)


def has_optimized_ir(entry: BuildEntry) -> bool:
    return any(map(OPTIMIZED_IR.search, map(_NAME, entry.side_files)))


def code_of(entry: BuildEntry) -> EmittedCode:
    if not any(map(_CODE_FILE.search, map(_NAME, entry.side_files))):
        return EmittedCode(entry)
    from hlodiff._cost.code.dumped import DumpedCode

    return DumpedCode(entry)
