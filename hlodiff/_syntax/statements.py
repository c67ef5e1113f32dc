"""Parsed text before names are resolved. Both the grammar and the line cutter produce it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from hlodiff._ir.form import Attributes, Form
from hlodiff._ir.shape import Shape

# A bare tuple, because there is one for every line of a dump.
Statement = tuple[str, Form, Sequence[str], Sequence["str | Body"], Sequence[str], str, int]
NAME: Final = 0
FORM: Final = 1
OPERANDS: Final = 2
CALLEES: Final = 3
CONTROLS: Final = 4
LINE: Final = 6


@dataclass(slots=True, eq=False)
class Body:
    """A computation. Inline ones, and all in the fingerprint style, have no name."""

    name: str = ""
    line: int = 1
    is_entry: bool = False
    statements: list[Statement] = field(default_factory=list)
    roots: list[str] = field(default_factory=list)
    attributes: Attributes = ()
    operand_shapes: dict[str, Shape] = field(default_factory=dict)  # filled by the grammar only

    def extend(self, other: Body) -> None:
        self.statements += other.statements
        self.roots += other.roots


class Preamble(NamedTuple):
    name: str | None  # None without a `HloModule` line
    attributes: Attributes
    tables: tuple[str, ...]


class Suffix(NamedTuple):
    """What follows an instruction's operands."""

    attributes: Attributes = ()
    callees: tuple[tuple[str, str | Body], ...] = ()  # with the attribute that names each
    controls: tuple[str, ...] = ()
    metadata: str = ""


class Operation(NamedTuple):
    """An instruction up to its closing parenthesis."""

    shape: Shape
    opcode: str
    argument: str
    operands: Sequence[Operand]


class Operand(NamedTuple):
    shape: Shape | None
    value: str | Operation
