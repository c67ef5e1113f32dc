"""The best account of a module's memory that its files allow."""

from __future__ import annotations

from dataclasses import replace

from hlodiff._cost.memory import files
from hlodiff._cost.memory.assignment import assigned
from hlodiff._cost.memory.estimate import estimate
from hlodiff._cost.memory.liveness import Liveness
from hlodiff._cost.memory.model import Buffer, Memory, MemoryCurve, space_of
from hlodiff._inputs.build import BuildEntry
from hlodiff._inputs.files import File
from hlodiff._ir.kernels import Program

__all__ = ["Buffer", "Memory", "MemoryCurve", "estimated_memory", "has_same_memory", "memory_of"]

# These always get a buffer of their own name, on every back end.
_ALWAYS_ASSIGNED = frozenset({"parameter", "fusion", "dot", "convolution", "copy", "custom-call"})


def memory_of(entry: BuildEntry) -> Memory | None:
    """None for a partial module without a memory file. A damaged memory file is an error."""
    file, program = entry.memory_file, entry.program
    if file is None:
        return estimated_memory(entry)
    text = file.text()
    if not files.is_assignment(text):
        return _totals_only(files.read_totals(file, text), program)
    allocations = files.read_allocations(file, text)
    ranges_file = _live_range_file(entry, file)
    live = files.read_live_ranges(ranges_file.text() if ranges_file else text)
    liveness = Liveness(program.module, {name: n for n, name in enumerate(live.sequence)} if live else None)
    if program.module.partial:
        totals: dict[int, int] = {}
        for allocation in allocations:
            totals[allocation.color] = totals.get(allocation.color, 0) + allocation.size
        return _totals_only(totals, program)
    _require_whole(file, liveness, {value.name for allocation in allocations for value in allocation.values})
    if live or ranges_file:
        _require_whole(ranges_file or file, liveness, {name for name, _ in live.ranges} if live else set())
    return assigned(program, liveness, allocations, live)


def has_same_memory(one: BuildEntry, other: BuildEntry) -> bool:
    """Whether `memory_of` would be given the same for both, as it is for most modules of two folders."""
    if one.program is not other.program:
        return False
    if one.memory_file is None or other.memory_file is None:
        return one.memory_file is other.memory_file
    ranges = _live_range_file(one, one.memory_file), _live_range_file(other, other.memory_file)
    same_ranges = ranges[0].same_bytes(ranges[1]) if ranges[0] and ranges[1] else ranges[0] is ranges[1]
    return same_ranges and one.memory_file.same_bytes(other.memory_file)


def estimated_memory(entry: BuildEntry) -> Memory | None:
    """From the text alone. An estimate is only comparable with another estimate."""
    return None if entry.module.partial else estimate(entry.program)


def _totals_only(colors: dict[int, int], program: Program) -> Memory:
    """What fills these totals is estimated."""

    def total(space: str) -> int:
        return sum(size for color, size in colors.items() if space_of(color, program.backend) == space)

    known = (
        estimate(program) if program.module.scheduled and not program.module.partial else Memory("report", 0)
    )
    return replace(known, basis="report", peak=total("device"), host_bytes=total("host"))


def _live_range_file(entry: BuildEntry, assignment: File) -> File | None:
    wanted = assignment.name.partition("-buffer-assignment")[0] + "-live-range.txt"
    return next((file for file in entry.side_files if file.name.startswith(wanted)), None)


def _require_whole(file: File, liveness: Liveness, listed: set[str]) -> None:
    """These files have no end mark, so a cut shows only in what they lack."""
    for value in liveness.values:
        instruction = value.instruction
        if instruction.opcode in _ALWAYS_ASSIGNED and value.shape.bytes and instruction.name not in listed:
            problem = (
                f"lacks the buffer of {instruction.name}, so it is cut short or from another compilation"
            )
            raise files.damaged(file, problem)
