"""The fast path: a cache in front of the grammar.

A line from XLA's printer is cut into name, operands, callees, metadata and the pieces that remain. Dumps
repeat those pieces endlessly, so the grammar sees each distinct one once. A cut in the wrong place leaves
a piece that the grammar refuses, and whatever is not recognised goes to the grammar uncut. Array shapes and
numeric attributes vary too much for a cache; each is a single token, so they are decoded without a parse.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from hlodiff._errors import TextError
from hlodiff._ir.form import Attributes, Form
from hlodiff._ir.shape import Shape, tuple_shape
from hlodiff._syntax import grammar
from hlodiff._syntax.header import cut_preamble
from hlodiff._syntax.shapes import decode_array
from hlodiff._syntax.spelling import make_form, normalize
from hlodiff._syntax.statements import NAME, Body, Preamble, Suffix

_NAME = r"[A-Za-z_][A-Za-z0-9_.\-]*"  # ranges match faster than \w
_REFERENCE = rf"%?{_NAME}(?:#\d{{1,9}})*"
_INDEX_COMMENT = r"/\*index=\d+\*/"
# Groups: ROOT, name, shape and opcode, plain operands, any other operands, attributes.
_INSTRUCTION = re.compile(
    rf"[ \t]*(ROOT |)%?({_NAME}) = "
    r"((?:[^ (][^ ]*|\((?:[^ ]*, )*[^ ]*) (?:(?:parameter|constant)\([^()]*(?=\))|[\w\-]+\())"
    rf"(?:(%?{_NAME}(?:, %?{_NAME})*|)\)|([^)]*(?:\)(?!, [\w\-]+=|$)[^)]*)*)\))"
    r"(.*)",
    re.ASCII | re.DOTALL,
)
_ARRAY = re.compile(r"([a-z][a-z0-9]*\[[0-9,]*\])(\{[0-9:][^{}/]*\})?")
_BEFORE_OPCODE = re.compile(r" (?=[\w\-]+\([^()]*$)")
_LATER_PARAMETER = re.compile(r"[1-9][0-9]{0,8}")
_LATER_CHANNEL = re.compile(r", channel_id=([1-9][0-9]*)(?=, |$)")
# The attributes that vary most. Each is one token of the grammar, or one in braces.
_NUMERIC_ATTRIBUTE = re.compile(
    r", (index|dimensions|iota_dimension|[a-z_]+_(?:dims|sizes))=([0-9]+|\{[0-9,]*\})(?=, |$)"
)
_TUPLE_SEPARATOR = re.compile(rf", (?:{_INDEX_COMMENT})?")
_REFERENCES = re.compile(rf"{_REFERENCE}(?:, {_REFERENCE})*", re.ASCII)
_OPERAND = re.compile(rf"(?:(?<= )|(?<=\*/)|^)({_REFERENCE})(?:, |$)", re.ASCII)
_CALLEE = re.compile(
    rf", (calls|to_apply|condition|body|true_computation|false_computation|select|scatter)=%?({_NAME})",
    re.ASCII,
)
_METADATA = re.compile(r'([^"{}/]*(?:"[^"\\]*(?:\\.[^"\\]*)*"[^"{}/]*)*)\}(.*)')
_OPENING = re.compile(
    rf"\s*(ENTRY )?%?(?!HloModule |ENTRY )({_NAME})(?: \([^{{}}\"]*\) -> [^\"=]*(?:=[^\"=]*)*)? \{{\s*"
)
_CLOSING = re.compile(r'\s*\}(, execution_thread="[\w\-]*")?(?:\s*//.*|\s*)')
_STARTS_INSTRUCTION = re.compile(rf"\s*(?:ROOT )?%?{_NAME} = ")


def cut(text: str, first_line: int) -> tuple[Preamble, Iterator[Body]] | None:
    """None if the text does not begin as XLA's printer begins."""
    lines = text.split("\n")
    start = next((n for n, line in enumerate(lines) if line.endswith("{") and _OPENING.fullmatch(line)), None)
    if start is None:
        return None
    front = "\n".join(lines[:start])
    try:
        preamble = cut_preamble(front) or grammar.parse(front, "preamble")
    except TextError:
        return None
    return preamble, _Cutter(lines, first_line).bodies(start)


@lru_cache(maxsize=1 << 13)
def _piece(text: str, start: str) -> Any:
    """A piece as the grammar reads it, or None."""
    # A comment would reach past the end of the piece.
    if "//" in text and "//" in re.sub(r'"[^"\\]*(?:\\.[^"\\]*)*"?', "", text):
        return None
    try:
        return grammar.parse(text, start)
    except TextError:
        return None


@lru_cache(maxsize=1 << 13)
def _shape(text: str) -> Shape | None:
    """Shapes are the pieces that vary most. An array, and a flat tuple of arrays, need no parser."""
    is_tuple = text[:1] == "(" and text[-1] == ")"
    arrays = [*map(_ARRAY.fullmatch, _TUPLE_SEPARATOR.split(text[1:-1]) if is_tuple else [text])]
    if not all(arrays):
        return _piece(text, "lone_shape")  # type: ignore[no-any-return]
    try:
        shapes = [decode_array(array[1], array[2] or "") for array in arrays if array]
    except ValueError:
        return None
    return tuple_shape(shapes) if is_tuple else shapes[0]


def _operands(text: str) -> list[str] | None:
    """The names in an operand list that also holds shapes, index comments or `%t#0`."""
    if _REFERENCES.fullmatch(bare := _TUPLE_SEPARATOR.sub(", ", text)):
        return bare.replace("%", "").split(", ")
    parts = _OPERAND.split(text)
    if parts[-1] or text.endswith(", "):
        return None
    for shape in parts[:-1:2]:
        if shape[:1] == "/":
            shape = re.sub(f"^{_INDEX_COMMENT}", "", shape)
        if shape and _shape(shape) is None:
            return None
    return [name.removeprefix("%") for name in parts[1::2]]


class _Cutter:
    def __init__(self, lines: list[str], first_line: int) -> None:
        self._lines = lines
        self._first_line = first_line
        self._forms: dict[tuple[str, ...], Form] = {}

    def bodies(self, at: int) -> Iterator[Body]:
        lines = self._lines
        while at < len(lines):
            line = lines[at]
            if _is_blank(line):
                at += 1
                continue
            opening = _OPENING.fullmatch(line)
            if opening is None or line.count("(") != line.count(")"):
                yield from self._ask_grammar(at, len(lines), "computations")
                return
            body = Body(opening[2], at + self._first_line, opening[1] is not None)
            at, closed = self._fill(body, at + 1)
            if not closed:
                rest, *others = self._ask_grammar(at, len(lines), "remainder")
                body.extend(rest)
                body.attributes = rest.attributes
                yield from (body, *others)
                return
            yield body

    def _ask_grammar(self, start: int, stop: int, symbol: str) -> Any:
        return grammar.parse("\n".join(self._lines[start:stop]), symbol, start + self._first_line)

    def _fill(self, body: Body, at: int) -> tuple[int, bool]:
        """Reads up to the closing brace. Returns where to go on, and whether the brace was reached."""
        lines = self._lines
        # The last thing read may go on in the next line, so the grammar takes over from its start.
        resume = at, 0, 0  # that line, and how many statements and roots come before it
        while True:
            stop = self._cut_lines(body, at)
            if stop > at:
                last_is_root = body.roots[-1:] == [body.statements[-1][NAME]]
                roots = len(body.roots) - 1 if last_is_root else len(body.roots)
                resume = stop - 1, len(body.statements) - 1, roots
            if stop == len(lines):
                break
            closing = _CLOSING.fullmatch(lines[stop])
            if closing:
                if self._next_text(stop + 1).startswith(","):
                    break
                if closing[1]:
                    body.attributes = tuple(normalize(_piece(closing[1], "attributes").attributes).items())
                return stop + 1, True
            at = stop + 1
            if _is_blank(lines[stop]):
                continue
            at = self._next_instruction(at)
            try:
                block = self._ask_grammar(stop, at, "instructions")
            except TextError:
                break
            if block.statements:
                resume = stop, len(body.statements), len(body.roots)
            body.extend(block)
        line, statements, roots = resume
        del body.statements[statements:], body.roots[roots:]
        return line, False

    def _next_instruction(self, start: int) -> int:
        """The next line that starts an instruction or closes the computation."""
        for at in range(start, len(self._lines)):
            if _STARTS_INSTRUCTION.match(self._lines[at]) or _CLOSING.fullmatch(self._lines[at]):
                return at
        return len(self._lines)

    def _next_text(self, at: int) -> str:
        while at < len(self._lines) and _is_blank(self._lines[at]):
            at += 1
        return self._lines[at].lstrip() if at < len(self._lines) else ""

    def _cut_lines(self, body: Body, start: int) -> int:
        """The hot loop. Returns the index of the first line that it does not recognise."""
        lines, forms, add, offset = self._lines, self._forms, body.statements.append, self._first_line
        match_instruction = _INSTRUCTION.match
        operands: Sequence[str] | None
        for at in range(start, len(lines)):
            front, has_metadata, back = lines[at].partition(", metadata={")
            match = match_instruction(front)
            if match is None:
                return at
            root, name, head, plain, other, middle = match.groups()
            metadata = ""
            if has_metadata:
                metadata, closed, rest = back.partition("}")
                if not closed or metadata.count('"') & 1 or "\\" in metadata or "{" in metadata:
                    careful = _METADATA.match(back)
                    if careful is None:
                        return at
                    metadata, rest = careful.groups()
                back = rest
            if plain:
                operands = plain.replace("%", "").split(", ")
            elif other is None:
                operands = ()
            elif (operands := _operands(other)) is None:
                return at
            callees: Sequence[str] = ()
            form = forms.get((head, back, middle))
            if form is None:
                pieces = _CALLEE.split(middle)
                callees = pieces[2::3]
                del pieces[2::3]
                key = (head, back, *pieces)
                if (form := forms.get(key) or _form(*key)) is None:
                    return at
                forms[key] = form
            if root:
                body.roots.append(name)
            add((name, form, operands, callees, (), metadata, at + offset))
        return len(lines)


@lru_cache(maxsize=1 << 13)  # the second build repeats most forms of the first
def _form(head: str, back: str, *pieces: str) -> Form | None:
    """`head` runs from the shape to the operands, and `back` is what follows the metadata.

    `pieces` is what lies between the two: attribute text, alternating with the keys of callees.
    """
    # Parameters and collectives come in thousands that differ only in a number, which no digest covers.
    stem, _, number = head.rpartition(" parameter(")
    if stem and _LATER_PARAMETER.fullmatch(number):
        first = _form(f"{stem} parameter(0", back, *pieces)
        return first and first.respelled(number, first.attributes)
    if channel := _LATER_CHANNEL.match(pieces[0]):
        first = _form(head, back, f", channel_id=0{pieces[0][channel.end() :]}", *pieces[1:])
        return first and first.respelled(first.argument, (("channel_id", channel[1]), *first.attributes[1:]))
    split = _BEFORE_OPCODE.search(head)
    shape = _shape(head[: split.start()]) if split else None
    if split is None or shape is None:
        return None
    parts = _apart_from_shape(head[split.end() :], back, *pieces)
    return parts and make_form(parts[0], shape, *parts[1:])


@lru_cache(maxsize=1 << 12)
def _apart_from_shape(
    call: str, back: str, *pieces: str
) -> tuple[str, str, Attributes, tuple[str, ...]] | None:
    """A form's opcode, argument, attributes and callee keys."""
    operation = _piece(call + ")", "operation")
    suffixes = [_attributes(text) for text in (*pieces[::2], back) if text]
    # Anything that names other things differs from line to line, so it is no part of a form.
    if operation is None or any(s is None or s.callees or s.controls or s.metadata for s in suffixes):
        return None
    if call[-1] == "(" and operation.opcode in ("constant", "parameter"):
        return None
    keys = pieces[1::2]
    if len(suffixes) <= 1 and len(keys) <= 1:
        return operation.opcode, operation.argument, suffixes[0].attributes if suffixes else (), keys
    suffix = grammar.joined([*suffixes, Suffix(callees=tuple((key, "") for key in keys))])
    in_order = tuple(key for key, _ in suffix.callees) == keys
    return (operation.opcode, operation.argument, suffix.attributes, keys) if in_order else None


def _attributes(text: str) -> Any:
    numeric, at = [], 0
    while attribute := _NUMERIC_ATTRIBUTE.match(text, at):
        numeric.append((attribute[1], attribute[2]))
        at = attribute.end()
    rest = _piece(text[at:], "attributes")
    return rest and rest._replace(attributes=(*numeric, *rest.attributes))


def _is_blank(line: str) -> bool:
    text = line.lstrip()
    return not text or text.startswith("//")
