"""The integer arithmetic that decides a function's branches, evaluated where its inputs are known."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from hlodiff._cost.code.llvm import NAME, LlvmInstruction

VALUE = rf"%{NAME}|-?\d{{1,20}}|true|false"
_TYPED = re.compile(rf"\bi(\d{{1,2}}) (?:[a-z]+ )*?({VALUE})(?:, ({VALUE}))?")
_INCOMING = re.compile(rf"\[ ([^\]\s]+), (%{NAME}) \]")
_RANGE = re.compile(r"range\(i\d+ -?\d+, -?\d+\)")
SAME_VALUE = ("zext", "sext", "trunc", "freeze")

# Each takes signed operands, unless it is in _UNSIGNED.
_OPERATIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: a << (b & 63),
    **dict.fromkeys(("lshr", "ashr"), lambda a, b: a >> (b & 63)),
    **dict.fromkeys(("udiv", "sdiv"), lambda a, b: a // (b or 1)),
    **dict.fromkeys(("urem", "srem"), lambda a, b: a % (b or 1)),
    **dict.fromkeys(("smin", "umin"), min),
    **dict.fromkeys(("smax", "umax"), max),
    **dict.fromkeys(SAME_VALUE, int),
    **dict.fromkeys(("slt", "ult"), operator.lt),
    **dict.fromkeys(("sle", "ule"), operator.le),
    **dict.fromkeys(("sgt", "ugt"), operator.gt),
    **dict.fromkeys(("sge", "uge"), operator.ge),
    "eq": operator.eq,
    "ne": operator.ne,
    "select": lambda condition, a, b: a if condition else b,
}
_UNSIGNED = frozenset({"lshr", "udiv", "urem", "umin", "umax", "zext", "ult", "ule", "ugt", "uge"})


class IntegerOp(NamedTuple):
    """One statement on scalar integers."""

    operation: str  # an opcode, a comparison's predicate or an intrinsic's name
    bits: int
    operands: tuple[str, ...]
    sources: tuple[str, ...] = ()  # of a phi: the block that each operand comes from


def integer_op(statement: LlvmInstruction) -> IntegerOp | None:
    operation, text = statement.opcode, statement.operands
    if "<" in text or text.startswith("ptr"):
        return None
    if operation == "phi":
        incoming = _INCOMING.findall(text) if text.startswith("i") else []
        return IntegerOp("phi", 64, *zip(*incoming)) if incoming else None
    if operation == "icmp":
        operation = text.removeprefix("samesign ").partition(" ")[0]
    elif operation == "call":
        operation = statement.callee.removeprefix("llvm.").partition(".")[0]
        text = _RANGE.sub("", text).partition("@")[2]
    typed = _TYPED.findall(text) if operation in _OPERATIONS else []
    operands = tuple(value for _, *values in typed for value in values if value)
    if len(operands) != (3 if operation == "select" else 1 if operation in SAME_VALUE else 2):
        return None
    return IntegerOp(operation, int(typed[-1][0]) or 1, operands)


class KnownValues(dict[str, int | None]):
    """What is known of each SSA value. Literals look themselves up."""

    def __init__(self) -> None:
        self.assumed: set[str] = set()  # guesses for loaded data: they steer branches, but bound no loop

    def depends_on_assumed(self, op: IntegerOp | None) -> bool:
        return op is not None and not self.assumed.isdisjoint(op.operands)

    def __missing__(self, name: str) -> int | None:
        if name in ("true", "false"):
            return int(name == "true")
        return int(name) if re.fullmatch(r"-?[0-9]{1,20}", name) else None

    def result(self, op: IntegerOp) -> int | None:
        known = [value for name in op.operands if (value := self[name]) is not None]
        if len(known) < len(op.operands):
            return None
        span = 1 << op.bits
        if op.operation in _UNSIGNED:
            known = [value % span for value in known]
        value = int(_OPERATIONS[op.operation](*known))
        return value % 2 if op.bits == 1 else (value + span // 2) % span - span // 2


def first_trip_where(predicate: str, wanted: bool, start: int, stride: int, bound: int) -> int | None:
    """The least n for which `start + n * stride <predicate> bound` is `wanted`, if there is one."""
    holds = _OPERATIONS[predicate]
    near = (bound - start) // stride
    return next(
        (n for n in (0, 1, near, near + 1) if n >= 0 and holds(start + n * stride, bound) == wanted), None
    )
