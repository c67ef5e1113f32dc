"""The rows of the memory account: the values that are live at the peak of either side."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from hlodiff._align.alignment import Alignment
from hlodiff._align.matching import buckets
from hlodiff._cost.memory.usage import Buffer, Memory, estimated_memory, memory_of
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Entry


class MemoryRow(NamedTuple):
    """With no buffer on either side, it is the slack: allocated, but not live."""

    before: Buffer | None
    after: Buffer | None
    before_bytes: int
    after_bytes: int

    def mirrored(self) -> MemoryRow:
        return MemoryRow(self.after, self.before, self.after_bytes, self.before_bytes)


class Memories(NamedTuple):
    before: Memory | None
    after: Memory | None
    notes: list[str]
    unproven: list[str]  # why the absence of a warning about memory would prove nothing


def comparable_memories(before: Entry | None, after: Entry | None) -> Memories:
    """The compiler's figures if each side has them, and else estimates for both."""
    entries = [entry for entry in (before, after) if entry]
    unproven, notes = [], []
    try:
        found = [memory_of(entry) for entry in entries]
    except HloDiffError as error:
        found, unproven = [], [str(error)]
    lacking = [entry for entry, memory in zip(entries, found) if memory is None or memory.estimated]
    if 0 < len(lacking) < len(entries):
        lack = f"{lacking[0].source}: has no buffer assignment, although the other build has one"
        if lacking[0].side_files and lacking[0].stage == "optimized":
            unproven.append(f"{lack}. Dump it again, and keep all of its files.")
        else:
            notes.append(f"{lack}, so memory is estimated from the text on both sides.")
    if not found or 0 < len(lacking) < len(entries):
        found = [estimated_memory(entry) for entry in entries]
    if len({memory and memory.basis == "signature" for memory in found}) > 1:
        return Memories(None, None, notes, unproven)  # only one of them counts temporaries
    return Memories(found[0] if before else None, found[-1] if after else None, notes, unproven)


def memory_rows(alignment: Alignment, before: Memory | None, after: Memory | None) -> list[MemoryRow]:
    """They add up to the two peaks."""
    if before is None and after is None:
        return []
    olds, news = (list(memory.buffers) if memory else [] for memory in (before, after))
    rows = []
    parameters = alignment.parameter_pairs()

    def role(buffer: Buffer, before: bool) -> Hashable:
        if buffer.maker is None:
            return parameters.get(buffer.instruction) if before else buffer.instruction
        return (alignment.group_of_before if before else alignment.group_of_after)[buffer.maker]

    keys: list[tuple[Callable[[Buffer], Hashable], Callable[[Buffer], Hashable]]] = [
        (lambda b: (role(b, True), b.shape.logical), lambda b: (role(b, False), b.shape.logical)),
        (lambda b: role(b, True), lambda b: role(b, False)),
        (lambda b: (b.kind, b.bytes), lambda b: (b.kind, b.bytes)),
    ]
    for old_key, new_key in keys:
        pairs = [pair for alike in buckets(olds, news, old_key, new_key) for pair in zip(*alike)]
        rows += [MemoryRow(old, new, old.bytes, new.bytes) for old, new in pairs]
        paired = {buffer for pair in pairs for buffer in pair}
        olds, news = ([buffer for buffer in side if buffer not in paired] for side in (olds, news))
    rows += [MemoryRow(old, None, old.bytes, 0) for old in olds]
    rows += [MemoryRow(None, new, 0, new.bytes) for new in news]
    slack = [m.peak - sum(b.bytes for b in m.buffers) if m else 0 for m in (before, after)]
    return [*rows, MemoryRow(None, None, *slack)]
