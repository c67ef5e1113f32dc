"""Edits of what a program computes: types, operations, their settings, shapes, constants and wiring."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from hlodiff._edits.candidate import EditCandidate, Unexplained
from hlodiff._edits.graph import Constant, OpNode
from hlodiff._edits.pairing import NodePairing, argument_name
from hlodiff._edits.words import MINOR_LABELS, in_scope, is_heavy, tally, word
from hlodiff._wording import clipped

# Settings that restate a shape.
_SHAPE_SETTINGS = frozenset(
    [
        "slice",
        "padding",
        "dynamic_slice_sizes",
        "slice_sizes",
        "window",
        "dimensions",
        "backend_config",
        "body",
        "lhs_batch_dims",
        "rhs_batch_dims",
        "lhs_contracting_dims",
        "rhs_contracting_dims",
    ]
)
# A cast of an array this many times smaller than the largest is not where a type starts to matter.
_NEGLIGIBLE = 100
# In characters, so that an edit fits on one line of the report.
_LONGEST_TEXT = 40
_LONGEST_LITERAL = 24


def operation_edits(rest: Unexplained) -> Iterator[EditCandidate]:
    yield from _types(rest)
    rewritten = {rest.pairing.line(node) for node in rest.nodes if node.label not in MINOR_LABELS}
    yield from _added_and_removed(rest)
    reshaped = _downstream_of_new_shapes(rest.pairing)
    for before, after in rest.pairs:
        if rest.pairing.value[before] != rest.pairing.value[after] and after.label != "while":
            # On a line that computes something else, two operations of one kind are a pair only by chance.
            by_chance = rest.pairing.line(after) in rewritten
            for candidate in _changed(before, after, rest.pairing, reshaped):
                yield replace(candidate, weak=True) if by_chance else candidate


def _types(rest: Unexplained) -> Iterator[EditCandidate]:
    """A new element type spreads downstream, and brings casts with it. The edit is where it starts."""
    pairing = rest.pairing

    def retyped(node: OpNode) -> bool:
        return pairing.partner.get(node, node).element_type != node.element_type

    def follows(node: OpNode) -> bool:
        """Whether its type is a consequence: of differentiation, or of a retyped value that it meets."""
        beside = (o for user in pairing.users[node] for o in user.operands if o.label != "convert")
        return node.site.phase != "forward" or any(
            retyped(o) for o in (*node.operands, *beside) if o is not node
        )

    events: defaultdict[frozenset[str], list[tuple[OpNode, str]]] = defaultdict(list)
    for cast in rest.take(lambda n: n.label == "convert" and n.operands and not n.site.function):
        types = cast.operands[0].element_type, cast.element_type
        if types[0] != types[1]:
            events[frozenset(types)].append((cast, f"cast from {types[0]} to {types[1]} {rest.verb(cast)}"))
    for before, after in rest.pairs:
        was_cast = any(o not in pairing.partner for o in (*before.operands, *after.operands))
        if (
            retyped(after)
            and not was_cast
            and not after.site.function
            and not any(map(retyped, after.operands))
        ):
            message = f"{_typed_subject(after)} {before.element_type} -> {after.element_type}"
            events[frozenset((before.element_type, after.element_type))].append((after, message))
    for parameter in filter(retyped, pairing.after.parameters):
        change = frozenset((parameter.element_type, pairing.partner[parameter].element_type))
        if own := [event for event in events.pop(change, ()) if not follows(event[0]) and event[0].operands]:
            events[change] = own
    largest = max((node.size for alike in events.values() for node, _ in alike), default=0)
    for alike in events.values():
        size = max(node.size for node, _ in alike)
        enough = size / _NEGLIGIBLE
        start, message = min(alike, key=lambda event: (event[0].size < enough, follows(event[0])))
        others = [node for node, own in alike if own == message and not follows(node)]
        weak = size * _NEGLIGIBLE < largest or any(map(retyped, start.operands))
        # Counters and random bits widen by themselves under jax_enable_x64.
        weak = weak or (start.label != "convert" and start.element_type.startswith(("s", "u")))
        yield EditCandidate("dtype", message, [start, *others], weak)


def _typed_subject(node: OpNode) -> str:
    """The words that come before an element type, as in `cast to f32` or `matmul in f32`."""
    if node.label == "convert":
        return "cast to"
    return "array of" if node.label in MINOR_LABELS else f"{word(node)} in"


def _added_and_removed(rest: Unexplained) -> Iterator[EditCandidate]:
    pairing = rest.pairing
    functions = [
        {(pairing.line(n), n.site.function) for n in g.nodes} for g in (pairing.before, pairing.after)
    ]
    for line, every in rest.by_line(rest.take(bool)).items():
        nodes = [n for n in every if n.label not in MINOR_LABELS] or every
        known = [n for n in nodes if n.site.function and all((line, n.site.function) in f for f in functions)]
        inside = len(known) == len(nodes)
        sides = (
            ("removed", [n for n in nodes if n in rest.in_before]),
            ("added", [n for n in nodes if n not in rest.in_before]),
        )
        message = "; ".join(f"{tally(side, not inside)} {verb}" for verb, side in sides if side)
        if inside:
            message = f"inside {nodes[0].site.function.strip('_')}: {message}"
        yield EditCandidate(
            "operation", message + in_scope(nodes), nodes, weak=nodes[0].label in MINOR_LABELS
        )


def _downstream_of_new_shapes(pairing: NodePairing) -> set[OpNode]:
    below: set[OpNode] = set()
    for node in pairing.after.nodes:
        resized = pairing.partner.get(node, node).dimensions != node.dimensions
        if resized or not below.isdisjoint(node.operands):
            below.add(node)
    return below


def _changed(
    before: OpNode, after: OpNode, pairing: NodePairing, reshaped: set[OpNode]
) -> Iterator[EditCandidate]:
    derived = after.site.phase != "forward"
    same_operands = [o.dimensions for o in before.operands] == [o.dimensions for o in after.operands]
    same_shapes = same_operands and before.dimensions == after.dimensions
    was, now = dict(before.settings), dict(after.settings)
    keys = [key for key in sorted(was.keys() | now.keys()) if was.get(key) != now.get(key)]
    if not same_shapes or before.shape != after.shape:
        keys = [key for key in keys if key not in _SHAPE_SETTINGS]
    for key in keys[:1]:
        values = " -> ".join(clipped(side.get(key, "default"), _LONGEST_TEXT) for side in (was, now))
        change = "combines in another way" if key == "body" else f"{key} {values}"
        yield EditCandidate(
            "operation", f"{word(after)} {change}", [after], derived or after.label in MINOR_LABELS
        )
    if same_operands and not same_shapes and reshaped.isdisjoint(after.operands):
        weak = (
            derived or after.label == "broadcast" or any(p in reshaped for p in pairing.after.parameters[:1])
        )
        yield EditCandidate("shape", f"{word(after)} gives {before.shape} -> {after.shape}", [after], weak)
    for first, second in (
        zip(before.constants, after.constants) if before.constants != after.constants else ()
    ):
        if first and second and first.element_type == second.element_type and first != second:
            change = f"{_literal(first)} -> {_literal(second)}"
            yield EditCandidate("constant", f"constant {change}", [after], derived or after in reshaped)
            break
    if not same_operands and is_heavy(after):
        operands = (" and ".join(operand.shape for operand in node.operands[:2]) for node in (after, before))
        yield EditCandidate(
            "operation", f"{word(after)} takes {' in place of '.join(operands)}", [after], weak=True
        )
    elif not keys and before.constants == after.constants and after.label not in MINOR_LABELS:
        yield from _rewired(before, after, pairing)


def _literal(constant: Constant) -> str:
    is_one_element = "," not in constant.literal
    return clipped(constant.literal.strip("{}") if is_one_element else constant.literal, _LONGEST_LITERAL)


def _rewired(before: OpNode, after: OpNode, pairing: NodePairing) -> Iterator[EditCandidate]:
    """An operation that reads other values than it did, all of which both programs have."""
    value, partner = pairing.value, pairing.partner

    def source(node: OpNode) -> OpNode:
        while node not in partner and node.label in ("reshape", "broadcast") and node.operands:
            node = node.operands[0]
        return node

    before_sources, after_sources = (
        [source(operand) for operand in node.operands] for node in (before, after)
    )
    shared = all(o in partner and value[o] == value[partner[o]] for o in (*before_sources, *after_sources))
    if not shared or [value[o] for o in before_sources] == [value[o] for o in after_sources]:
        return
    gained, lost = (
        [_value(o) for o in own if partner[o] not in other]
        for own, other in ((after_sources, before_sources), (before_sources, after_sources))
    )
    what = (
        f"reads {gained[0]} in place of {lost[0]}"
        if gained and lost
        else "reads its operands in another order"
    )
    weak = after.site.phase != "forward" or not pairing.arguments_certain
    yield EditCandidate("wiring", f"{word(after)} {what}", [after], weak)


def _value(node: OpNode) -> str:
    if node.label == "parameter":
        return clipped(argument_name(node), _LONGEST_TEXT) or f"argument {node.number}"
    return f"the {word(node)}" + (f" of line {node.site.stack[0].line}" if node.site.stack else "")
