"""Modules, computations and instructions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hlodiff._display import ShowsItself
from hlodiff._ir.form import ELIDED, Attributes, Form
from hlodiff._ir.hashing import CanonicalOrder, canonical_order, module_hash
from hlodiff._ir.shape import Shape
from hlodiff._ir.sources import Sources
from hlodiff._limits import paused_gc

if TYPE_CHECKING:
    import networkx

NO_ENTRY = "it has no ENTRY computation"


class _Fields:
    __slots__ = ("callees", "control_predecessors", "form", "metadata", "name", "opcode", "operands", "shape")


@dataclass(frozen=True, eq=False, repr=False)
class Instruction(_Fields):
    """One HLO instruction. Instructions compare by identity."""

    __slots__ = ()

    name: str
    form: Form
    operands: tuple[Instruction, ...]
    callees: tuple[Computation, ...]
    control_predecessors: tuple[Instruction, ...]
    metadata: str  # undecoded: the text between the braces
    # The form's. They are read far too often to be properties.
    opcode: str = field(init=False)
    shape: Shape = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "opcode", self.form.opcode)
        object.__setattr__(self, "shape", self.form.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.name, self.form, self.operands, self.callees, self.control_predecessors, self.metadata
        return new_instruction, fields

    def __repr__(self) -> str:
        return f"<Instruction {self.name} = {self.shape} {self.opcode}>"


def new_instruction(
    name: str,
    form: Form,
    operands: tuple[Instruction, ...],
    callees: tuple[Computation, ...],
    control_predecessors: tuple[Instruction, ...],
    metadata: str,
) -> Instruction:
    """`quick_constructor` written out: the reader calls it for every line, and two fields are derived."""
    new: Any = _Fields()
    new.name, new.operands, new.metadata = name, operands, metadata
    new.form, new.opcode, new.shape = form, form.opcode, form.shape
    new.callees, new.control_predecessors = callees, control_predecessors
    new.__class__ = Instruction  # frozen from here on
    return new  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False, repr=False)
class Computation:
    """Instructions in text order, operands first. In a scheduled module this is also run order."""

    name: str
    instructions: tuple[Instruction, ...]
    root: Instruction
    attributes: Attributes = ()

    @cached_property
    def parameters(self) -> tuple[Instruction, ...]:
        found = [i for i in self.instructions if i.opcode == "parameter"]
        return tuple(sorted(found, key=lambda i: int(i.form.argument)))

    @cached_property
    def users(self) -> Mapping[Instruction, list[Instruction]]:
        users: dict[Instruction, list[Instruction]] = {i: [] for i in self.instructions}
        for instruction in self.instructions:
            for operand in instruction.operands:
                users[operand].append(instruction)
        return users

    @cached_property
    def canonical(self) -> CanonicalOrder:
        return canonical_order(self)

    def __repr__(self) -> str:
        return f"<Computation {self.name}: {len(self.instructions)} instructions>"


@dataclass(frozen=True, eq=False, repr=False)
class Module(ShowsItself):
    """One HLO module. Callees come before their callers in `computations`."""

    name: str
    computations: Mapping[str, Computation]
    entry: Computation
    attributes: Attributes  # of the header, as written
    normalized: Mapping[str, str]  # the same in canonical spelling, without noise or defaults
    sources: Sources
    damage: tuple[str, ...] = ()  # why the module is only partly known
    skipped_lines: int = 0  # of other text after the module's end

    @cached_property
    def hash(self) -> str:
        """The graph hash: equal for modules that differ only in names, metadata, order or print style."""
        with paused_gc(acyclic=True):
            return module_hash(self)

    @property
    def partial(self) -> bool:
        """Whether the text was cut off or trimmed."""
        return bool(self.damage)

    @property
    def scheduled(self) -> bool:
        return "is_scheduled" in self.normalized

    @cached_property
    def size(self) -> int:
        return sum(len(c.instructions) for c in self.computations.values())

    @cached_property
    def forms(self) -> Mapping[Form, int]:
        """How many instructions have each form. There are few forms, so questions about them are cheap."""
        return Counter([i.form for c in self.computations.values() for i in c.instructions])

    @property
    def elided_constants(self) -> int:
        return sum([count for form, count in self.forms.items() if form.literal == ELIDED])

    def node_names(self) -> dict[Instruction, str]:
        """Each instruction's name, or `computation/name` where an earlier computation has that name too."""
        names: dict[Instruction, str] = {}
        taken: set[str] = set()
        for computation in self.computations.values():
            for i in computation.instructions:
                names[i] = f"{computation.name}/{i.name}" if i.name in taken else i.name
                taken.add(i.name)
        return names

    def graph(self) -> networkx.MultiDiGraph[str]:
        """The dataflow of all computations: an edge runs from operand to user, keyed by operand number."""
        import networkx

        graph: networkx.MultiDiGraph[str] = networkx.MultiDiGraph(name=self.name, hash=self.hash)
        nodes = self.node_names()
        for computation in self.computations.values():
            for i in computation.instructions:
                graph.add_node(
                    nodes[i],
                    opcode=i.opcode,
                    shape=str(i.shape),
                    computation=computation.name,
                    calls=tuple(c.name for c in i.callees),
                )
                for number, operand in enumerate(i.operands):
                    graph.add_edge(nodes[operand], nodes[i], key=number)
        return graph

    def __repr__(self) -> str:
        partial = ", partial" if self.partial else ""
        return f"<Module {self.name} {self.hash[:8]}: {self.size} instructions{partial}>"
