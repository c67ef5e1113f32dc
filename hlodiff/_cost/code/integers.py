"""The integer arithmetic that decides a function's branches, evaluated where its inputs are known."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from hlodiff._cost.code.llvm import NAME, Statement

VALUE = rf"%{NAME}|-?\d{{1,20}}|true|false"
_TYPED = re.compile(rf"\bi(\d{{1,2}}) (?:[a-z]+ )*?({VALUE})(?:, ({VALUE}))?")
_INCOMING = re.compile(rf"\[ ([^\]\s]+), (%{NAME}) \]")
_RANGE = re.compile(r"range\(i\d+ -?\d+, -?\d+\)")
_SAME_VALUE = ("zext", "sext", "trunc", "freeze")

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
    **dict.fromkeys(_SAME_VALUE, int),
    **dict.fromkeys(("slt", "ult"), operator.lt),
    **dict.fromkeys(("sle", "ule"), operator.le),
    **dict.fromkeys(("sgt", "ugt"), operator.gt),
    **dict.fromkeys(("sge", "uge"), operator.ge),
    "eq": operator.eq,
    "ne": operator.ne,
    "select": lambda condition, a, b: a if condition else b,
}
_UNSIGNED = frozenset({"lshr", "udiv", "urem", "umin", "umax", "zext", "ult", "ule", "ugt", "uge"})


class Step(NamedTuple):
    """One statement on scalar integers."""

    operation: str  # an opcode, a comparison's predicate or an intrinsic's name
    bits: int
    operands: tuple[str, ...]
    sources: tuple[str, ...] = ()  # of a phi: the block that each operand comes from


def step_of(statement: Statement) -> Step | None:
    operation, text = statement.opcode, statement.operands
    if "<" in text or text.startswith("ptr"):
        return None
    if operation == "phi":
        incoming = _INCOMING.findall(text) if text.startswith("i") else []
        return Step("phi", 64, *zip(*incoming)) if incoming else None
    if operation == "icmp":
        operation = text.removeprefix("samesign ").partition(" ")[0]
    elif operation == "call":
        operation = statement.callee.removeprefix("llvm.").partition(".")[0]
        text = _RANGE.sub("", text).partition("@")[2]
    typed = _TYPED.findall(text) if operation in _OPERATIONS else []
    operands = tuple(value for _, *values in typed for value in values if value)
    if len(operands) != (3 if operation == "select" else 1 if operation in _SAME_VALUE else 2):
        return None
    return Step(operation, int(typed[-1][0]) or 1, operands)


class Values(dict[str, int | None]):
    """What is known of each SSA value. Literals look themselves up."""

    def __init__(self) -> None:
        self.supposed: set[str] = set()  # stand in for data, so they may steer a branch but not end a loop

    def rests_on_supposed(self, step: Step | None) -> bool:
        return step is not None and not self.supposed.isdisjoint(step.operands)

    def __missing__(self, name: str) -> int | None:
        if name in ("true", "false"):
            return int(name == "true")
        return int(name) if re.fullmatch(r"-?[0-9]{1,20}", name) else None

    def result(self, step: Step) -> int | None:
        known = [value for name in step.operands if (value := self[name]) is not None]
        if len(known) < len(step.operands):
            return None
        span = 1 << step.bits
        if step.operation in _UNSIGNED:
            known = [value % span for value in known]
        value = int(_OPERATIONS[step.operation](*known))
        return value % 2 if step.bits == 1 else (value + span // 2) % span - span // 2


def first_step_where(predicate: str, wanted: bool, start: int, stride: int, bound: int) -> int | None:
    """The least n for which `start + n * stride <predicate> bound` is `wanted`, if there is one."""
    holds = _OPERATIONS[predicate]
    near = (bound - start) // stride
    return next(
        (n for n in (0, 1, near, near + 1) if n >= 0 and holds(start + n * stride, bound) == wanted), None
    )
