"""A module in a form that is cheap to edit, and that holds none of the user's names."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from types import MappingProxyType

import networkx

from hlodiff._experiments.recipe import ARRAY, PROPAGATION
from hlodiff._ir.donations import donations
from hlodiff._ir.form import Attributes
from hlodiff._ir.model import Computation, Instruction, Module
from hlodiff._ir.shape import Shape, array_shape, tuple_shape
from hlodiff._ir.sources import Sources
from hlodiff._syntax.printer import module_text
from hlodiff._syntax.spelling import make_form

_KEPT_HEADER = ("replica_count", "num_partitions", "frontend_attributes")
_NAMING_ATTRIBUTES = frozenset({"origin", "original_value", "statistics"})
_MESH = re.compile(r"sdy[.<]|mesh\[")
_QUOTED = re.compile(r"""(?<=["'])[\w. -]+(?=\\?["'])""")
_AXIS = re.compile(rf"""({_QUOTED.pattern})\\?["']=\d""")
_MEANINGFUL_NAME = re.compile(r"xla\.sdy\.[a-z_]+|shmap_body")  # Shardy finds its regions by these


@dataclass(frozen=True)
class Op:
    opcode: str
    shape: Shape
    operands: tuple[int, ...] = ()
    attributes: Attributes = ()
    argument: str = ""  # a constant's literal
    callees: tuple[tuple[str, int], ...] = ()  # the attribute that names each, and its number
    index: int = 0  # of a get-tuple-element


@dataclass
class EditableBody:
    ops: dict[int, Op]
    parameters: list[int]
    root: int
    name: str = "f"

    def live(self) -> list[int]:
        """The parameters and what the root needs, operands first. Too hot to build a `graph` for."""
        order, seen = list(self.parameters), set(self.parameters)
        stack = [(self.root, False)]
        while stack:
            number, ready = stack.pop()
            if ready:
                order.append(number)
            elif number not in seen:
                seen.add(number)
                stack += [(number, True), *((n, False) for n in reversed(self.ops[number].operands))]
        return order

    def graph(self) -> networkx.DiGraph[int]:
        """With an edge from each op to each of its operands."""
        graph: networkx.DiGraph[int] = networkx.DiGraph()
        graph.add_nodes_from(self.ops)
        graph.add_edges_from((n, operand) for n, op in self.ops.items() for operand in op.operands)
        return graph


@dataclass(frozen=True)
class HeaderEntry:
    """What the header says of one argument or result."""

    layout: str = ""  # the shape as the caller has it
    free: bool = False  # the compiler may choose its sharding
    donated: bool = False
    alias: int | None = None  # the parameter whose buffer a result takes


@dataclass
class EditableModule:
    """Ops and bodies have numbers that are never reused, so they can be referred to across edits."""

    bodies: dict[int, EditableBody]  # callees first; the entry is last
    arguments: dict[int, HeaderEntry]  # by parameter
    results: list[HeaderEntry]
    header: Attributes
    numbers: Iterator[int] = field(default_factory=count)

    @property
    def entry(self) -> EditableBody:
        return self.bodies[next(reversed(self.bodies))]

    @property
    def size(self) -> int:
        return sum(len(body.ops) for body in self.bodies.values())

    def copy(self) -> EditableModule:
        bodies = {
            n: replace(b, ops=dict(b.ops), parameters=list(b.parameters)) for n, b in self.bodies.items()
        }
        return replace(self, bodies=bodies, arguments=dict(self.arguments), results=list(self.results))

    def add(self, body: EditableBody, op: Op) -> int:
        number = next(self.numbers)
        body.ops[number] = op
        return number

    def element(self, body: EditableBody, of: int, index: int) -> int:
        return self.add(body, Op("get-tuple-element", body.ops[of].shape.elements[index], (of,), index=index))

    def tuple_of(self, body: EditableBody, elements: list[int]) -> int:
        return self.add(
            body, Op("tuple", tuple_shape([body.ops[n].shape for n in elements]), tuple(elements))
        )

    def stand_in(self, body: EditableBody, shape: Shape) -> int:
        """A value of that shape that needs no other: a new argument in the entry, and elsewhere all ones."""
        if shape.is_tuple:
            return self.tuple_of(body, [self.stand_in(body, element) for element in shape.elements])
        if shape.element_type == "token":
            return self.add(body, Op("after-all", shape))
        if body is self.entry:
            body.parameters.append(self.add(body, Op("parameter", shape)))
            return body.parameters[-1]
        literal = {"pred": "true", "c64": "(1, 0)", "c128": "(1, 0)"}.get(shape.element_type, "1")
        one = self.add(body, Op("constant", array_shape(shape.element_type, ()), argument=literal))
        if not shape.dimensions:
            return one
        return self.add(body, Op("broadcast", shape, (one,), (("dimensions", "{}"),)))

    def tidy(self) -> None:
        """Looks through tuples that are taken apart at once, and removes what nothing needs."""
        called = {next(reversed(self.bodies))}
        for number, body in reversed(list(self.bodies.items())):
            if number not in called:
                del self.bodies[number]
                continue
            same: dict[int, int] = {}
            constants: dict[Op, int] = {}
            for n in body.live():
                op = body.ops[n]
                if any(operand in same for operand in op.operands):
                    op = body.ops[n] = replace(op, operands=tuple(same.get(o, o) for o in op.operands))
                if op.opcode == "get-tuple-element" and body.ops[op.operands[0]].opcode == "tuple":
                    same[n] = body.ops[op.operands[0]].operands[op.index]
                elif op.opcode == "constant" and constants.setdefault(op, n) != n:
                    same[n] = constants[op]
            body.root = same.get(body.root, body.root)
            body.ops = {n: body.ops[n] for n in body.live()}
            called.update(callee for op in body.ops.values() for _, callee in op.callees)
        entry = self.entry
        read = {
            entry.root,
            *(n for op in entry.ops.values() for n in op.operands),
            *(r.alias for r in self.results),
        }
        for unused in [n for n in entry.parameters if n not in read]:
            entry.parameters.remove(unused)
            del entry.ops[unused]

    def text(self) -> str:
        made: dict[int, Computation] = {}
        serial = count()
        for number, body in self.bodies.items():
            done: dict[int, Instruction] = {}
            places = {n: str(place) for place, n in enumerate(body.parameters)}
            for n in body.live():
                op = body.ops[n]
                index = (("index", str(op.index)),) if op.opcode == "get-tuple-element" else ()
                keys = tuple(key for key, _ in op.callees)
                form = make_form(op.opcode, op.shape, places.get(n, op.argument), index + op.attributes, keys)
                operands, callees = tuple(done[o] for o in op.operands), tuple(made[c] for _, c in op.callees)
                done[n] = Instruction(f"{op.opcode}.{next(serial)}", form, operands, callees, (), "")
            name = "main" if body is self.entry else f"{body.name}.{len(made)}"
            made[number] = entry = Computation(name, tuple(done.values()), done[body.root])
        computations = MappingProxyType({c.name: c for c in made.values()})
        return module_text(
            Module("reduced", computations, entry, self._header(), MappingProxyType({}), Sources())
        )

    def _header(self) -> Attributes:
        entry = self.entry
        root = entry.ops[entry.root].shape
        arguments = [self.arguments.get(n, HeaderEntry(free=True)) for n in entry.parameters]
        inputs = [stated.layout or entry.ops[n].shape.text for n, stated in zip(entry.parameters, arguments)]
        outputs = [
            stated.layout or shape.text for stated, shape in zip(self.results, root.elements or [root])
        ]
        aliases = [
            f"{{{place if root.is_tuple else ''}}}: ({entry.parameters.index(stated.alias)}, {{}}, may-alias)"
            for place, stated in enumerate(self.results)
            if stated.alias is not None
        ]
        donors = [f"({place}, {{}})" for place, stated in enumerate(arguments) if stated.donated]
        result = f"({', '.join(outputs)})" if root.is_tuple else outputs[0]
        header = [
            (key, f"{{ {', '.join(items)} }}")
            for key, items in (("input_output_alias", aliases), ("buffer_donor", donors))
            if items
        ]
        header.append(("entry_computation_layout", f"{{({', '.join(inputs)})->{result}}}"))
        for key, side in zip(PROPAGATION, (self.results, arguments)):
            if any(stated.free for stated in side):
                header.append((key, f"{{{','.join(str(stated.free).lower() for stated in side)}}}"))
        return (*header, *self.header)


def editable_module(module: Module) -> EditableModule:
    anonymous = _without_axis_names(module)
    draft = EditableModule({}, {}, [], tuple(anonymous(a) for a in module.attributes if a[0] in _KEPT_HEADER))
    known: dict[object, int] = {}
    for computation in sorted(module.computations.values(), key=lambda c: c is module.entry):
        meaningful = _MEANINGFUL_NAME.match(computation.name)
        body = EditableBody({}, [], 0, meaningful[0] if meaningful else "f")
        for i in computation.instructions:
            is_element = i.opcode == "get-tuple-element"
            dropped = _NAMING_ATTRIBUTES | {"index"} if is_element else _NAMING_ATTRIBUTES
            op = Op(
                i.opcode,
                i.shape,
                tuple(known[operand] for operand in i.operands),
                tuple(anonymous(a) for a in i.form.attributes if a[0] not in dropped),
                i.form.argument if i.opcode != "parameter" else "",
                tuple(zip(i.form.callee_keys, (known[callee] for callee in i.callees))),
                i.form.index if is_element else 0,
            )
            known[i] = draft.add(body, op)
        body.parameters, body.root = [known[p] for p in computation.parameters], known[computation.root]
        known[computation] = next(draft.numbers)
        draft.bodies[known[computation]] = body
    _read_header(draft, module, known)
    return draft


def _without_axis_names(module: Module) -> Callable[[tuple[str, str]], tuple[str, str]]:
    """Returns a function that renames the mesh axes in one attribute."""
    attributes = [*module.attributes, *(a for form in module.forms for a in form.attributes)]
    found = (name for _, text in attributes if _MESH.search(text) for name in _AXIS.findall(text))
    names = {name: f"axis{number}" for number, name in enumerate(dict.fromkeys(found))}

    def renamed(attribute: tuple[str, str]) -> tuple[str, str]:
        key, text = attribute
        if not _MESH.search(text):
            return attribute
        return key, _QUOTED.sub(lambda name: names.get(name[0], name[0]), text)

    return renamed


def _read_header(draft: EditableModule, module: Module, known: dict[object, int]) -> None:
    inputs, _, outputs = module.normalized.get("entry_computation_layout", "").partition("->")
    root, parameters = module.entry.root.shape, draft.entry.parameters

    def header_entries(number: int, layouts: str, key: str) -> list[HeaderEntry]:
        shapes = [found[0] for found in ARRAY.finditer(layouts)]
        free = re.findall(r"\w+", module.normalized.get(key, "false"))
        return [
            HeaderEntry(
                shapes[n] if len(shapes) == number else "", free[n if len(free) == number else 0] == "true"
            )
            for n in range(number)
        ]

    draft.results = header_entries(len(root.elements) if root.is_tuple else 1, outputs, PROPAGATION[0])
    draft.arguments = dict(zip(parameters, header_entries(len(parameters), inputs, PROPAGATION[1])))
    for (parameter, path), output in donations(module).items():
        number = known[parameter]
        if not path and output is None:
            draft.arguments[number] = replace(draft.arguments[number], donated=True)
        elif not path and output is not None and len(output) <= 1:
            place = output[0] if output else 0
            draft.results[place] = replace(draft.results[place], alias=number)
