"""A graph reduced to what explains a recompile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from hlodiff._ir.opcodes import MOVEMENT

_LEAVES = ("parameter", "argument", "constant")


class Label(NamedTuple):
    opcode: str  # `parameter` only for the graph's own inputs; those of a callee are `argument`
    type: str
    dimensions: str
    detail: str = ""  # a constant's literal, or the attributes
    sharding: str = ""
    layout: str = ""

    @property
    def shape(self) -> str:
        return f"{self.type}[{self.dimensions}]"


@dataclass(slots=True, eq=False)
class Node:
    label: Label
    operands: tuple[Node, ...] = ()  # and then the roots of its callees
    place: str = ""  # where it was traced, even if inside a library
    line: str | None = None  # the user's line
    # The value that it only moves, converts or broadcasts; or else itself.
    origin: Node = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.origin = self.operands[0].origin if self.operands and self.label.opcode in MOVEMENT else self

    @property
    def is_leaf(self) -> bool:
        return self.label.opcode in _LEAVES

    @property
    def is_work(self) -> bool:
        return self.origin is self and not self.is_leaf


@dataclass(frozen=True, eq=False)
class Flow:
    nodes: list[Node]  # operands first
    outputs: tuple[Node, ...]
    header: Mapping[str, str] = field(default_factory=dict)
    is_hlo: bool = False

    @cached_property
    def labels(self) -> Counter[Label]:
        return Counter([node.label for node in self.nodes])

    @cached_property
    def work(self) -> Counter[str]:
        """How often each computing opcode occurs."""
        return Counter([node.label.opcode for node in self.nodes if node.is_work])

    @cached_property
    def tensor_inputs(self) -> list[Node]:
        return [n for n in self.nodes if n.label.opcode == "parameter" and n.label.dimensions]

    @cached_property
    def user_lines(self) -> set[str]:
        return {node.line for node in self.nodes if node.line}

    @cached_property
    def _nearby_lines(self) -> dict[Node, str]:
        lines: dict[Node, str] = {}
        for node in reversed(self.nodes):
            if line := node.line or lines.get(node):
                lines.update(dict.fromkeys(node.operands, line))
        return lines

    def line_near(self, node: Node) -> str | None:
        """Its own user's line, or else that of the first code to use it."""
        return node.line or self._nearby_lines.get(node)
