"""Runs `grammar/hlo.lark`. No Lark tree, token or error leaves this file."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import lark
from lark import Token
from lark.lark import PostLex

from hlodiff._errors import GrammarError, TextError
from hlodiff._ir.shape import UNKNOWN_SHAPE, Shape, buffer_shape, tuple_shape
from hlodiff._limits import DEPTH
from hlodiff._syntax.shapes import decode_array
from hlodiff._syntax.spelling import make_form, normalize
from hlodiff._syntax.statements import (
    CALLEES,
    FORM,
    LINE,
    NAME,
    Body,
    Operand,
    Operation,
    Preamble,
    Statement,
    Suffix,
)
from hlodiff._wording import clipped

_STARTS = [
    "module",
    "preamble",
    "computations",
    "remainder",
    "instructions",
    "operation",
    "attributes",
    "lone_shape",
]
_OPENERS = frozenset({"_LBRACE", "_LPAR", "OPCODE", "_CONSTANT", "_PARAMETER", "_BUFFER"})
_SHALLOW = 2  # most pieces nest no deeper, and are spared a look at the environment
_QUOTED = 40  # characters of a bad line that its error shows
# Callees are kept in this order, whatever the order of their attributes.
_LAST_CALLEE_KEYS = ("body", "false_computation", "scatter")
_EXPECTED = {
    "DEFINITION": "an instruction",
    "ARRAY": "a shape",
    "OPCODE": "an opcode",
    "REFERENCE": "an operand",
    "KEY": "an attribute",
    "WORD": "a value",
    "NAME": "a name",
    "INDEX": "a number",
    "_COMMA": '","',
    "_RPAR": '")"',
    "_LBRACE": '"{"',
    "_RBRACE": '"}"',
    "_ARROW": '"->"',
}


def parse(text: str, start: str, first_line: int = 1) -> Any:
    """Parses text as one of the grammar's start symbols, into the types of `statements`."""
    try:
        result: Any = _parser().parse(text, start=start)
    except lark.UnexpectedInput as error:
        raise _explain(error, text, first_line) from None
    except TextError as error:
        raise type(error)(error.problem, error.line + first_line - 1, error.column) from None
    if first_line > 1:
        _shift(result, first_line - 1)
    return result


def _shift(result: Body | list[Body], lines: int) -> None:
    stack = [result] if isinstance(result, Body) else list(result)
    while stack:
        body = stack.pop()
        body.line += lines
        body.statements = [(*s[:LINE], s[LINE] + lines) for s in body.statements]
        stack += [callee for s in body.statements for callee in s[CALLEES] if isinstance(callee, Body)]


def _explain(error: lark.UnexpectedInput, text: str, first_line: int) -> GrammarError:
    allowed = getattr(error, "expected", None) or getattr(error, "allowed", None) or ()
    expected = " or ".join(words for name, words in _EXPECTED.items() if name in allowed) or "HLO"
    token = getattr(error, "token", None)
    if token is not None and token.type == "$END":
        end = text.count("\n") + first_line
        return GrammarError(f"expected {expected}, but the text ends. Dump or copy the module again.", end)
    position = error.pos_in_stream or 0
    found = clipped(text[position : position + 2 * _QUOTED].partition("\n")[0], _QUOTED)
    problem = f"expected {expected}, found {found!r}. Check this line against the original dump."
    return GrammarError(problem, error.line + first_line - 1, error.column)


@cache
def _parser() -> lark.Lark:
    here = Path(__file__).parent
    # A wheel holds the grammar beside this file; a checkout holds it at the top level.
    path = next(p for p in (here / "hlo.lark", here.parents[1] / "grammar" / "hlo.lark") if p.exists())
    return lark.Lark(
        path.read_text(encoding="utf-8"),
        parser="lalr",
        start=_STARTS,
        transformer=_Builder(),
        postlex=_DepthGuard(),
        cache=_table_file(),
    )


def _table_file() -> str | bool:
    """Where Lark keeps its parse tables. Not its default, the shared temporary folder: they are a pickle."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hlodiff"
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    except (OSError, RuntimeError):
        return False
    return str(folder / f"tables-{sys.implementation.cache_tag}-{lark.__version__}")


class _DepthGuard(PostLex):
    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        depth, limit = 0, 0
        for token in stream:
            if token.type in _OPENERS:
                depth += 1
                if depth > _SHALLOW and depth > (limit := limit or DEPTH.value):
                    problem = f"brackets nest more than {limit} deep. {DEPTH.advice}"
                    raise TextError(problem, token.line or 1, token.column or 1)
            elif token.type in ("_RBRACE", "_RPAR"):
                depth -= 1
            yield token


def _name(token: str | None) -> str:
    return token.removeprefix("%").rstrip("=:(").strip() if token else ""


class _Builder(lark.Transformer[Token, Any]):
    """One method for each rule. Lark calls them while it parses, so no tree is built."""

    def module(self, items: list[Any]) -> tuple[Preamble, list[Body]]:
        return items[0], items[1:]

    def preamble(self, items: list[Any]) -> Preamble:
        name, attributes = items[0] or (None, ())
        return Preamble(name, attributes, tuple(map(str, items[1:])))

    def header(self, items: list[Any]) -> tuple[str, Any]:
        return _name(items[0]), items[1].attributes

    def computations(self, items: list[Body]) -> list[Body]:
        return items

    def remainder(self, items: list[Any]) -> list[Body]:
        items[0].attributes = tuple(normalize(items[1].attributes).items())
        return [items[0], *items[2:]]

    def computation(self, items: list[Any]) -> Body:
        entry, name, _, body, suffix = items
        body.name, body.is_entry = _name(name), entry is not None
        if opening := entry or name:
            body.line = opening.line
        body.attributes = tuple(normalize(suffix.attributes).items())
        return body  # type: ignore[no-any-return]

    def signature(self, items: list[Any]) -> None:
        """It repeats the parameters and the root."""

    def inline(self, items: list[Body]) -> Body:
        return items[0]

    def instructions(self, items: list[Body]) -> Body:
        body = Body(line=items[0].line if items else 1)
        for part in items:
            body.extend(part)
            body.operand_shapes.update(part.operand_shapes)
        return body

    def lone(self, items: list[Body]) -> Body:
        """Instructions without a computation. As in XLA, their unknown operands become parameters."""
        body = self.instructions(items)
        defined = {statement[NAME] for statement in body.statements}
        first = sum(statement[FORM].opcode == "parameter" for statement in body.statements)
        unknown = [(name, shape) for name, shape in body.operand_shapes.items() if name not in defined]
        body.statements[:0] = [
            (name, make_form("parameter", shape, str(number), ()), (), (), (), "", body.line)
            for number, (name, shape) in enumerate(unknown, first)
        ]
        body.is_entry = True
        return body

    def instruction(self, items: list[Any]) -> Body:
        root, definition, shape, operation, suffix = items
        name = _name(definition)
        body = Body(line=definition.line, roots=[name] if root else [])
        # Operations nested in operand lists become statements of their own.
        pending = [(name, operation._replace(shape=shape or UNKNOWN_SHAPE), suffix)]
        for own_name, own, own_suffix in pending:
            operands = []
            for operand_shape, value in own.operands:
                if isinstance(value, Operation):
                    nested_name = f"{name}.nested.{len(pending)}"
                    pending.append((nested_name, value, Suffix()))
                    operands.append(nested_name)
                else:
                    operands.append(value)
                    if operand_shape is not None:
                        body.operand_shapes[value] = operand_shape
            body.statements.append(statement(own_name, own, operands, own_suffix, body.line))
        body.statements.reverse()
        return body

    def operation(self, items: list[Operation]) -> Operation:
        return items[0]

    def call(self, items: list[Any]) -> Operation:
        return Operation(UNKNOWN_SHAPE, _name(items[0]), "", items[1:])

    def constant(self, items: list[str]) -> Operation:
        return Operation(UNKNOWN_SHAPE, "constant", "".join(items).strip(), ())

    def parameter(self, items: list[str]) -> Operation:
        return Operation(UNKNOWN_SHAPE, "parameter", str(int(items[0])), ())

    def reference(self, items: list[Any]) -> Operand:
        return Operand(items[0], _name(items[1]))

    def nested(self, items: list[Any]) -> Operand:
        return Operand(None, items[1]._replace(shape=items[0] or UNKNOWN_SHAPE))

    def lone_shape(self, items: list[Shape]) -> Shape:
        return items[0]

    def array(self, items: list[Any]) -> Shape:
        try:
            return decode_array(str(items[0]), str(items[1] or ""))
        except ValueError as error:
            problem = f"{error}. Expected a shape like f32[4,8]{{1,0}}."
            raise GrammarError(problem, items[0].line, items[0].column) from None

    def buffer(self, items: list[Shape]) -> Shape:
        return buffer_shape(items[0])

    def attributes(self, items: list[Suffix]) -> Suffix:
        return joined(items)

    def callees(self, items: list[Any]) -> Suffix:
        key = _name(items[0])
        return Suffix(callees=tuple((key, c if isinstance(c, Body) else _name(c)) for c in items[1:]))

    def controls(self, items: list[str]) -> Suffix:
        return Suffix(controls=tuple(map(_name, items)))

    def pair(self, items: list[Any]) -> Suffix:
        key, value = _name(items[0]), " ".join(part for part in items[1:] if part is not None)
        if key == "metadata":
            return Suffix(metadata=value[1:-1])
        return Suffix(attributes=((key, value),))

    def braces(self, items: list[str]) -> str:
        return "{" + "".join(items) + "}"

    def parens(self, items: list[str]) -> str:
        return "(" + "".join(items) + ")"

    def tuple_of(self, items: list[Shape]) -> Shape:
        return tuple_shape(items)


def joined(parts: list[Suffix]) -> Suffix:
    callees = sorted((c for p in parts for c in p.callees), key=lambda c: c[0] in _LAST_CALLEE_KEYS)
    return Suffix(
        tuple(a for p in parts for a in p.attributes),
        tuple(callees),
        tuple(c for p in parts for c in p.controls),
        "".join(p.metadata for p in parts),
    )


def statement(name: str, operation: Operation, operands: list[str], suffix: Suffix, line: int) -> Statement:
    keys = tuple(key for key, _ in suffix.callees)
    form = make_form(operation.opcode, operation.shape, operation.argument, suffix.attributes, keys)
    callees = [callee for _, callee in suffix.callees]
    return name, form, operands, callees, suffix.controls, suffix.metadata, line
