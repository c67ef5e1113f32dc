"""The memory account: what either side holds at its peak, in rows that add up to the two peaks."""

from __future__ import annotations

from typing import NamedTuple

from hlodiff._align.alignment import Alignment
from hlodiff._cost.memory.liveness import Storage
from hlodiff._cost.memory.usage import Buffer, Memory, estimated_memory, has_same_memory, memory_of
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import BuildEntry
from hlodiff._ir.kernels import Program
from hlodiff._ledger.memory_pairs import paired_storages


class MemoryRow(NamedTuple):
    """A buffer and its counterpart. One that exists, but is not held at its side's peak, has no bytes there.

    The row without any buffer is the slack: gaps between buffers, and the pointer tables of tuples.
    """

    before: Buffer | None
    after: Buffer | None
    before_bytes: int
    after_bytes: int

    @property
    def change(self) -> int:
        return self.after_bytes - self.before_bytes

    def mirrored(self) -> MemoryRow:
        return MemoryRow(self.after, self.before, self.after_bytes, self.before_bytes)


class Memories(NamedTuple):
    before: Memory | None
    after: Memory | None
    notes: list[str]
    proof_gaps: list[str]  # why the absence of a warning about memory would prove nothing


def comparable_memories(before: BuildEntry | None, after: BuildEntry | None) -> Memories:
    """The compiler's figures if each side has them, and else estimates for both."""
    entries = [entry for entry in (before, after) if entry]
    proof_gaps, notes = [], []
    try:
        if before and after and has_same_memory(before, after):
            shared = memory_of(before)
            return Memories(shared, shared, [], [])
        found = [memory_of(entry) for entry in entries]
    except HloDiffError as error:
        found, proof_gaps = [], [str(error)]
    lacking = [entry for entry, memory in zip(entries, found) if memory is None or memory.estimated]
    if 0 < len(lacking) < len(entries):
        lack = f"{lacking[0].source}: has no buffer assignment, although the other build has one"
        if lacking[0].side_files and lacking[0].stage == "optimized":
            proof_gaps.append(f"{lack}. Dump it again, and keep all of its files.")
        else:
            notes.append(f"{lack}, so memory is estimated from the text on both sides.")
    # What a Compiled reports as its total is not the sum of its allocations, above all on a TPU.
    unlike = len({memory and memory.basis for memory in found}) > 1
    if unlike and not lacking:
        notes.append(
            "Only one build has a buffer assignment, so memory is estimated from the text on both sides."
        )
    if unlike or not found:
        found = [estimated_memory(entry) for entry in entries]
    if len({memory and memory.basis == "signature" for memory in found}) > 1:
        return Memories(None, None, notes, proof_gaps)  # only one of them counts temporaries
    return Memories(found[0] if before else None, found[-1] if after else None, notes, proof_gaps)


def memory_rows(alignment: Alignment, before: Memory | None, after: Memory | None) -> list[MemoryRow]:
    """The largest rise first, and the slack last. A side is None where the module does not exist."""
    if before is None and after is None:
        return []
    earlier: dict[Storage, Storage] = {}
    if before and after:
        earlier = {s: s for s in after.held} if before is after else paired_storages(before, after, alignment)
    later = {was: now for now, was in earlier.items()}
    olds, news = (memory.held if memory else {} for memory in (before, after))
    pairs: list[tuple[Storage | None, Storage | None]] = [(earlier.get(now), now) for now in news]
    pairs += [(was, later.get(was)) for was in olds if later.get(was) not in news]
    rows = []
    for was, now in pairs:
        old, new = _buffer(was, before, alignment.before), _buffer(now, after, alignment.after)
        rows.append(MemoryRow(old, new, old.bytes if old else 0, new.bytes if new else 0))
    slack = (m.peak - sum(buffer.bytes for buffer in m.held.values()) if m else 0 for m in (before, after))
    return [*sorted(rows, key=lambda row: -row.change), MemoryRow(None, None, *slack)]


def _buffer(storage: Storage | None, memory: Memory | None, program: Program) -> Buffer | None:
    if storage is None or memory is None or memory.liveness is None:
        return None
    return memory.held.get(storage) or Buffer.of(storage.values[-1], 0, program, memory.liveness)
