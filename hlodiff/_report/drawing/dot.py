"""Kernels as DOT: a fusion is a cluster, and what happened to an instruction is its colour and last line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import graphviz

from hlodiff._compare.excerpts import ExcerptSide, InstructionMark
from hlodiff._ir.kernels import Kernel, Program, is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.updates import destinations
from hlodiff._report.drawing.folding import FusionGraph, folded, fusion_graph
from hlodiff._wording import clipped, counted, listed, one_line

FONT_SIZE = 11  # points
_LONG_EDGE = 6  # ranks; Graphviz slows down steeply with longer ones
# The viewer's monospace font may be wider than the one that Graphviz measures, so boxes get their own width.
_CHARACTER_WIDTH, _BOX_PADDING, _POINTS_PER_INCH = 0.61, 14, 72  # of the font size; in points
# Counts that keep one side legible at half the width of a page.
_MOST_KERNELS = 8
_MOST_OPERANDS = 6
_MOST_BITCASTS = 3  # between two kernels
_MOST_ELSEWHERE = 2  # instructions that moved to or from a kernel outside the drawing
_MOST_EDGE_NUMBERS = 3
_NAMES_ON_A_LINE = 2
_BOXES_BY_KERNELS = ((5, 3), (3, 6))  # from so many kernels on, each gets at most so many boxes
# Characters. Its longest line sets a box's width, so a name is cut shorter where it shares the line.
_NAME, _NAME_IN_PHRASE, _DESTINATION_NAME, _CLUSTER_NAME = 36, 28, 24, 48
_OPCODE, _FUSION_KIND, _SHAPE, _DETAIL = 24, 16, 44, 30
_PRODUCER_LIST, _USER_LIST, _OPCODE_LIST = 60, 56, 32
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
_SAME = InstructionMark()


def _label(*lines: str) -> str:
    """Lines that Graphviz will show as they are: it gives meaning to backslashes, entities and `<...>`."""
    plain = (one_line(line).replace("\ufffe", "?").replace("\uffff", "?") for line in lines if line)
    text: str = graphviz.nohtml("\\n".join(p.replace("\\", "\\\\").replace("&", "&amp;") for p in plain))
    return text


def side_dot(side: ExcerptSide, most: int) -> str:
    graph = _graph()
    _GraphBuilder(graph, side, "n").build(most)
    return str(graph.source)


def pair_dot(before: ExcerptSide, after: ExcerptSide, most: int, title: str) -> str:
    graph = _graph()
    graph.attr(label=_label(title), labelloc="t")
    for name, side in (("before", before), ("after", after)):
        with graph.subgraph(name=f"cluster_{name}") as side_graph:
            side_graph.attr(label=name, color="#8c959f")
            _GraphBuilder(side_graph, side, name).build(most)
    return str(graph.source)


def program_dot(program: Program) -> str:
    """One node for each kernel. A producer far upstream is repeated as a dashed stub."""
    graph, rank = _graph(), dict.fromkeys(program.kernels, 0)
    for kernel in program.kernels:
        rank[kernel] = max((rank[source] + 1 for source in _upstream(kernel)), default=0)
    for kernel in reversed(program.kernels):
        if kernel.consumers and not _upstream(kernel):  # it stands right above its first user
            rank[kernel] = min(rank[consumer] for consumer in kernel.consumers) - 1
    for kernel in program.kernels:
        name, instruction = f"k{kernel.index}", kernel.instruction
        what = f"{_kind(instruction)} {kernel.root.opcode}" if is_fusion(instruction) else ""
        inside = f"in {clipped(kernel.parent.name, _DETAIL)}" if kernel.parent else ""
        _node(
            graph,
            name,
            (_title(instruction), _shape(instruction), what or _detail(instruction), inside),
            "same",
        )
        far = [source for source in _upstream(kernel) if rank[kernel] - rank[source] > _LONG_EDGE]
        for source in _upstream(kernel):
            if rank[kernel] - rank[source] <= _LONG_EDGE:
                graph.edge(f"k{source.index}", name, style="solid" if kernel.producers else "dotted")
        if far:
            _node(
                graph,
                f"{name}far",
                (clipped(listed((k.name for k in far), _NAMES_ON_A_LINE), _PRODUCER_LIST),),
                "outside",
            )
            graph.edge(f"{name}far", name, style="dashed")
    return str(graph.source)


def _upstream(kernel: Kernel) -> list[Kernel]:
    return kernel.producers or ([kernel.parent] if kernel.parent else [])


def _graph() -> graphviz.Digraph:
    font = {"fontname": "monospace", "fontsize": str(FONT_SIZE), "fontcolor": "#1c2128"}
    return graphviz.Digraph(
        graph_attr={**font, "nodesep": "0.18", "ranksep": "0.2", "bgcolor": "transparent", "nslimit": "20"},
        node_attr={**font, "shape": "box", "style": "filled", "margin": "0.08,0.05", "height": "0.25"},
        edge_attr={**font, "fontsize": "10", "color": "#6e7781", "arrowsize": "0.6"},
    )


def _node(graph: graphviz.Digraph, name: str, lines: Sequence[str], status: str, *classes: str) -> None:
    fill, outline = _COLOURS[status]
    characters = max(len(one_line(line)) for line in lines)
    width = (characters * _CHARACTER_WIDTH * FONT_SIZE + _BOX_PADDING) / _POINTS_PER_INCH
    looks = {
        "class": " ".join((status, *classes)),
        "width": f"{width:.2f}",
        "fillcolor": fill,
        "color": outline,
    }
    if "travelled" in classes:
        looks["penwidth"] = "3"
    if "root" in classes:
        looks["peripheries"] = "2"
    if status == "outside" or "folded" in classes:
        looks["style"] = "filled,dashed"
    graph.node(name, _label(*lines), **looks)


def _title(instruction: Instruction) -> str:
    name, opcode = instruction.name, instruction.opcode
    if opcode == "parameter":
        opcode = f"parameter({instruction.form.argument})"
    if name.startswith(opcode):
        return clipped(name, _NAME)
    return f"{clipped(name, _NAME_IN_PHRASE)} {clipped(opcode, _OPCODE)}"


def _shape(instruction: Instruction) -> str:
    shape = instruction.shape
    return clipped(shape.text if len(shape.text) <= _SHAPE else shape.logical, _SHAPE)


def _kind(fusion: Instruction) -> str:
    return clipped(fusion.form.normalized.get("kind", ""), _FUSION_KIND)


def _detail(instruction: Instruction) -> str:
    form = instruction.form
    detail = f"= {form.argument}" if form.opcode == "constant" else form.string("custom_call_target")
    return clipped(detail, _DETAIL)


@dataclass
class _GraphBuilder:
    """Adds one side's kernels to a graph. `prefix` keeps its node names apart from the other side's."""

    graph: graphviz.Digraph
    side: ExcerptSide
    prefix: str
    _count: int = 0
    _outputs: dict[Instruction, str] = field(default_factory=dict)  # the node that yields each outer value
    _edges: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # with their operand numbers

    def build(self, most: int) -> None:
        """`most` instructions of each fusion get a box of their own."""
        working = [kernel for kernel in self.side.kernels if kernel.role != "wrapper"] or self.side.kernels
        if not most:
            working = [kernel for kernel in working if self._is_in_outline(kernel)] or working
        largest = sorted(working, key=lambda kernel: -kernel.instruction.shape.bytes)[:_MOST_KERNELS]
        for kernel in sorted(largest, key=lambda kernel: kernel.index):
            if is_fusion(kernel.instruction):
                self._add_fusion(kernel, _boxes_for_each(most, len(largest)))
            else:
                self._add_unfused(kernel, largest)
        if len(working) > len(largest):
            self._add_node(
                self.graph, (f"and {counted(len(working) - len(largest), 'smaller kernel')}",), "outside"
            )
        if not working:
            self._add_node(self.graph, ("no kernel",), "outside")
        self._add_moved_elsewhere()
        self._add_edges()

    def _add_edges(self) -> None:
        for (tail, head), texts in self._edges.items():
            numbers = list(dict.fromkeys(filter(None, texts)))
            text = (
                ",".join(numbers) if len(numbers) <= _MOST_EDGE_NUMBERS else f"{numbers[0]},..,{numbers[-1]}"
            )
            looks = {"penwidth": "2.5", "class": "destination"} if "dest" in text else {}
            self.graph.edge(tail, head, _label(f" {text}") if text else None, **looks)

    def _add_moved_elsewhere(self) -> None:
        """So that a moved instruction shows on both sides, even where its kernel is in another group."""
        absent = [moved for moved in self.side.elsewhere if moved not in self._outputs]
        absent.sort(key=lambda moved: -moved.shape.count)
        above = next(reversed(self._outputs.values()), None)
        boxes: list[tuple[Sequence[str], str]] = [
            ((_title(moved), _shape(moved), self.side.elsewhere[moved]), f"pair{self.side.marks[moved].link}")
            for moved in absent[:_MOST_ELSEWHERE]
        ]
        if len(absent) > _MOST_ELSEWHERE:
            boxes.append(((f"{len(absent) - _MOST_ELSEWHERE} more in other kernels",), "more"))
        for lines, link in boxes:
            node = self._add_node(self.graph, lines, "moved", "folded", link)
            if above:  # keeps the drawing narrow
                self.graph.edge(above, node, style="invis")
            above = node

    def _is_in_outline(self, kernel: Kernel) -> bool:
        """Whether it ends a group, reads another kernel of the drawing, or gained or lost an instruction."""
        fed = any(producer in self.side.kernels for producer in kernel.producers)
        has_moved = any(self.side.marks[member].between_groups for member in kernel.members())
        return kernel in self.side.last_kernels or fed or has_moved

    def _add_node(self, graph: graphviz.Digraph, lines: Sequence[str], status: str, *classes: str) -> str:
        self._count += 1
        _node(graph, name := f"{self.prefix}{self._count}", lines, status, *classes)
        return name

    def _add_instruction(
        self, graph: graphviz.Digraph, instruction: Instruction, is_root: bool, *details: str
    ) -> str:
        mark = self.side.marks.get(instruction, _SAME)
        if instruction.opcode == "parameter" and mark.status == "duplicate":
            mark = _SAME  # two kernels that read one value have become one
        shape, detail = _shape(instruction), _detail(instruction)
        if instruction.opcode == "constant":
            shape, detail = f"{shape} {detail}", ""
        title = f"ROOT {_title(instruction)}" if is_root else _title(instruction)
        lines = (title, shape, detail, *details, mark.note)
        flags = {"root": is_root, "travelled": mark.between_groups, f"pair{mark.link}": mark.link is not None}
        classes = [name for name, applies in flags.items() if applies]
        return self._add_node(graph, lines, mark.status, *classes)

    def _add_fusion(self, kernel: Kernel, most: int) -> None:
        fusion, body = kernel.instruction, fusion_graph(kernel)
        arguments = dict(zip(fusion.callees[0].parameters, fusion.operands))
        sources = {parameter: self._node_of(operand) for parameter, operand in arguments.items()}
        nodes: dict[Instruction, str] = {}
        boxes = folded(body, self.side.marks, most)
        with self.graph.subgraph(name=f"cluster_{self.prefix}_{kernel.index}") as cluster:
            own = self.side.marks.get(fusion, _SAME)
            note = own.note if own.status == "changed" and most else ""
            title = _label(f"{clipped(kernel.name, _CLUSTER_NAME)} {_kind(fusion)}", note)
            cluster.attr(
                label=title, labeljust="l", style="filled,rounded", fillcolor="#f3f5f8", color="#aeb7c1"
            )
            for box in boxes:
                member = box[0]
                outer = arguments.get(member) if not sources.get(member) else None
                details = [f"from {clipped(outer.name, _NAME_IN_PHRASE)}"] if outer else []
                if member in body.destinations:
                    details.append(
                        f"destination of {clipped(body.destinations[member].name, _DESTINATION_NAME)}"
                    )
                if len(box) == 1:
                    nodes[member] = self._add_instruction(cluster, member, member is body.root, *details)
                else:
                    nodes.update(dict.fromkeys(box, self._add_folded(cluster, box)))
        self._connect(body, nodes, {box[0] for box in boxes if len(box) == 1})
        for parameter, source in sources.items():
            if source:
                self._edges.setdefault((source, nodes[parameter]), [])
        self._outputs[fusion] = nodes[kernel.root]

    def _connect(self, body: FusionGraph, nodes: Mapping[Instruction, str], single: set[Instruction]) -> None:
        for member, inputs in body.inputs.items():
            for number, source in enumerate(inputs):
                if nodes[source] != nodes[member]:
                    text = _operand_label(member, number) if member in single and len(inputs) > 1 else ""
                    self._edges.setdefault((nodes[source], nodes[member]), []).append(text)

    def _add_folded(self, graph: graphviz.Digraph, box: Sequence[Instruction]) -> str:
        statuses = Counter(self.side.marks.get(member, _SAME).status for member in box)
        words = {"same": "unchanged", "added": "new", "removed": "gone"}
        tally = [f"{count} {words.get(status, status)}" for status, count in statuses.most_common()]
        opcodes = [opcode for opcode, _ in Counter(member.opcode for member in box).most_common()]
        opcodes.sort(key=lambda opcode: opcode in ("parameter", "constant", "broadcast", "bitcast"))
        more = ", ..." if len(opcodes) > _NAMES_ON_A_LINE else ""
        what = clipped(", ".join(opcodes[:_NAMES_ON_A_LINE]) + more, _OPCODE_LIST)
        if len(statuses) == 1 and self.side.marks:
            return self._add_node(graph, (tally[0], what), next(iter(statuses)), "folded")
        starts = range(0, len(tally), _NAMES_ON_A_LINE) if self.side.marks else ()
        tallies = [", ".join(tally[n : n + _NAMES_ON_A_LINE]) for n in starts]
        return self._add_node(graph, (f"{len(box)} instructions", what, *tallies), "same", "folded")

    def _add_unfused(self, kernel: Kernel, drawn: Sequence[Kernel]) -> None:
        instruction = kernel.instruction
        node = self._outputs[instruction] = self._add_instruction(self.graph, instruction, False)
        operands = instruction.operands
        for number, operand in enumerate(operands[:_MOST_OPERANDS]):
            source = self._node_of(operand) or self._add_node(
                self.graph, (_title(operand), _shape(operand)), "outside"
            )
            self._outputs.setdefault(operand, source)
            text = _operand_label(instruction, number) if len(operands) > 1 else ""
            self._edges.setdefault((source, node), []).append(text)
        if len(operands) > _MOST_OPERANDS:
            more = counted(len(operands) - _MOST_OPERANDS, "more operand")
            self._edges[self._add_node(self.graph, (more,), "outside"), node] = []
        if users := [consumer.name for consumer in kernel.consumers if consumer not in drawn]:
            text = clipped(f"to {listed(users, _NAMES_ON_A_LINE)}", _USER_LIST)
            self._edges[node, self._add_node(self.graph, (text,), "outside")] = []

    def _node_of(self, value: Instruction) -> str | None:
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
        for bitcast in reversed(path[:_MOST_BITCASTS]):
            self._outputs[bitcast] = self._add_instruction(self.graph, bitcast, False)
            self._edges[node, self._outputs[bitcast]] = []
            node = self._outputs[bitcast]
        return node


def _boxes_for_each(most: int, kernels: int) -> int:
    """The more kernels a drawing has, the fewer boxes each gets."""
    return min([most, *(boxes for least, boxes in _BOXES_BY_KERNELS if kernels >= least)])


def _operand_label(instruction: Instruction, number: int) -> str:
    return f"{number} dest" if number < len(destinations(instruction)) else str(number)
