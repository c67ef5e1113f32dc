"""Reads what the compiler writes about memory: allocations, live ranges and the usage report."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from hlodiff._cost.memory.liveness import BufferKind
from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File
from hlodiff._ir.donations import ShapeIndex, tuple_index

_ALLOCATION = re.compile(r"allocation \d+: (?:0x\w+, )?size (\d{1,19})(.*):\s*")
_INDEX = r"([^\s{}]+)(?:\{([\d,]{0,200})\})?"
_VALUE = re.compile(rf"\s*value: <\d+ {_INDEX}[^>]*> \(size=(\d{{1,19}}),offset=(\d{{1,19}})\): ?(.*)")
_COLOR = re.compile(r", color (\d{1,9})")
_STEP = re.compile(r"^ +\d+:(\S+) *$", re.M)
_RANGE = re.compile(rf"^ +{_INDEX}:(\d{{1,9}})-(\d{{1,9}}) *$", re.M)
_SPACE_TOTAL = re.compile(
    r"^(?:Memory Space: .*color=(\d{1,9})\)\s+)?Total bytes(?: used)?: (\d{1,19}) ", re.M
)
_END_OF_ALLOCATIONS = re.compile(r"^(?:Total bytes used:|Used values:|HloLiveRange)", re.M)


class AssignedValue(NamedTuple):
    """A value's place in its allocation."""

    name: str
    path: ShapeIndex  # its tuple index
    size: int
    offset: int
    shape: str


@dataclass(slots=True, eq=False)
class Allocation:
    size: int
    color: int
    kind: BufferKind
    values: list[AssignedValue] = field(default_factory=list)


class LiveRanges(NamedTuple):
    sequence: list[str]  # instruction names in run order
    ranges: dict[tuple[str, ShapeIndex], tuple[int, int]]  # first and last position in that sequence


def damaged(file: File, problem: str, line: int | None = None) -> HloDiffError:
    where = f"{file.label}:{line}" if line else file.label
    return HloDiffError(f"{where}: {problem}. Copy or dump it again, or delete it to get an estimate.")


def _kind(flags: str) -> BufferKind:
    if ", parameter" in flags:
        return "argument"
    return "constant" if ", constant" in flags else "output" if "maybe-live-out" in flags else "temporary"


def is_assignment(text: str) -> bool:
    return text.lstrip().startswith(("BufferAssignment", "allocation "))


def read_allocations(file: File, text: str) -> list[Allocation]:
    """Without the thread-local ones, which are registers or stack."""
    end = _END_OF_ALLOCATIONS.search(text)
    allocations: list[Allocation] = []
    values: list[AssignedValue] = []
    for number, line in enumerate(text[: end.start() if end else None].split("\n"), 1):
        if value := _VALUE.match(line):
            values.append(
                AssignedValue(value[1], tuple_index(value[2] or ""), int(value[3]), int(value[4]), value[5])
            )
        elif allocation := _ALLOCATION.fullmatch(line):
            flags, values = allocation[2], []
            if "thread-local" not in flags:
                color = int(found[1]) if (found := _COLOR.search(flags)) else 0
                allocations.append(Allocation(int(allocation[1]), color, _kind(flags), values))
        elif line.lstrip().startswith(("allocation", "value:")):
            raise damaged(file, "this line of the buffer assignment is cut short", number)
    return allocations


def read_live_ranges(text: str) -> LiveRanges | None:
    steps, mark, rest = text.rpartition("InstructionSequence:")[2].partition("BufferLiveRange:")
    if not mark:
        return None
    listed = _RANGE.findall(rest.partition("Live ranges at")[0])
    ranges = {(name, tuple_index(index)): (int(first), int(last)) for name, index, first, last in listed}
    return LiveRanges(_STEP.findall(steps), ranges)


def read_totals(file: File, text: str) -> dict[int, int]:
    """The bytes of each color in a memory usage report."""
    totals = {int(color or 0): int(total) for color, total in _SPACE_TOTAL.findall(text)}
    if not totals:
        raise damaged(file, "holds no buffer sizes" if text.strip() else "is empty")
    return totals
