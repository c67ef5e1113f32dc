"""The ways to make a module smaller. Each leaves valid HLO, which need not compute the same."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from hlodiff._experiments.sketch import Body, Op, Port, Sketch
from hlodiff._ir.form import ELIDED
from hlodiff._ir.shape import tuple_shape

_SMALL_CONSTANT = 16  # elements; a larger one may be the user's data


class Move(NamedTuple):
    edit: Callable[[Sketch, Body, int, int], None]
    body: int
    op: int = 0
    element: int = 0  # of a tuple

    @property
    def names_a_value(self) -> bool:
        """Then it means the same after other moves. A tuple index may not."""
        return self.edit in (_cut, _skip_near, _skip_far, _make_root, _inline, _take_branch)

    def applied(self, sketch: Sketch) -> Sketch:
        edited = sketch.copy()
        self.edit(edited, edited.bodies[self.body], self.op, self.element)
        edited.tidy()
        return edited


def without_large_constants(sketch: Sketch) -> Sketch:
    stripped = sketch.copy()
    for body in stripped.bodies.values():
        large = [
            n
            for n, op in body.ops.items()
            if op.opcode == "constant" and (op.shape.count > _SMALL_CONSTANT or op.argument == ELIDED)
        ]
        _substitute(body, {n: stripped.stand_in(body, body.ops[n].shape) for n in large})
    stripped.tidy()
    return stripped


def moves(sketch: Sketch) -> Iterator[Move]:
    callers = Counter(
        callee for body in sketch.bodies.values() for op in body.ops.values() for _, callee in op.callees
    )
    fixed, counters = _loop_control(sketch)
    entry_number = next(reversed(sketch.bodies))
    yield Move(_inline_all, entry_number)
    for index in range(len(sketch.results) if len(sketch.results) > 1 else 0):
        yield from (Move(edit, entry_number, 0, index) for edit in (_drop_result, _keep_result))
    for number, body in sketch.bodies.items():
        for n, op in body.ops.items():
            own_callees = all(callers[callee] == 1 for _, callee in op.callees)
            if op.opcode == "while" and own_callees:
                yield from (Move(_drop_carry, number, n, k) for k in _indices(op) if (n, k) not in counters)
            elif op.opcode in ("call", "conditional") and own_callees:
                yield from (Move(_drop_output, number, n, k) for k in _indices(op))
                yield Move(_drop_unread_inputs, number, n)
            if op.opcode == "conditional":
                yield from (Move(_take_branch, number, n, k) for k in range(len(op.callees)))
            if _is_plain_call(sketch, op):
                yield Move(_inline, number, n)
            if n in fixed or op.opcode in ("parameter", "constant"):
                continue
            yield from (Move(edit, number, n) for edit in (_cut, _skip_near, _skip_far))
            if number == entry_number and not op.shape.is_tuple:
                yield Move(_make_root, number, n)


def _indices(op: Op) -> range:
    return range(len(op.shape.elements) if len(op.shape.elements) > 1 else 0)


def _loop_control(sketch: Sketch) -> tuple[set[int], set[tuple[int, int]]]:
    """The ops and the carried scalars that decide when a loop ends. With them, the result can be run."""
    fixed: set[int] = set()
    counters: set[tuple[int, int]] = set()
    for body in sketch.bodies.values():
        for n, op in body.ops.items():
            if op.opcode != "while":
                continue
            condition, loop = (sketch.bodies[dict(op.callees)[key]] for key in ("condition", "body"))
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


def _scalars_behind(body: Body, start: int) -> set[int]:
    found, pending = set(), [start]
    while pending:
        n = pending.pop()
        if n not in found and not (body.ops[n].shape.dimensions or body.ops[n].shape.is_tuple):
            found.add(n)
            pending += body.ops[n].operands
    return found


def _substitute(body: Body, new: dict[int, int]) -> None:
    for n, op in body.ops.items():
        if not new.keys().isdisjoint(op.operands):
            body.ops[n] = replace(op, operands=tuple(new.get(operand, operand) for operand in op.operands))
    body.root = new.get(body.root, body.root)


def _cut(sketch: Sketch, body: Body, n: int, _: int) -> None:
    _substitute(body, {n: sketch.stand_in(body, body.ops[n].shape)})


def _alike_ancestors(body: Body, n: int) -> list[int]:
    """Nearest first."""
    order, seen = [n], {n}
    for reached in order:
        fresh = [operand for operand in dict.fromkeys(body.ops[reached].operands) if operand not in seen]
        seen.update(fresh)
        order += fresh
    return [other for other in order[1:] if body.ops[other].shape.logical == body.ops[n].shape.logical]


def _skip_near(_: Sketch, body: Body, n: int, __: int) -> None:
    _substitute(body, {n: [*_alike_ancestors(body, n), n][0]})


def _skip_far(_: Sketch, body: Body, n: int, __: int) -> None:
    _substitute(body, {n: [n, *_alike_ancestors(body, n)][-1]})


def _make_root(sketch: Sketch, body: Body, n: int, _: int) -> None:
    body.root, sketch.results = n, [Port(free=True)]


def _keep_result(sketch: Sketch, body: Body, _: int, index: int) -> None:
    body.root, sketch.results = sketch.element(body, body.root, index), [sketch.results[index]]
    if body.ops[body.root].shape.is_tuple:
        body.root = sketch.tuple_of(body, [body.root])


def _drop_result(sketch: Sketch, body: Body, _: int, index: int) -> None:
    body.root = _narrowed(sketch, body, body.root, index)
    del sketch.results[index]


def _narrowed(sketch: Sketch, body: Body, n: int, index: int) -> int:
    """The tuple without one element."""
    kept = [k for k in range(len(body.ops[n].shape.elements)) if k != index]
    return sketch.tuple_of(body, [sketch.element(body, n, k) for k in kept])


def _narrow_in_place(sketch: Sketch, body: Body, n: int, index: int) -> None:
    """Takes an element out of an op's result. Its readers get a stand-in for it."""
    op = body.ops[n]
    elements = op.shape.elements
    whole = sketch.add(body, Op("tuple", op.shape))
    _substitute(body, {n: whole})
    # A tuple's sharding has an entry for each element.
    attributes = tuple(a for a in op.attributes if "sharding" not in f"{a}")
    body.ops[n] = replace(
        op, shape=tuple_shape(elements[:index] + elements[index + 1 :]), attributes=attributes
    )
    parts = [sketch.element(body, n, k) for k in range(len(elements) - 1)]
    parts.insert(index, sketch.stand_in(body, elements[index]))
    body.ops[whole] = Op("tuple", op.shape, tuple(parts))


def _set_operand(body: Body, n: int, place: int, operand: int | None) -> None:
    old = body.ops[n].operands
    body.ops[n] = replace(
        body.ops[n], operands=(*old[:place], *(() if operand is None else (operand,)), *old[place + 1 :])
    )


def _drop_output(sketch: Sketch, body: Body, n: int, index: int) -> None:
    for key, callee in body.ops[n].callees:
        if key != "condition":
            inner = sketch.bodies[callee]
            inner.root = _narrowed(sketch, inner, inner.root, index)
    _narrow_in_place(sketch, body, n, index)


def _drop_carry(sketch: Sketch, body: Body, n: int, index: int) -> None:
    _set_operand(body, n, 0, _narrowed(sketch, body, body.ops[n].operands[0], index))
    _drop_output(sketch, body, n, index)
    for _, callee in body.ops[n].callees:
        _narrow_in_place(sketch, sketch.bodies[callee], sketch.bodies[callee].parameters[0], index)


def _branches(op: Op) -> list[int]:
    """In the order of their operands, which follow the one that chooses among them."""
    return [callee for key, callee in sorted(op.callees, key=lambda c: c[0] == "false_computation")]


def _drop_unread_inputs(sketch: Sketch, body: Body, n: int, _: int) -> None:
    """Of a call its parameters, and of a conditional the elements of each branch's tuple."""
    op = body.ops[n]
    for place, callee in enumerate(_branches(op), 1):
        inner = sketch.bodies[callee]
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
                _set_operand(body, n, place, _narrowed(sketch, body, body.ops[n].operands[place], index))
                _narrow_in_place(sketch, inner, parameter, index)


def _is_plain_call(sketch: Sketch, op: Op) -> bool:
    return op.opcode == "call" and not op.attributes and sketch.bodies[op.callees[0][1]].name == "f"


def _inlined(sketch: Sketch, body: Body, n: int) -> int:
    callee = sketch.bodies[body.ops[n].callees[0][1]]
    copies = dict(zip(callee.parameters, body.ops[n].operands))
    for inner in callee.live()[len(callee.parameters) :]:
        op = callee.ops[inner]
        copies[inner] = sketch.add(
            body, replace(op, operands=tuple(copies[operand] for operand in op.operands))
        )
    return copies[callee.root]


def _inline(sketch: Sketch, body: Body, n: int, _: int) -> None:
    _substitute(body, {n: _inlined(sketch, body, n)})


def _take_branch(sketch: Sketch, body: Body, n: int, index: int) -> None:
    op = body.ops[n]
    body.ops[n] = Op(
        "call", op.shape, (op.operands[index + 1],), callees=(("to_apply", _branches(op)[index]),)
    )
    _inline(sketch, body, n, 0)


def _inline_all(sketch: Sketch, *_: object) -> None:
    """Of the callees that have one caller, so that nothing is copied."""
    callers = Counter(
        callee for body in sketch.bodies.values() for op in body.ops.values() for _, callee in op.callees
    )
    for body in sketch.bodies.values():
        results: dict[int, int] = {}
        for n in body.live():
            op = body.ops[n]
            if _is_plain_call(sketch, op) and callers[op.callees[0][1]] == 1:
                body.ops[n] = replace(
                    op, operands=tuple(results.get(operand, operand) for operand in op.operands)
                )
                results[n] = _inlined(sketch, body, n)
        _substitute(body, results)
