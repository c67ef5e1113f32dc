"""A graph reduced to what explains a recompile."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from hlodiff._ir.form import Form
from hlodiff._ir.model import Instruction, Module
from hlodiff._ir.opcodes import MOVEMENT

_PLACE = re.compile(r"(?:source_file|stack_frame_id)=.*")
_LEAVES = ("parameter", "argument", "constant")


class OpLabel(NamedTuple):
    opcode: str  # `parameter` only for the graph's own inputs; those of a callee are `argument`
    type: str
    dimensions: str
    detail: str = ""  # a constant's literal, or the attributes
    sharding: str = ""
    numbering: str = ""

    @property
    def shape(self) -> str:
        return f"{self.type}[{self.dimensions}]"


@dataclass(slots=True, eq=False)
class TracedOp:
    label: OpLabel
    operands: tuple[TracedOp, ...] = ()  # and then the roots of its callees
    place: str = ""  # where it was traced, even if inside a library
    line: str | None = None  # the user's line
    # The value that it only moves, converts or broadcasts; or else itself.
    origin: TracedOp = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.origin = self.operands[0].origin if self.operands and self.label.opcode in MOVEMENT else self

    @property
    def is_leaf(self) -> bool:
        return self.label.opcode in _LEAVES

    @property
    def is_work(self) -> bool:
        return self.origin is self and not self.is_leaf


@dataclass(frozen=True, eq=False)
class TracedGraph:
    nodes: list[TracedOp]  # operands first
    outputs: tuple[TracedOp, ...]
    header: Mapping[str, str] = field(default_factory=dict)
    is_hlo: bool = False  # lazy IR and StableHLO records leave out some attributes

    @cached_property
    def labels(self) -> Counter[OpLabel]:
        return Counter([node.label for node in self.nodes])

    @cached_property
    def work(self) -> Counter[str]:
        """How often each computing opcode occurs."""
        return Counter([node.label.opcode for node in self.nodes if node.is_work])

    @cached_property
    def tensor_inputs(self) -> list[TracedOp]:
        return [n for n in self.nodes if n.label.opcode == "parameter" and n.label.dimensions]

    @cached_property
    def user_lines(self) -> set[str]:
        return {node.line for node in self.nodes if node.line}

    @cached_property
    def _nearby_lines(self) -> dict[TracedOp, str]:
        lines: dict[TracedOp, str] = {}
        for node in reversed(self.nodes):
            if line := node.line or lines.get(node):
                lines.update(dict.fromkeys(node.operands, line))
        return lines

    def line_near(self, node: TracedOp) -> str | None:
        """Its own user's line, or else that of the first code to use it."""
        return node.line or self._nearby_lines.get(node)


def graph_of_module(module: Module) -> TracedGraph:
    nodes: dict[Instruction, TracedOp] = {}
    # The values hold the key again, so that all the nodes of one place share its string.
    places: dict[str, tuple[str, str | None]] = {"": ("", None)}
    callee_labels: dict[Form, OpLabel] = {}
    for computation in module.computations.values():
        is_entry = computation is module.entry
        labels = {} if is_entry else callee_labels
        for i in computation.instructions:
            label = labels.get(i.form) or labels.setdefault(i.form, _label(i.form, is_entry))
            place = found[0] if (found := _PLACE.search(i.metadata)) else ""
            if place not in places:
                places[place] = place, module.sources.user_line(i.metadata)
            used = (*i.operands, *[callee.root for callee in i.callees]) if i.callees else i.operands
            nodes[i] = TracedOp(label, tuple([nodes[o] for o in used if o in nodes]), *places[place])
    root = nodes[module.entry.root]
    outputs = root.operands if root.label.opcode == "tuple" else (root,)
    kept = [node for node in nodes.values() if node is not root or node in outputs]
    return TracedGraph(kept, outputs, module.normalized, is_hlo=True)


def _label(form: Form, in_entry: bool) -> OpLabel:
    shape = form.shape.first
    attributes = {key: value for key, value in form.normalized.items() if key not in form.callee_keys}
    sharding = attributes.pop("sharding", "")
    opcode = "argument" if form.opcode == "parameter" and not in_entry else form.opcode
    detail = form.literal
    if opcode != "constant":
        detail = ", ".join(f"{key}={value}" for key, value in sorted(attributes.items()))
    dimensions = shape.logical.partition("[")[2].rstrip("]")
    numbering = shape.text[len(shape.logical) :]
    return OpLabel(opcode, shape.element_type, dimensions, detail, sharding, numbering)
