"""Counts what one call of an LLVM function executes, with its loops and calls expanded."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from hlodiff._cost.code.count import MATH_CALL, Count, total
from hlodiff._cost.code.flow import ControlFlow, ExecutionCounts, LaunchInputs
from hlodiff._cost.code.llvm import BasicBlock, LlvmFunction, LlvmInstruction

_VECTOR = re.compile(r"<(\d{1,5}) x (\w+)>")
_SCALAR = re.compile(r"\b(i\d{1,3}|half|bfloat|float|double|ptr)\b")
_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "ptr": 64}
_REGISTER_BITS = 256  # XLA:CPU's preferred vector width
_LENGTH = re.compile(r"i\d+ (\d{1,18}), i1 ")


# What leaves no machine instruction, or is folded into another's address.
_FREE = frozenset(
    {"phi", "getelementptr", "bitcast", "addrspacecast", "zext", "sext", "trunc", "freeze", "alloca"}
)
_FREE_CALLS = (
    "llvm.assume",
    "llvm.experimental.",
    "llvm.lifetime.",
    "llvm.stack",
    "llvm.dbg.",
    "llvm.invariant.",
)
_ON_DATA = frozenset({"load", "store", "fadd", "fsub", "fmul", "fdiv", "fneg", "fcmp"})
# The cost of each, in simple instructions.
_SLOW = {"fdiv": 8, "sqrt": 8, "udiv": 4, "sdiv": 4, "urem": 4, "srem": 4, "frem": 40}
_IN_LIBRARY = re.compile(
    r"(?:llvm\.)?(?:a?(?:sin|cos|tan)h?|atan2|pow|exp|exp2|expm1|log|log2|log10|log1p|cbrt|erf)f?\b"
)
_USUAL_BITS = 32  # of an element whose type the statement does not give
_COPIED_AT_ONCE = 16  # bytes that memcpy moves in the time of one instruction


class InstructionCounter:
    """Counts functions that may call each other. Each callee is counted once."""

    def __init__(self, functions: Mapping[str, LlvmFunction], inputs: LaunchInputs) -> None:
        self._functions, self._inputs = functions, inputs
        self._counts: dict[str, Count] = {}

    @property
    def reached(self) -> list[str]:
        """The functions counted so far, callees first."""
        return list(self._counts)

    def count(self, name: str) -> Count:
        stack, flows = [name], {}
        while stack:
            current = stack[-1]
            if current not in flows:
                flows[current] = self.flow(current)
                called = (s.callee for b in flows[current].order for s in b.statements if s.opcode == "call")
                stack += [c for c in dict.fromkeys(called) if c in self._functions and c not in flows]
                continue
            if stack.pop() not in self._counts:
                runs = flows[current].runs(self._inputs)
                inside = self.of_blocks(runs.of_block, runs)
                self._counts[current] = total([inside, Count(uncounted_loops=len(runs.uncounted))])
        return self._counts[name]

    def flow(self, name: str) -> ControlFlow:
        return ControlFlow(
            self._functions[name].blocks() or [BasicBlock("", [LlvmInstruction("", "ret", "void")])]
        )

    def of_blocks(self, blocks: Iterable[BasicBlock], runs: ExecutionCounts) -> Count:
        return total(total(map(self._statement, b.statements)).times(runs.of_block[b]) for b in blocks)

    def _statement(self, statement: LlvmInstruction) -> Count:
        opcode, text = statement.opcode, statement.operands
        if opcode in _FREE or (opcode == "br" and text.startswith("label")):
            return _NOTHING
        callee = statement.callee
        if callee in self._counts:
            return total([self._counts[callee], Count(instructions=1 + text.count("%"), calls=1)])
        if callee.startswith(_FREE_CALLS):
            return _NOTHING
        if callee.startswith(("llvm.mem", "memcpy")):
            length = _LENGTH.search(text)
            return _copy(int(length[1]) if length else 0)
        if vector := _VECTOR.search(text, 0, text.find(",") if opcode in ("load", "store") else len(text)):
            return _simple(opcode, callee, int(vector[1]), vector[2])
        scalar = _SCALAR.search(text) if opcode == "store" else None
        return _simple(opcode, callee, 1, scalar[1] if scalar else "")


_NOTHING = Count()


def _copy(size: int) -> Count:
    moves = 1 + size / _COPIED_AT_ONCE
    return Count(moves, stored_bytes=size, data_operations=moves, data_elements=8 * size / _USUAL_BITS)


@lru_cache(maxsize=4096)
def _simple(opcode: str, callee: str, lanes: int, element: str) -> Count:
    bits = _BITS.get(element) or (int(element[1:]) if re.fullmatch(r"i\d{1,3}", element) else _USUAL_BITS)
    intrinsic = callee.removeprefix("llvm.").removeprefix("masked.").partition(".")[0]
    registers = max(lanes * bits / _REGISTER_BITS, 1)
    if _IN_LIBRARY.match(callee):
        return Count(lanes * MATH_CALL, math_calls=lanes)
    if intrinsic in ("gather", "scatter", "vector"):  # the last is a reduction across the lanes
        instructions: float = lanes
    elif opcode in ("extractelement", "insertelement"):
        instructions = 1
    else:
        instructions = registers * _SLOW.get(intrinsic or opcode, 1)
    stores = (intrinsic or opcode) in ("store", "scatter")
    on_data = (intrinsic or opcode) in _ON_DATA
    stored = stores * lanes * max(bits // 8, 1)
    return Count(instructions, stored_bytes=stored, data_operations=on_data, data_elements=on_data * lanes)
