"""The thunk sequence of a GPU module: what is launched, in which order, for which instruction."""

from __future__ import annotations

import math
import re
from collections import defaultdict, deque
from dataclasses import dataclass

from hlodiff._inputs.build import BuildEntry
from hlodiff._ir.kernels import Kernel, Program

# The first shows which thunks went into a CUDA graph. Otherwise they say the same.
_SEQUENCES = ("thunk_sequence_after_thunk_passes.txt", "thunk_sequence.txt")
_THUNK = re.compile(r"(?P<indent> *)(?:(?P<id>\d{1,9}): )?(?P<kind>k[A-Z]\w*)\s*(?:\[[^\]]*\])?(?P<rest>.*)")
_SYMBOL = re.compile(r"\bkernel ?= ?([^\s,]+)|^\s*(\S+) grid:")
_ANNOTATION = re.compile(r"\bprofile_annotation=([^\s,]+)")
_THREE = r"[\[{](\d{1,12}), (\d{1,12}), (\d{1,12})[\]}]"
_BLOCKS = re.compile(rf"\b(?:blocks|grid): {_THREE}")
_THREADS = re.compile(rf"\bthreads(?:/block)?: {_THREE}")
_SHARED = re.compile(r"\b(?:shared_memory: |shmem_bytes=)(\d{1,12})")
_METADATA = re.compile(r'profile_annotation: "([^"\n]*)"\s+thunk_id: (\d{1,9})')
_REPEAT = re.compile(r"__\d+$")


@dataclass(slots=True, eq=False)
class Thunk:
    kind: str  # as XLA writes it: kKernel, kCustomKernel, kCopy, kGemm, kWhile, kCommandBuffer, ...
    parent: Thunk | None  # the loop, branch, command buffer or other thunk that holds it
    symbol: str = ""  # of the GPU kernel; library calls, collectives and copies have none
    annotation: str = ""  # the instruction's name, where the dump states it
    kernel: Kernel | None = None  # whose work it is
    blocks: int = 0  # 0 where the dump does not say
    threads: int = 0  # in each block
    shared_bytes: int = 0  # asked for at launch; the PTX may declare more
    holds_others: bool = False


def gpu_symbol(instruction_name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_$]", "_", instruction_name)


def thunks_of(entry: BuildEntry) -> list[Thunk]:
    """In launch order, each parent before its children. Empty if the dump has no sequence.

    Older releases leave out the thunks of branches, and the oldest also those of loops and graphs.
    """
    texts = (_text(entry, name) for name in _SEQUENCES)
    sequence = next(filter(None, texts), "")
    if not sequence:
        return []
    names = {int(number): name for name, number in _METADATA.findall(_text(entry, "thunk_metadata.txt"))}
    thunks = read_sequence(sequence, names)
    _assign_kernels(thunks, entry.program)
    return thunks


def _text(entry: BuildEntry, name: str) -> str:
    return next((file.text() for file in entry.side_files if f".{name}" in file.name), "")


def read_sequence(text: str, names: dict[int, str]) -> list[Thunk]:
    """`names` gives the instruction for each thunk id."""
    thunks: list[Thunk] = []
    open_parents: list[tuple[int, Thunk]] = []
    for match in filter(None, map(_THUNK.fullmatch, text.splitlines())):
        indent, rest = len(match["indent"]), match["rest"]
        while open_parents and open_parents[-1][0] >= indent:
            open_parents.pop()
        parent = open_parents[-1][1] if open_parents else None
        symbol, stated, shared = _SYMBOL.search(rest), _ANNOTATION.search(rest), _SHARED.search(rest)
        thunk = Thunk(
            match["kind"],
            parent,
            symbol=(symbol[1] or symbol[2]) if symbol else "",
            annotation=stated[1] if stated else names.get(int(match["id"] or 0), ""),
            blocks=_product(_BLOCKS.search(rest)),
            threads=_product(_THREADS.search(rest)),
            shared_bytes=int(shared[1]) if shared else 0,
        )
        if parent:
            parent.holds_others = True
        thunks.append(thunk)
        open_parents.append((indent, thunk))
    return thunks


def _product(dimensions: re.Match[str] | None) -> int:
    return math.prod(map(int, dimensions.groups())) if dimensions else 0


def _assign_kernels(thunks: list[Thunk], program: Program) -> None:
    named = {kernel.name: kernel for kernel in program.kernels}
    by_symbol = {gpu_symbol(kernel.name): kernel for kernel in program.kernels}
    # Equal fusions share the first one's symbol, and are launched in the order of the schedule.
    waiting: defaultdict[str, deque[Kernel]] = defaultdict(deque)
    for kernel in program.kernels:
        waiting[kernel.digest].append(kernel)
    launched: set[Kernel | None] = set()
    previous = None
    for thunk in thunks:
        holder = thunk.parent.kernel if thunk.parent else None
        if holder and holder.role == "work":  # a dynamic-slice fusion, whose thunks bear inner names or none
            thunk.kernel = holder
        elif thunk.annotation:
            thunk.kernel = named.get(thunk.annotation)
        elif owner := by_symbol.get(thunk.symbol):
            equals = waiting[owner.digest]
            while equals and equals[0] in launched:
                equals.popleft()
            thunk.kernel = equals[0] if owner in launched and equals else owner
        elif previous and thunk.symbol and _REPEAT.sub("", thunk.symbol) == _REPEAT.sub("", previous.symbol):
            thunk.kernel = previous.kernel  # a further stage of a sort
        launched.add(thunk.kernel)
        previous = thunk
