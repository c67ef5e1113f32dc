"""What a launch tells a kernel's code: which part of the work is its own."""

from __future__ import annotations

import math
import re

from hlodiff._cost.code.llvm import NAME, LlvmFile, LlvmFunction, LlvmInstruction
from hlodiff._cost.code.thunks import Thunk
from hlodiff._ir.kernels import Kernel

_BOUND = re.compile(r"%(lo|up)_dim_(\d{1,2})")
_NATIVE_BOUND = re.compile(r"%dynamic_loop_bound_(\d{1,2})")  # lower and upper in turn
# The second field of the call frame points to the workgroup's index.
_WORKGROUP_FIELD = re.compile(rf"(%{NAME}) = getelementptr [a-z ]*i8, ptr %0, i64 8$", re.MULTILINE)
_INDEX = re.compile(
    r"call [^@\n]*@llvm\.(?:nvvm\.read\.ptx\.sreg\.(tid|ctaid)|amdgcn\.(workitem|workgroup)\.id)"
    r"\.([xyz])\(\).*"
)
_RANGE = re.compile(r"range\(i32 0, (\d{1,10})\)|!range (!\d+)")
_MOST_SPLIT_DIMENSIONS = 8  # keeps the product within a float if the dump is damaged


class CpuLaunch:
    """XLA:CPU splits a large kernel's outer dimensions among threads, in one of two ways."""

    def __init__(self, kernel: Kernel, function: LlvmFunction) -> None:
        shape = kernel.instruction.shape.first
        # The legacy emitter reads its bounds from a table. Given the whole range, it runs once.
        self._extents = [
            shape.dimensions[d] for d in reversed(shape.minor_to_major) if d < len(shape.dimensions)
        ]
        # The others compute them from the workgroup's index.
        field = _WORKGROUP_FIELD.search(function.text)
        pointer = field and re.search(rf"(%{NAME}) = load ptr, ptr {re.escape(field[1])},", function.text)
        self._index_load = f"i64, ptr {pointer[1]}," if pointer and "%lo_dim_0" not in function.text else None
        self.repeats = _workgroups(kernel) if self._index_load else 1

    def input(self, statement: LlvmInstruction, fraction: float) -> int | None:
        if (bound := _BOUND.fullmatch(statement.result)) and int(bound[2]) < len(self._extents):
            return 0 if bound[1] == "lo" else self._extents[int(bound[2])]
        if (bound := _NATIVE_BOUND.fullmatch(statement.result)) and int(bound[1]) < 2 * len(self._extents):
            return self._extents[int(bound[1]) // 2] if int(bound[1]) % 2 else 0
        is_load = statement.opcode == "load"
        if is_load and self._index_load and statement.operands.startswith(self._index_load):
            return int(fraction * self.repeats)
        return None


def _workgroups(kernel: Kernel) -> int:
    parts = kernel.instruction.form.setting("outer_dimension_partitions")
    if not isinstance(parts, list):
        return 1
    sizes = [int(n) for n in parts if re.fullmatch(r"[1-9]\d{0,5}", str(n))]
    return math.prod(sizes[:_MOST_SPLIT_DIMENSIONS])


class GpuLaunch:
    """The size comes from the thunk, or else from the ranges that the code gives its own indices."""

    def __init__(self, symbol: str, thunk: Thunk | None, file: LlvmFile | None) -> None:
        self.symbol = symbol
        self._extents: dict[tuple[bool, str], int] = {}
        for read in _INDEX.finditer(file.functions[symbol].text) if file else ():
            if file and (span := _RANGE.search(read[0])):
                self._extents[_axis(read)] = int(span[1]) if span[1] else file.range_ends.get(span[2], 1)
        threads, blocks = (
            math.prod(n for (of_thread, _), n in self._extents.items() if of_thread == wanted)
            for wanted in (True, False)
        )
        self.blocks, self.threads = (
            (thunk.blocks, thunk.threads) if thunk and thunk.blocks else (blocks, threads)
        )

    def input(self, statement: LlvmInstruction, fraction: float) -> int | None:
        read = _INDEX.match(f"{statement.opcode} {statement.operands}")
        if read is None:
            return None
        of_thread, axis = _axis(read)
        launched = self.threads if of_thread else self.blocks
        extent = self._extents.get((of_thread, axis), launched if axis == "x" else 1)
        return int(fraction * min(extent, launched))


def _axis(read: re.Match[str]) -> tuple[bool, str]:
    """Whether it reads a thread's index rather than a block's, and along which axis."""
    return (read[1] or read[2]) in ("tid", "workitem"), read[3]
