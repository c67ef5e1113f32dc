"""Resolves the names in parsed statements, and builds the IR."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from hlodiff._errors import TextError
from hlodiff._ir.form import Form
from hlodiff._ir.model import Computation, Instruction, new_instruction
from hlodiff._ir.shape import UNKNOWN_SHAPE
from hlodiff._ir.sources import unquote
from hlodiff._limits import DEPTH
from hlodiff._syntax import sugar
from hlodiff._syntax.spelling import ADDRESS, make_form, normalized_as
from hlodiff._syntax.statements import CALLEES, CONTROLS, FORM, LINE, NAME, OPERANDS, Body, Statement
from hlodiff._wording import listed

MISSING = make_form("missing", UNKNOWN_SHAPE, "", ())
_SHORTEST_ADDRESS = 6  # digits; a smaller number may well be a constant of the program too
_CYCLE_SHOWN = 6  # names of a cycle that its error lists
_T = TypeVar("_T")


class _ForwardReference(Exception):
    """A name is used before its definition. XLA's printer never does that, but people do."""


class Linker:
    """Takes a module's bodies one by one, so that their statements need not all stay in memory."""

    def __init__(self, trimmed: bool) -> None:
        self.computations: dict[str, Computation] = {}
        self.entry: Computation | None = None
        self.last: Computation | None = None
        self.missing_callees: dict[str, Computation] = {}
        self.gapped: list[str] = []  # computations that skip a parameter number
        self._trimmed = trimmed  # whether lines are known to be missing
        self._names: set[str] = set()
        self._waiting: dict[str, Body] = {}
        self._depths: dict[Computation, int] = {}
        self._depth_limit = DEPTH.value
        self._plain: set[Form] = set()
        self._addresses: set[str] = set()
        self._has_entry = False
        self._last_name = ""
        self._unnamed = 0

    def add(self, body: Body) -> None:
        if body.name in self._names:
            raise TextError(f"computation {body.name} is defined twice. Rename or remove one.", body.line)
        if body.is_entry and self._has_entry:
            raise TextError("a second ENTRY. Give each module its own HloModule line.", body.line)
        self._has_entry |= body.is_entry
        self._last_name = body.name = body.name or self._fresh_name("computation")
        self._names.add(body.name)
        callees = _callees(body)
        if not callees or all(name in self.computations for name in _callee_names(body)):
            self._link(body, callees)
        else:
            self._waiting[body.name] = body

    def finish(self) -> None:
        for name in _dependency_order(self._waiting, _callee_names, "computations", lambda b: b.line):
            self._link(self._waiting[name], _callees(self._waiting[name]))
        self.last = self.computations.get(self._last_name)
        if self._addresses:
            self._hide_addresses()

    def _hide_addresses(self) -> None:
        """A Python callback also takes its address as an operand, which may have moved to any computation."""
        for computation in self.computations.values():
            for instruction in computation.instructions:
                if (form := instruction.form).literal in self._addresses:
                    _respell(instruction, normalized_as(form, form.attributes, ADDRESS))

    def _fresh_name(self, stem: str) -> str:
        self._unnamed += 1
        while (name := f"{stem}.unnamed.{self._unnamed}") in self._names:
            self._unnamed += 1
        return name

    def _link(self, body: Body, callees: list[str | Body]) -> Computation:
        if not body.statements:
            raise TextError(f"computation {body.name} is empty. Dump or copy the module again.", body.line)
        statements = body.statements
        if len({s[NAME] for s in statements}) < len(statements):
            _refuse_duplicate(statements)
        if len(body.roots) > 1:
            raise TextError(f"{body.name} has several ROOTs: {listed(body.roots)}. Keep one.", body.line)
        if callees and Body in map(type, callees):
            statements = [self._with_named_callees(statement) for statement in statements]
        try:
            scope = self._instructions(statements, ordered=False)
        except _ForwardReference:
            named = {s[NAME]: s for s in statements}
            order = _dependency_order(named, _operand_names, "instructions", lambda s: s[LINE])
            scope = self._instructions([named[name] for name in order], ordered=True)
        root = scope[body.roots[0] if body.roots else statements[-1][NAME]]
        computation = Computation(body.name, tuple(scope.values()), root, body.attributes)
        self._check_parameters(body)
        self._register(computation, body.line, calls=bool(callees))
        if body.is_entry:
            self.entry = computation
        return computation

    def _with_named_callees(self, statement: Statement) -> Statement:
        names = [self._named(callee) for callee in statement[CALLEES]]
        return (*statement[:CALLEES], names, *statement[CONTROLS:])

    def _named(self, callee: str | Body) -> str:
        if isinstance(callee, str):
            return callee
        callee.name = self._fresh_name("inline")
        return self._link(callee, _callees(callee)).name

    def _register(self, computation: Computation, line: int, calls: bool = True) -> None:
        if calls and (
            depths := [self._depths.get(c, 0) for i in computation.instructions for c in i.callees]
        ):
            self._depths[computation] = 1 + max(depths)
            if max(depths) >= self._depth_limit:
                raise TextError(f"calls nest more than {self._depth_limit} deep. {DEPTH.advice}", line)
        self.computations[computation.name] = computation

    def _check_parameters(self, body: Body) -> None:
        numbers = [
            int(s[FORM].argument)
            for s in body.statements
            if not s[OPERANDS] and s[FORM].opcode == "parameter"
        ]
        if len(set(numbers)) < len(numbers):
            raise TextError(f"two parameters of {body.name} share a number. Renumber one.", body.line)
        if numbers and max(numbers) >= len(numbers):
            self.gapped.append(body.name)

    def _instructions(self, statements: list[Statement], ordered: bool) -> dict[str, Instruction]:
        scope: dict[str, Instruction] = {}
        plain = self._plain
        operands: tuple[Instruction, ...]
        for name, form, operand_names, callee_names, controls, metadata, line in statements:
            try:  # spelled out for the usual lengths, since this runs for every line
                if not operand_names:
                    operands = ()
                elif len(operand_names) == 1:
                    operands = (scope[operand_names[0]],)
                elif len(operand_names) == 2:
                    operands = (scope[operand_names[0]], scope[operand_names[1]])
                else:
                    operands = tuple(map(scope.__getitem__, operand_names))
            except KeyError:
                operands = self._resolved(operand_names, scope, line, ordered)
            callees = tuple(map(self._callee, callee_names)) if callee_names else ()
            after = self._resolved(controls, scope, line, ordered) if controls else ()
            if form not in plain:
                form, callees = self._expand(name, form, operands, callees, line)
            scope[name] = new_instruction(name, form, operands, callees, after, metadata)
        return scope

    def _expand(
        self,
        name: str,
        form: Form,
        operands: Sequence[Instruction],
        callees: tuple[Computation, ...],
        line: int,
    ) -> tuple[Form, tuple[Computation, ...]]:
        if form.shape is UNKNOWN_SHAPE:
            form = sugar.with_inferred_shape(form, operands)
        elif not form.opcode.endswith(("-start", "-update", "-done")):
            self._plain.add(form)
        if form.normalized.get("backend_config") == ADDRESS:
            address = unquote(dict(form.attributes)["backend_config"])
            self._addresses.update(
                [address] if address.isdecimal() and len(address) >= _SHORTEST_ADDRESS else []
            )
        if form in self._plain:
            return form, callees
        if form.opcode == "async-start" and callees:
            _respell(callees[0].root, sugar.without_repeats(callees[0].root.form, form))
        if sugar.is_async_start(form):
            form, wrapped = sugar.async_start(self._fresh_name(name), form, operands, callees)
            self._register(wrapped, line)
            return form, (wrapped,)
        if sugar.continues_async(form, operands):
            return sugar.async_continuation(form), ()
        return form, callees

    def _callee(self, name: str | Body) -> Computation:
        assert isinstance(name, str)
        known = self.computations.get(name) or self.missing_callees.get(name)
        if known is None:
            stub = Instruction("missing", MISSING, (), (), (), "")
            known = self.missing_callees[name] = Computation(name, (stub,), stub)
        return known

    def _resolved(
        self, references: Sequence[str], scope: dict[str, Instruction], line: int, ordered: bool
    ) -> tuple[Instruction, ...]:
        return tuple(self._resolve(reference, scope, line, ordered) for reference in references)

    def _resolve(
        self, reference: str, scope: dict[str, Instruction], line: int, ordered: bool
    ) -> Instruction:
        name, *indices = reference.split("#")
        if name not in scope:
            if not ordered:
                raise _ForwardReference
            if not self._trimmed:
                raise TextError(
                    f"operand {name} is undefined in this computation. "
                    "Restore its line, or mark the gap with a line of three dots to compare what is left.",
                    line,
                )
            scope[name] = Instruction(name, MISSING, (), (), (), "")
        if len(indices) > self._depth_limit:
            raise TextError(f"tuple indices nest more than {self._depth_limit} deep. {DEPTH.advice}", line)
        value = scope[name]
        for index in indices:
            name = f"{name}#{int(index)}"
            if name not in scope:
                if int(index) >= len(value.shape.elements) and value.shape is not UNKNOWN_SHAPE:
                    raise TextError(f"{value.name} has no element {index}. Check its shape.", line)
                form = sugar.element_form(value.shape, int(index))
                scope[name] = Instruction(name, form, (value,), (), (), "")
            value = scope[name]
        return value


def _respell(instruction: Instruction, form: Form) -> None:
    """Allowed only here, where no digest has been computed from the old form yet."""
    object.__setattr__(instruction, "form", form)


def _callees(body: Body) -> list[str | Body]:
    return [callee for s in body.statements if s[CALLEES] for callee in s[CALLEES]]


def _callee_names(body: Body) -> list[str]:
    names, bodies = [], [body]
    for inner in bodies:
        for callee in _callees(inner):
            if isinstance(callee, str):
                names.append(callee)
            else:
                bodies.append(callee)
    return names


def _operand_names(statement: Statement) -> list[str]:
    return [name.partition("#")[0] for name in (*statement[OPERANDS], *statement[CONTROLS])]


def _refuse_duplicate(statements: list[Statement]) -> None:
    first: dict[str, int] = {}
    for number, (name, *_, line) in enumerate(statements):
        if first.setdefault(name, number) != number:
            earlier = statements[first[name]][LINE]
            raise TextError(f"{name} is already defined in line {earlier}. Rename or remove one.", line)


def _dependency_order(
    items: Mapping[str, _T], needs: Callable[[_T], Iterable[str]], what: str, line: Callable[[_T], int]
) -> list[str]:
    """The names with each after those it needs, and otherwise in text order."""
    done: dict[str, None] = {}
    for start in items:
        if start in done:
            continue
        path = {start: iter(needs(items[start]))}
        while path:
            name = next(reversed(path))
            needed = next((n for n in path[name] if n in items and n not in done), None)
            if needed is None:
                done[path.popitem()[0]] = None
            elif needed in path:
                cycle = list(path)[list(path).index(needed) :]
                names = listed(cycle, _CYCLE_SHOWN)
                problem = f"{what} form a cycle: {names}. HLO has none, so check for an edit."
                raise TextError(problem, line(items[needed]))
            else:
                path[needed] = iter(needs(items[needed]))
    return list(done)
