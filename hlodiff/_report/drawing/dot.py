"""Kernels as DOT: a fusion is a cluster, and what happened to an instruction is its colour and last line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import graphviz

from hlodiff._compare.scenes import Half, Mark
from hlodiff._ir.kernels import Kernel, Program, is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.updates import destinations
from hlodiff._report.drawing.folding import Body, body_of, folded
from hlodiff._wording import clipped, counted, listed, one_line

FONT_SIZE = 11
_MOST_KERNELS = 8
_MOST_OPERANDS = 6
_LONG_EDGE = 6  # ranks; Graphviz slows down steeply with longer ones
# Fill and outline. The page's style sheet has the same classes, for the dark theme.
_COLOURS = {
    "same": ("#ffffff", "#8c959f"),
    "changed": ("#fff3c4", "#9a6700"),
    "moved": ("#ecdcff", "#7a35d6"),
    "added": ("#d9f7e1", "#1a7f37"),
    "removed": ("#ffe3e0", "#c4302b"),
    "duplicate": ("#ffffff", "#c4302b"),
    "outside": ("#ffffff", "#8c959f"),
}
_SAME = Mark()


def label(*lines: str) -> str:
    """Lines that Graphviz will show as they are: it gives meaning to backslashes, entities and `<...>`."""
    plain = (one_line(line).replace("\ufffe", "?").replace("\uffff", "?") for line in lines if line)
    text: str = graphviz.nohtml("\\n".join(p.replace("\\", "\\\\").replace("&", "&amp;") for p in plain))
    return text


def half_dot(half: Half, most: int) -> str:
    graph = _graph()
    _Painter(graph, half, "n").paint(most)
    return str(graph.source)


def pair_dot(before: Half, after: Half, most: int, title: str) -> str:
    graph = _graph()
    graph.attr(label=label(title), labelloc="t")
    for name, half in (("before", before), ("after", after)):
        with graph.subgraph(name=f"cluster_{name}") as side:
            side.attr(label=name, color="#8c959f")
            _Painter(side, half, name).paint(most)
    return str(graph.source)


def program_dot(program: Program) -> str:
    """One node for each kernel. A producer far upstream is repeated as a dashed stub."""
    graph, rank = _graph(), dict.fromkeys(program.kernels, 0)
    for kernel in program.kernels:
        rank[kernel] = max((rank[source] + 1 for source in _sources(kernel)), default=0)
    for kernel in reversed(program.kernels):
        if kernel.consumers and not _sources(kernel):
            rank[kernel] = min(rank[consumer] for consumer in kernel.consumers) - 1
    for kernel in program.kernels:
        name, instruction = f"k{kernel.index}", kernel.instruction
        what = f"{_kind(instruction)} {kernel.root.opcode}" if is_fusion(instruction) else ""
        inside = f"in {clipped(kernel.parent.name, 30)}" if kernel.parent else ""
        _node(
            graph,
            name,
            (_title(instruction), _shape(instruction), what or _detail(instruction), inside),
            "same",
        )
        far = [source for source in _sources(kernel) if rank[kernel] - rank[source] > _LONG_EDGE]
        for source in _sources(kernel):
            if rank[kernel] - rank[source] <= _LONG_EDGE:
                graph.edge(f"k{source.index}", name, style="solid" if kernel.producers else "dotted")
        if far:
            _node(graph, f"{name}far", (clipped(listed((k.name for k in far), 2), 60),), "outside")
            graph.edge(f"{name}far", name, style="dashed")
    return str(graph.source)


def _sources(kernel: Kernel) -> list[Kernel]:
    return kernel.producers or ([kernel.parent] if kernel.parent else [])


def _graph() -> graphviz.Digraph:
    font = {"fontname": "monospace", "fontsize": str(FONT_SIZE), "fontcolor": "#1c2128"}
    return graphviz.Digraph(
        graph_attr={**font, "nodesep": "0.18", "ranksep": "0.2", "bgcolor": "transparent", "nslimit": "20"},
        node_attr={**font, "shape": "box", "style": "filled", "margin": "0.08,0.05", "height": "0.25"},
        edge_attr={**font, "fontsize": "10", "color": "#6e7781", "arrowsize": "0.6"},
    )


def _node(graph: graphviz.Digraph, name: str, lines: Sequence[str], fate: str, *classes: str) -> None:
    fill, outline = _COLOURS[fate]
    # The viewer's monospace font may be wider than the one that Graphviz measured.
    width = (max(len(one_line(line)) for line in lines) * 0.61 * FONT_SIZE + 14) / 72
    looks = {
        "class": " ".join((fate, *classes)),
        "width": f"{width:.2f}",
        "fillcolor": fill,
        "color": outline,
    }
    if "travelled" in classes:
        looks["penwidth"] = "3"
    if "root" in classes:
        looks["peripheries"] = "2"
    if fate == "outside" or "folded" in classes:
        looks["style"] = "filled,dashed"
    graph.node(name, label(*lines), **looks)


def _title(instruction: Instruction) -> str:
    name, opcode = instruction.name, instruction.opcode
    if opcode == "parameter":
        opcode = f"parameter({instruction.form.argument})"
    return clipped(name, 36) if name.startswith(opcode) else f"{clipped(name, 28)} {clipped(opcode, 24)}"


def _shape(instruction: Instruction) -> str:
    shape = instruction.shape
    return clipped(shape.text if len(shape.text) <= 44 else shape.logical, 44)


def _kind(fusion: Instruction) -> str:
    return clipped(fusion.form.meaning.get("kind", ""), 16)


def _detail(instruction: Instruction) -> str:
    form = instruction.form
    return clipped(
        f"= {form.argument}" if form.opcode == "constant" else form.string("custom_call_target"), 30
    )


@dataclass
class _Painter:
    graph: graphviz.Digraph
    half: Half
    prefix: str
    _count: int = 0
    _outputs: dict[Instruction, str] = field(default_factory=dict)  # the node that yields each outer value
    _edges: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def paint(self, most: int) -> None:
        working = [kernel for kernel in self.half.kernels if kernel.role != "wrapper"] or self.half.kernels
        if not most:
            working = [kernel for kernel in working if self._takes_part(kernel)] or working
        largest = sorted(working, key=lambda kernel: -kernel.instruction.shape.bytes)[:_MOST_KERNELS]
        for kernel in sorted(largest, key=lambda kernel: kernel.index):
            if is_fusion(kernel.instruction):
                self._fusion(kernel, _share(most, len(largest)))
            else:
                self._lone(kernel, largest)
        if len(working) > len(largest):
            self._add(
                self.graph, (f"and {counted(len(working) - len(largest), 'smaller kernel')}",), "outside"
            )
        if not working:
            self._add(self.graph, ("no kernel",), "outside")
        self._elsewhere()
        for (tail, head), texts in self._edges.items():
            numbers = list(dict.fromkeys(filter(None, texts)))
            text = ",".join(numbers) if len(numbers) < 4 else f"{numbers[0]},..,{numbers[-1]}"
            looks = {"penwidth": "2.5", "class": "destination"} if "dest" in text else {}
            self.graph.edge(tail, head, label(f" {text}") if text else None, **looks)

    def _elsewhere(self) -> None:
        """So that a crossing shows on both sides, even when its other end lies in another group."""
        strays = [stray for stray in self.half.elsewhere if stray not in self._outputs]
        strays.sort(key=lambda stray: -stray.shape.count)
        above = next(reversed(self._outputs.values()), None)
        boxes: list[tuple[Sequence[str], str]] = [
            ((_title(stray), _shape(stray), self.half.elsewhere[stray]), f"pair{self.half.marks[stray].link}")
            for stray in strays[:2]
        ]
        if len(strays) > 2:
            boxes.append(((f"{len(strays) - 2} more in other kernels",), "more"))
        for lines, link in boxes:
            node = self._add(self.graph, lines, "moved", "folded", link)
            if above:  # keeps the drawing narrow
                self.graph.edge(above, node, style="invis")
            above = node

    def _takes_part(self, kernel: Kernel) -> bool:
        """In the barest drawing, a kernel matters if it ends a group, is downstream or saw travel."""
        fed = any(producer in self.half.kernels for producer in kernel.producers)
        travel = any(self.half.marks[member].travelled for member in kernel.members())
        return kernel in self.half.finals or fed or travel

    def _add(self, graph: graphviz.Digraph, lines: Sequence[str], fate: str, *classes: str) -> str:
        self._count += 1
        _node(graph, name := f"{self.prefix}{self._count}", lines, fate, *classes)
        return name

    def _single(self, graph: graphviz.Digraph, instruction: Instruction, is_root: bool, *details: str) -> str:
        mark = self.half.marks.get(instruction, _SAME)
        if instruction.opcode == "parameter" and mark.fate == "duplicate":
            mark = _SAME  # two kernels that read one value have become one
        shape, detail = _shape(instruction), _detail(instruction)
        if instruction.opcode == "constant":
            shape, detail = f"{shape} {detail}", ""
        title = f"ROOT {_title(instruction)}" if is_root else _title(instruction)
        lines = (title, shape, detail, *details, mark.note)
        flags = {"root": is_root, "travelled": mark.travelled, f"pair{mark.link}": mark.link is not None}
        classes = [name for name, applies in flags.items() if applies]
        return self._add(graph, lines, mark.fate, *classes)

    def _fusion(self, kernel: Kernel, most: int) -> None:
        fusion, body = kernel.instruction, body_of(kernel)
        arguments = dict(zip(fusion.callees[0].parameters, fusion.operands))
        sources = {parameter: self._source(operand) for parameter, operand in arguments.items()}
        nodes: dict[Instruction, str] = {}
        boxes = folded(body, self.half.marks, most)
        with self.graph.subgraph(name=f"cluster_{self.prefix}_{kernel.index}") as cluster:
            own = self.half.marks.get(fusion, _SAME)
            note = own.note if own.fate == "changed" and most else ""
            title = label(f"{clipped(kernel.name, 48)} {_kind(fusion)}", note)
            cluster.attr(
                label=title, labeljust="l", style="filled,rounded", fillcolor="#f3f5f8", color="#aeb7c1"
            )
            for box in boxes:
                member = box[0]
                outer = arguments.get(member) if not sources.get(member) else None
                details = [f"from {clipped(outer.name, 28)}"] if outer else []
                if member in body.destinations:
                    details.append(f"destination of {clipped(body.destinations[member].name, 24)}")
                if len(box) == 1:
                    nodes[member] = self._single(cluster, member, member is body.root, *details)
                else:
                    nodes.update(dict.fromkeys(box, self._many(cluster, box)))
        self._wire(body, nodes, {box[0] for box in boxes if len(box) == 1})
        for parameter, source in sources.items():
            if source:
                self._edges.setdefault((source, nodes[parameter]), [])
        self._outputs[fusion] = nodes[kernel.root]

    def _wire(self, body: Body, nodes: Mapping[Instruction, str], single: set[Instruction]) -> None:
        for member, inputs in body.inputs.items():
            for number, source in enumerate(inputs):
                if nodes[source] != nodes[member]:
                    text = _operand_label(member, number) if member in single and len(inputs) > 1 else ""
                    self._edges.setdefault((nodes[source], nodes[member]), []).append(text)

    def _many(self, graph: graphviz.Digraph, box: Sequence[Instruction]) -> str:
        fates = Counter(self.half.marks.get(member, _SAME).fate for member in box)
        words = {"same": "unchanged", "added": "new", "removed": "gone"}
        tally = [f"{count} {words.get(fate, fate)}" for fate, count in fates.most_common()]
        opcodes = [opcode for opcode, _ in Counter(member.opcode for member in box).most_common()]
        opcodes.sort(key=lambda opcode: opcode in ("parameter", "constant", "broadcast", "bitcast"))
        what = clipped(", ".join(opcodes[:2]) + (", ..." if len(opcodes) > 2 else ""), 32)
        if len(fates) == 1 and self.half.marks:
            return self._add(graph, (tally[0], what), next(iter(fates)), "folded")
        tallies = [", ".join(tally[n : n + 2]) for n in range(0, len(tally), 2)] if self.half.marks else []
        return self._add(graph, (f"{len(box)} instructions", what, *tallies), "same", "folded")

    def _lone(self, kernel: Kernel, drawn: Sequence[Kernel]) -> None:
        instruction = kernel.instruction
        node = self._outputs[instruction] = self._single(self.graph, instruction, False)
        operands = instruction.operands
        for number, operand in enumerate(operands[:_MOST_OPERANDS]):
            source = self._source(operand) or self._add(
                self.graph, (_title(operand), _shape(operand)), "outside"
            )
            self._outputs.setdefault(operand, source)
            text = _operand_label(instruction, number) if len(operands) > 1 else ""
            self._edges.setdefault((source, node), []).append(text)
        if len(operands) > _MOST_OPERANDS:
            more = counted(len(operands) - _MOST_OPERANDS, "more operand")
            self._edges[self._add(self.graph, (more,), "outside"), node] = []
        if later := [consumer.name for consumer in kernel.consumers if consumer not in drawn]:
            self._edges[node, self._add(self.graph, (clipped(f"to {listed(later, 2)}", 56),), "outside")] = []

    def _source(self, value: Instruction) -> str | None:
        """The node that yields this value, if its producer is drawn. Bitcasts on the way are drawn too."""
        path = []
        while value not in self._outputs:
            if value.opcode == "call" and value.callees:
                value = value.callees[0].root
            elif value.opcode in ("bitcast", "get-tuple-element") and value.operands:
                if value.opcode == "bitcast":
                    path.append(value)
                value = value.operands[0]
            else:
                return None
        node = self._outputs[value]
        for bitcast in reversed(path[:3]):
            self._outputs[bitcast] = self._single(self.graph, bitcast, False)
            self._edges[node, self._outputs[bitcast]] = []
            node = self._outputs[bitcast]
        return node


def _share(most: int, kernels: int) -> int:
    """The more kernels a drawing has, the fewer boxes each gets."""
    if kernels < 3:
        return most
    return min(most, 6 if kernels < 5 else 3)


def _operand_label(instruction: Instruction, number: int) -> str:
    return f"{number} dest" if number < len(destinations(instruction)) else str(number)
