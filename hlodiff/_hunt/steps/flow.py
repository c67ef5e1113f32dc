"""A graph reduced to what explains a recompile, from HLO, lazy IR or StableHLO alike."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from hlodiff._inputs.torch_dump import Record
from hlodiff._ir.form import ELIDED, Form
from hlodiff._ir.model import Instruction, Module
from hlodiff._ir.opcodes import MOVEMENT

_LEAVES = ("parameter", "argument", "constant")
_PLACE = re.compile(r"(?:source_file|stack_frame_id)=.*")
_LAZY_NODE = re.compile(r"^ +(%\d+) = \(?(\w+)\[([^\]]*)\].*? (\w+::\w+)\(([^)]*)\)(.*)", re.M)
_LAZY_NOISE = re.compile(r", (?:location|scope|ROOT)=[^,]*|, xla_shape=(?:\(.*\)|\S*[^\s,])")
_MLIR_NODE = re.compile(r'^ +(%\w+)(?::\d+)? = "?\w+\.(\w+)(.*?) : (.*)', re.M)
_MLIR_TYPE = r"tensor<((?:[\d?]+x)*)(\w+)"
_VALUE = re.compile(r"%\w+")
_HLO_NAMES = {
    "xla::device_data": "parameter",
    "prim::Constant": "constant",
    "aten::expand": "broadcast",
    "aten::view": "reshape",
    "aten::permute": "transpose",
    "xla::cast": "convert",
    "xla::generic_slice": "slice",
    "xla::select": "slice",
    "broadcast_in_dim": "broadcast",
}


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
    def _user_lines(self) -> dict[Node, str]:
        lines: dict[Node, str] = {}
        for node in reversed(self.nodes):
            if line := node.line or lines.get(node):
                lines.update(dict.fromkeys(node.operands, line))
        return lines

    def line_near(self, node: Node) -> str | None:
        """Its own user's line, or else that of the first code to use it."""
        return node.line or self._user_lines.get(node)


def flow_of_record(record: Record) -> Flow:
    body = record.body
    assert body is not None
    if body.format == "StableHLO":
        return _mlir_flow(body.text)
    if body.format == "lazy IR":
        return _lazy_flow(body.text, {f.file.rpartition("/")[2]: f.file for f in record.user_stack})
    return flow_of_module(body.module())


def flow_of_module(module: Module) -> Flow:
    nodes: dict[Instruction, Node] = {}
    places: dict[str, tuple[str, str | None]] = {"": ("", None)}
    inner: dict[Form, Label] = {}
    for computation in module.computations.values():
        is_entry = computation is module.entry
        labels = {} if is_entry else inner
        for i in computation.instructions:
            label = labels.get(i.form) or labels.setdefault(i.form, _label(i.form, is_entry))
            place = found[0] if (found := _PLACE.search(i.metadata)) else ""
            if place not in places:
                places[place] = place, module.sources.user_line(i.metadata)
            used = (*i.operands, *[callee.root for callee in i.callees]) if i.callees else i.operands
            nodes[i] = Node(label, tuple([nodes[o] for o in used if o in nodes]), *places[place])
    root = nodes[module.entry.root]
    outputs = root.operands if root.label.opcode == "tuple" else (root,)
    kept = [node for node in nodes.values() if node is not root or node in outputs]
    return Flow(kept, outputs, module.meaning, is_hlo=True)


def _label(form: Form, in_entry: bool) -> Label:
    shape = form.shape.first
    attributes = {key: value for key, value in form.meaning.items() if key not in form.callee_keys}
    sharding = attributes.pop("sharding", "")
    opcode = "argument" if form.opcode == "parameter" and not in_entry else form.opcode
    detail = (
        form.literal if opcode == "constant" else ", ".join(f"{k}={v}" for k, v in sorted(attributes.items()))
    )
    dimensions = shape.logical.partition("[")[2].rstrip("]")
    return Label(opcode, shape.element_type, dimensions, detail, sharding, shape.text[len(shape.logical) :])


def _lazy_flow(text: str, user_files: Mapping[str, str]) -> Flow:
    """Lazy IR prints only a file's base name, so a line is the user's if that file is on the stack."""
    nodes: dict[str, Node] = {}
    outputs = {}
    for name, element, dimensions, operation, operands, rest in _LAZY_NODE.findall(text):
        opcode = _HLO_NAMES.get(operation, operation)
        detail = _LAZY_NOISE.sub("", rest).strip(", ") or (ELIDED if opcode == "constant" else "")
        place = found[1] if (found := re.search(r"location=[^@,]*@([^,]*)", rest)) else ""
        used = tuple(nodes[o] for o in _VALUE.findall(operands) if o in nodes)
        file, _, number = place.rpartition(":")
        line = f"{user_files[file]}:{number}" if file in user_files else None
        nodes[name] = Node(Label(opcode, element, dimensions, detail), used, place, line)
        if root := re.search(r"ROOT=(\d{1,9})", rest):
            outputs[int(root[1])] = nodes[name]
    return Flow(list(nodes.values()), tuple(node for _, node in sorted(outputs.items())))


def _mlir_flow(text: str) -> Flow:
    def label(opcode: str, dimensions: str, element: str, detail: str = "") -> Label:
        return Label(opcode, element, dimensions.rstrip("x").replace("x", ","), detail)

    main = text.partition("@main(")[2].partition("func.func")[0]
    inputs = re.findall(rf"(%\w+): {_MLIR_TYPE}", main.partition("\n")[0])
    nodes = {name: Node(label("parameter", dimensions, element)) for name, dimensions, element in inputs}
    for name, operation, middle, types in _MLIR_NODE.findall(main):
        dimensions, element = (re.findall(_MLIR_TYPE, types) or [("", "")])[-1]
        used = tuple(nodes[o] for o in _VALUE.findall(middle) if o in nodes)
        detail = re.sub(r"dense<(.*)>", r"\1", _VALUE.sub("", middle)).strip(" ,")
        nodes[name] = Node(label(_HLO_NAMES.get(operation, operation), dimensions, element, detail), used)
    returned = _VALUE.findall(main.rpartition(" return ")[2].partition("\n")[0])
    return Flow(list(nodes.values()), tuple(nodes[name] for name in returned if name in nodes))
