"""Reads the graph in a record of a PyTorch/XLA dump: HLO, lazy IR or StableHLO."""

from __future__ import annotations

import re
from collections.abc import Mapping

from hlodiff._explain.compiles.retraces.graph import OpLabel, TracedGraph, TracedOp, graph_of_module
from hlodiff._inputs.torch_record import Record
from hlodiff._ir.form import ELIDED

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


def graph_of_record(record: Record) -> TracedGraph:
    body = record.body
    assert body is not None
    if body.format == "StableHLO":
        return _mlir_graph(body.text)
    if body.format == "lazy IR":
        return _lazy_graph(body.text, {f.file.rpartition("/")[2]: f.file for f in record.user_stack})
    return graph_of_module(body.module())


def _lazy_graph(text: str, user_files: Mapping[str, str]) -> TracedGraph:
    """Lazy IR prints only a file's base name, so a line is the user's if that file is on the stack."""
    nodes: dict[str, TracedOp] = {}
    outputs = {}
    for name, element, dimensions, operation, operands, rest in _LAZY_NODE.findall(text):
        opcode = _HLO_NAMES.get(operation, operation)
        detail = _LAZY_NOISE.sub("", rest).strip(", ") or (ELIDED if opcode == "constant" else "")
        place = found[1] if (found := re.search(r"location=[^@,]*@([^,]*)", rest)) else ""
        used = tuple(nodes[o] for o in _VALUE.findall(operands) if o in nodes)
        file, _, number = place.rpartition(":")
        line = f"{user_files[file]}:{number}" if file in user_files else None
        nodes[name] = TracedOp(OpLabel(opcode, element, dimensions, detail), used, place, line)
        if root := re.search(r"ROOT=(\d{1,9})", rest):
            outputs[int(root[1])] = nodes[name]
    return TracedGraph(list(nodes.values()), tuple(node for _, node in sorted(outputs.items())))


def _mlir_graph(text: str) -> TracedGraph:
    def label(opcode: str, dimensions: str, element: str, detail: str = "") -> OpLabel:
        return OpLabel(opcode, element, dimensions.rstrip("x").replace("x", ","), detail)

    main = text.partition("@main(")[2].partition("func.func")[0]
    inputs = re.findall(rf"(%\w+): {_MLIR_TYPE}", main.partition("\n")[0])
    nodes = {name: TracedOp(label("parameter", dimensions, element)) for name, dimensions, element in inputs}
    for name, operation, middle, types in _MLIR_NODE.findall(main):
        dimensions, element = (re.findall(_MLIR_TYPE, types) or [("", "")])[-1]
        used = tuple(nodes[o] for o in _VALUE.findall(middle) if o in nodes)
        detail = re.sub(r"dense<(.*)>", r"\1", _VALUE.sub("", middle)).strip(" ,")
        nodes[name] = TracedOp(label(_HLO_NAMES.get(operation, operation), dimensions, element, detail), used)
    returned = _VALUE.findall(main.rpartition(" return ")[2].partition("\n")[0])
    return TracedGraph(list(nodes.values()), tuple(nodes[name] for name in returned if name in nodes))
