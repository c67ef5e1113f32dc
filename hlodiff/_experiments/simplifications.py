"""The ways to make a module smaller. Each leaves valid HLO, which need not compute the same."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import networkx

from hlodiff._experiments.editable import EditableBody, EditableModule, HeaderEntry, Op
from hlodiff._ir.form import ELIDED
from hlodiff._ir.shape import tuple_shape

_SMALL_CONSTANT = 16  # elements; a larger one may be the user's data


class Simplification(NamedTuple):
    edit: Callable[[EditableModule, EditableBody, int, int], None]
    body: int
    op: int = 0
    element: int = 0  # of a tuple

    @property
    def names_a_value(self) -> bool:
        """If so, it means the same after other edits. One with a tuple index may not."""
        return self.edit in (
            _replace_with_stand_in,
            _bypass_to_nearest,
            _bypass_to_farthest,
            _make_root,
            _inline,
            _take_branch,
        )

    def applied(self, draft: EditableModule) -> EditableModule:
        edited = draft.copy()
        self.edit(edited, edited.bodies[self.body], self.op, self.element)
        edited.tidy()
        return edited


def without_large_constants(draft: EditableModule) -> EditableModule:
    stripped = draft.copy()
    for body in stripped.bodies.values():
        large = [
            n
            for n, op in body.ops.items()
            if op.opcode == "constant" and (op.shape.count > _SMALL_CONSTANT or op.argument == ELIDED)
        ]
        _substitute(body, {n: stripped.stand_in(body, body.ops[n].shape) for n in large})
    stripped.tidy()
    return stripped


def simplifications(draft: EditableModule) -> Iterator[Simplification]:
    callers = _caller_counts(draft)
    fixed, counters = _loop_control(draft)
    entry_number = next(reversed(draft.bodies))
    yield Simplification(_inline_all, entry_number)
    for index in range(len(draft.results) if len(draft.results) > 1 else 0):
        yield from (Simplification(edit, entry_number, 0, index) for edit in (_drop_result, _keep_result))
    for number, body in draft.bodies.items():
        for n, op in body.ops.items():
            own_callees = all(callers[callee] == 1 for _, callee in op.callees)
            if op.opcode == "while" and own_callees:
                yield from (
                    Simplification(_drop_carry, number, n, k) for k in _indices(op) if (n, k) not in counters
                )
            elif op.opcode in ("call", "conditional") and own_callees:
                yield from (Simplification(_drop_output, number, n, k) for k in _indices(op))
                yield Simplification(_drop_unread_inputs, number, n)
            if op.opcode == "conditional":
                yield from (Simplification(_take_branch, number, n, k) for k in range(len(op.callees)))
            if _is_plain_call(draft, op):
                yield Simplification(_inline, number, n)
            if n in fixed or op.opcode in ("parameter", "constant"):
                continue
            yield from (
                Simplification(edit, number, n)
                for edit in (_replace_with_stand_in, _bypass_to_nearest, _bypass_to_farthest)
            )
            if number == entry_number and not op.shape.is_tuple:
                yield Simplification(_make_root, number, n)


def _caller_counts(draft: EditableModule) -> Counter[int]:
    ops = (op for body in draft.bodies.values() for op in body.ops.values())
    return Counter(callee for op in ops for _, callee in op.callees)


def _indices(op: Op) -> range:
    """The elements that may be dropped from its tuple. The last one left may not."""
    return range(len(op.shape.elements) if len(op.shape.elements) > 1 else 0)


def _loop_control(draft: EditableModule) -> tuple[set[int], set[tuple[int, int]]]:
    """The ops and the carried scalars that decide when a loop ends. They stay, so that loops still end."""
    fixed: set[int] = set()
    counters: set[tuple[int, int]] = set()
    for body in draft.bodies.values():
        for n, op in body.ops.items():
            if op.opcode != "while":
                continue
            condition, loop = (draft.bodies[dict(op.callees)[key]] for key in ("condition", "body"))
            fixed.update(condition.ops)
            for read in condition.ops.values():
                if read.opcode == "get-tuple-element" and read.operands[0] in condition.parameters:
                    counters.add((n, read.index))
                    for place, carry in ((body, op.operands[0]), (loop, loop.root)):
                        if place.ops[carry].opcode == "tuple":
                            fixed.update(
                                {carry, *_scalars_behind(place, place.ops[carry].operands[read.index])}
                            )
    return fixed, counters


def _scalars_behind(body: EditableBody, start: int) -> set[int]:
    """This op and those that it is computed from, as far as all are scalars."""
    scalars = [n for n, op in body.ops.items() if not (op.shape.dimensions or op.shape.is_tuple)]
    graph = body.graph().subgraph(scalars)
    return {start, *networkx.descendants(graph, start)} if start in graph else set()


def _substitute(body: EditableBody, replacements: dict[int, int]) -> None:
    for n, op in body.ops.items():
        if not replacements.keys().isdisjoint(op.operands):
            body.ops[n] = replace(
                op, operands=tuple(replacements.get(operand, operand) for operand in op.operands)
            )
    body.root = replacements.get(body.root, body.root)


def _replace_with_stand_in(draft: EditableModule, body: EditableBody, n: int, _: int) -> None:
    _substitute(body, {n: draft.stand_in(body, body.ops[n].shape)})


def _ancestors_of_same_shape(body: EditableBody, n: int) -> list[int]:
    """The ops of its shape that it is computed from, nearest first."""
    ancestors = (operand for _, operand in networkx.bfs_edges(body.graph(), n))
    return [other for other in ancestors if body.ops[other].shape.logical == body.ops[n].shape.logical]


def _bypass_to_nearest(_: EditableModule, body: EditableBody, n: int, __: int) -> None:
    _substitute(body, {n: [*_ancestors_of_same_shape(body, n), n][0]})


def _bypass_to_farthest(_: EditableModule, body: EditableBody, n: int, __: int) -> None:
    _substitute(body, {n: [n, *_ancestors_of_same_shape(body, n)][-1]})


def _make_root(draft: EditableModule, body: EditableBody, n: int, _: int) -> None:
    body.root, draft.results = n, [HeaderEntry(free=True)]


def _keep_result(draft: EditableModule, body: EditableBody, _: int, index: int) -> None:
    body.root, draft.results = draft.element(body, body.root, index), [draft.results[index]]
    if body.ops[body.root].shape.is_tuple:
        body.root = draft.tuple_of(body, [body.root])


def _drop_result(draft: EditableModule, body: EditableBody, _: int, index: int) -> None:
    body.root = _narrowed(draft, body, body.root, index)
    del draft.results[index]


def _narrowed(draft: EditableModule, body: EditableBody, n: int, index: int) -> int:
    """The tuple without one element."""
    kept = [k for k in range(len(body.ops[n].shape.elements)) if k != index]
    return draft.tuple_of(body, [draft.element(body, n, k) for k in kept])


def _narrow_in_place(draft: EditableModule, body: EditableBody, n: int, index: int) -> None:
    """Takes an element out of an op's result. Its readers get a stand-in."""
    op = body.ops[n]
    elements = op.shape.elements
    whole = draft.add(body, Op("tuple", op.shape))
    _substitute(body, {n: whole})
    # A tuple's sharding has an entry for each element.
    attributes = tuple(a for a in op.attributes if "sharding" not in f"{a}")
    body.ops[n] = replace(
        op, shape=tuple_shape(elements[:index] + elements[index + 1 :]), attributes=attributes
    )
    parts = [draft.element(body, n, k) for k in range(len(elements) - 1)]
    parts.insert(index, draft.stand_in(body, elements[index]))
    body.ops[whole] = Op("tuple", op.shape, tuple(parts))


def _set_operand(body: EditableBody, n: int, place: int, operand: int | None) -> None:
    operands = body.ops[n].operands
    body.ops[n] = replace(
        body.ops[n],
        operands=(*operands[:place], *(() if operand is None else (operand,)), *operands[place + 1 :]),
    )


def _drop_output(draft: EditableModule, body: EditableBody, n: int, index: int) -> None:
    for key, callee in body.ops[n].callees:
        if key != "condition":
            inner = draft.bodies[callee]
            inner.root = _narrowed(draft, inner, inner.root, index)
    _narrow_in_place(draft, body, n, index)


def _drop_carry(draft: EditableModule, body: EditableBody, n: int, index: int) -> None:
    _set_operand(body, n, 0, _narrowed(draft, body, body.ops[n].operands[0], index))
    _drop_output(draft, body, n, index)
    for _, callee in body.ops[n].callees:
        _narrow_in_place(draft, draft.bodies[callee], draft.bodies[callee].parameters[0], index)


def _branches(op: Op) -> list[int]:
    """In the order of their operands, which follow the one that chooses among them."""
    return [callee for key, callee in sorted(op.callees, key=lambda c: c[0] == "false_computation")]


def _drop_unread_inputs(draft: EditableModule, body: EditableBody, n: int, _: int) -> None:
    """Of a call its parameters, and of a conditional the elements of each branch's tuple."""
    op = body.ops[n]
    for place, callee in enumerate(_branches(op), 1):
        inner = draft.bodies[callee]
        if op.opcode == "call":
            read = {inner.root, *(operand for user in inner.ops.values() for operand in user.operands)}
            for index in reversed([k for k, p in enumerate(inner.parameters) if p not in read]):
                del inner.parameters[index]
                _set_operand(body, n, index, None)
            continue
        parameter = inner.parameters[0]
        users = [user for user in inner.ops.values() if parameter in user.operands]
        if inner.root != parameter and all(user.opcode == "get-tuple-element" for user in users):
            unread = set(range(len(inner.ops[parameter].shape.elements))) - {user.index for user in users}
            for index in sorted(unread, reverse=True):
                _set_operand(body, n, place, _narrowed(draft, body, body.ops[n].operands[place], index))
                _narrow_in_place(draft, inner, parameter, index)


def _is_plain_call(draft: EditableModule, op: Op) -> bool:
    return op.opcode == "call" and not op.attributes and draft.bodies[op.callees[0][1]].name == "f"


def _inlined(draft: EditableModule, body: EditableBody, n: int) -> int:
    callee = draft.bodies[body.ops[n].callees[0][1]]
    copies = dict(zip(callee.parameters, body.ops[n].operands))
    for inner in callee.live()[len(callee.parameters) :]:
        op = callee.ops[inner]
        copies[inner] = draft.add(
            body, replace(op, operands=tuple(copies[operand] for operand in op.operands))
        )
    return copies[callee.root]


def _inline(draft: EditableModule, body: EditableBody, n: int, _: int) -> None:
    _substitute(body, {n: _inlined(draft, body, n)})


def _take_branch(draft: EditableModule, body: EditableBody, n: int, index: int) -> None:
    op = body.ops[n]
    body.ops[n] = Op(
        "call", op.shape, (op.operands[index + 1],), callees=(("to_apply", _branches(op)[index]),)
    )
    _inline(draft, body, n, 0)


def _inline_all(draft: EditableModule, *_: object) -> None:
    """Of the callees that have one caller, so that nothing is copied."""
    callers = _caller_counts(draft)
    for body in draft.bodies.values():
        results: dict[int, int] = {}
        for n in body.live():
            op = body.ops[n]
            if _is_plain_call(draft, op) and callers[op.callees[0][1]] == 1:
                body.ops[n] = replace(
                    op, operands=tuple(results.get(operand, operand) for operand in op.operands)
                )
                results[n] = _inlined(draft, body, n)
        _substitute(body, results)
