"""Edits of how a program runs: constraints, checkpoints, barriers, loops, callbacks and repeated code."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from hlodiff._edits.boundary import resharded
from hlodiff._edits.candidate import EditCandidate, Unexplained
from hlodiff._edits.graph import OpNode
from hlodiff._edits.model import EditKind
from hlodiff._edits.words import MINOR_LABELS, in_scope, is_heavy, tally
from hlodiff._ir.shape import element_bits
from hlodiff._ir.sources import op_name
from hlodiff._wording import counted

# What `scan` and `fori_loop` themselves put on their line: the counter, and the stacks that they fill.
_LOOP_BOOKKEEPING = MINOR_LABELS | {
    "add",
    "subtract",
    "compare",
    "select",
    "dynamic-slice",
    "dynamic-update-slice",
}
_ANNOTATION_KINDS: dict[str, EditKind] = {
    "constraint": "sharding",
    "shard_map": "sharding",
    "callback": "callback",
    "placement": "placement",
    "layout constraint": "layout",
}
# One or two lines that do more of the same are an edit of those lines. More are a layer or a block.
_FEWEST_REPEATED_LINES = 3


def structural_edits(rest: Unexplained) -> Iterator[EditCandidate]:
    """Each step takes what it explains out of `rest`, so the order matters."""
    yield from _loops(rest)
    yield from _repeats(rest)
    yield from _differentiation(rest)
    yield from _barriers(rest)
    yield from _annotations(rest)


def _loops(rest: Unexplained) -> Iterator[EditCandidate]:
    pairing = rest.pairing
    for loop in rest.take(lambda n: n.label == "while" and not n.site.function):
        trips = dict(loop.settings).get("trips")
        what = f"loop of {trips} trips" if trips else "while loop"
        yield EditCandidate("loop", f"{what} {rest.verb(loop)}", [loop], weak=loop.site.phase != "forward")
    for before, after in rest.pairs:
        if after.label == "while" and before.settings != after.settings:
            counts = [dict(loop.settings).get("trips", "an unknown number of") for loop in (before, after)]
            yield EditCandidate("loop", f"loop runs {counts[0]} -> {counts[1]} trips", [after])
    loops = (n for graph in (pairing.before, pairing.after) for n in graph.nodes if n.label == "while")
    places = {
        (pairing.line(n), n.site.stack[0].column) for n in loops if n.site.stack and not n.site.function
    }

    def is_bookkeeping(node: OpNode) -> bool:
        stack = node.site.stack
        return (
            node.label in _LOOP_BOOKKEEPING
            and bool(stack)
            and (pairing.line(node), stack[0].column) in places
        )

    rest.pairs = [
        (before, after)
        for before, after in rest.pairs
        if not is_bookkeeping(after) or after.label in MINOR_LABELS
    ]
    for nodes in rest.by_line(rest.take(is_bookkeeping)).values():
        more = sum(-1 if n in rest.in_before else 1 for n in nodes if n.label == "carried")
        what = counted(abs(more), "more array" if more > 0 else "fewer array")
        change = f"carries {what}" if more else "indexes its arrays in another way"
        yield EditCandidate("loop", f"the loop {change}", nodes, weak=True, generated=not more)


def _repeats(rest: Unexplained) -> Iterator[EditCandidate]:
    """Many lines that each do the same as before, more or less often: a layer added, a loop unrolled."""
    kept = Counter((rest.pairing.line(n), n.label) for _, n in rest.pairs if n.site.phase == "forward")
    work = [
        n for n in rest.nodes if n.site.phase == "forward" and n.label not in MINOR_LABELS and n.site.stack
    ]
    for removed in (False, True):
        lines = {
            line: nodes
            for line, nodes in rest.by_line(work).items()
            if all((n in rest.in_before) == removed and kept[line, n.label] for n in nodes)
        }
        if len(lines) < _FEWEST_REPEATED_LINES:
            continue
        extra = Counter((line, n.label) for line, nodes in lines.items() for n in nodes)
        ratios = Counter(round((kept[key] + count) / kept[key], 2) for key, count in extra.items())
        ratio = ratios.most_common(1)[0][0]
        nodes = [node for nodes in lines.values() for node in nodes]
        scopes = {n.site.scope for pair in rest.pairs for n in pair}
        where = in_scope([n for n in nodes if n.site.scope and n.site.scope not in scopes])
        change = f"{1 / ratio:.2g}" if removed else f"{ratio:g}"
        message = f"the code of {len(lines)} lines is traced {change} times as often{where}"
        rest.take(lambda n, lines=lines: rest.pairing.line(n) in lines)  # type: ignore[misc]
        yield EditCandidate("repeat", message, sorted(nodes, key=lambda n: not is_heavy(n)))


def _differentiation(rest: Unexplained) -> Iterator[EditCandidate]:
    """Differentiation writes the backward pass and the recomputation, on the lines of the forward pass."""
    pairing = rest.pairing
    every = (*pairing.before.nodes, *pairing.after.nodes)
    forward_lines = {pairing.line(n) for n in every if n.site.phase == "forward"}
    # jax.checkpoint marks each value that its policy saves with one of these.
    saved = rest.take(lambda n: n.label == "reduce-precision" and _keeps_precision(n))
    edited = {
        pairing.line(n) for n in rest.nodes if n.site.phase == "forward" and n.label not in MINOR_LABELS
    }
    recomputes = [
        any(n.site.phase == "recomputation" for n in g.nodes) for g in (pairing.before, pairing.after)
    ]
    derived = rest.take(
        lambda n: n.site.phase != "forward" and n.label != "opt-barrier" and pairing.line(n) in forward_lines
    )
    if recomputes[0] == recomputes[1]:
        derived = [n for n in derived if pairing.line(n) not in edited]
    derived = sorted((n for n in derived if n.label not in MINOR_LABELS), key=lambda n: not is_heavy(n))
    again = [n for n in derived if n.site.phase == "recomputation"]
    # A change of policy can move light operations alone, but so can any edit nearby.
    sure = recomputes[0] != recomputes[1] or bool(saved) or any(map(is_heavy, again))
    if again:
        now, no_longer = ([n for n in again if (n in rest.in_before) == removed] for removed in (False, True))
        parts = [
            f"{when} recomputes {tally(ns)}" for when, ns in (("now", now), ("no longer", no_longer)) if ns
        ]
        verb = "changed" if recomputes[0] == recomputes[1] else "added" if recomputes[1] else "removed"
        barriers = rest.take(lambda n: sure and _guards_checkpoint(n))
        message = f"jax.checkpoint {verb}: the backward pass {', and '.join(parts)}"
        yield EditCandidate("checkpoint", message, [*barriers, *again], weak=not sure)
    if again and sure:  # what is saved for the backward pass is worked out in the forward pass
        lines = {pairing.line(n) for n in again}
        rest.take(lambda n: pairing.line(n) in lines and not is_heavy(n) and _only_saved(n, rest))
    if backward := [n for n in derived if n.site.phase == "backward"]:
        parts = [
            f"{verb} {tally(nodes)}"
            for verb, removed in (("gains", False), ("loses", True))
            if (nodes := [n for n in backward if (n in rest.in_before) == removed])
        ]
        weak = not any(map(is_heavy, backward)) or bool(again and sure)
        yield EditCandidate("operation", f"the backward pass {' and '.join(parts)}", backward, weak)


def _keeps_precision(node: OpNode) -> bool:
    bits = [int(value) for key, value in node.settings if key.endswith("_bits") and value.isdecimal()]
    return sum(bits) + 1 == element_bits(node.element_type)  # exponent, mantissa and sign


def _only_saved(node: OpNode, rest: Unexplained) -> bool:
    """Whether a value is computed only to be saved for the backward pass."""
    queue, seen = [node], {node}
    for value in queue:
        for user in rest.pairing.users[value]:
            if user.site.phase == "forward" and user not in seen:
                if user in rest.pairing.partner and user.label not in _LOOP_BOOKKEEPING - {"add", "subtract"}:
                    return False
                if user not in rest.pairing.partner:
                    seen.add(user)
                    queue.append(user)
    return True


def _guards_checkpoint(node: OpNode) -> bool:
    names = op_name(node.instruction.metadata)
    return node.label == "opt-barrier" and ("checkpoint" in names or "remat" in names)


def _barriers(rest: Unexplained) -> Iterator[EditCandidate]:
    for nodes in rest.by_line(rest.take(lambda n: n.label == "opt-barrier")).values():
        for verb in ("removed", "added"):
            if alike := [n for n in nodes if rest.verb(n) == verb]:
                whose = " of jax.checkpoint (prevent_cse)" if _guards_checkpoint(alike[0]) else ""
                what = counted(len(alike), "optimization barrier")
                yield EditCandidate("barrier", f"{what}{whose} {verb}", alike)


def _annotations(rest: Unexplained) -> Iterator[EditCandidate]:
    users = rest.pairing.users
    # GSPMD writes a shard_map's specs as constraints around it.
    rest.take(lambda n: n.label == "constraint" and any(u.label.startswith("shard_map") for u in users[n]))
    rest.take(lambda n: n.label == "shard_map end")
    for node in rest.take(lambda n: n.label in _ANNOTATION_KINDS):
        inside = " inside a loop" if node.loop and node.label == "callback" else ""
        yield EditCandidate(
            _ANNOTATION_KINDS[node.label], f"{_annotation_text(node)} {rest.verb(node)}{inside}", [node]
        )
    for before, after in rest.pairs:
        if after.label == "constraint" and (change := resharded(before.sharding, after.sharding)):
            yield EditCandidate("sharding", f"sharding constraint {change}", [after])
        elif after.label == "shard_map" and before.settings != after.settings:
            yield EditCandidate(
                "sharding", "shard_map has other specs", [after], weak=rest.pairing.mixed_partitioners
            )
        elif after.label == "placement" and _annotation_text(before) != _annotation_text(after):
            yield EditCandidate(
                "placement", f"{_annotation_text(before)} -> {_annotation_text(after)}", [after]
            )
    rest.pairs = [
        (before, after)
        for before, after in rest.pairs
        if after.label not in (*_ANNOTATION_KINDS, "shard_map end")
    ]


def _annotation_text(node: OpNode) -> str:
    if node.label == "constraint":
        spec = str(node.sharding)
        return f"sharding constraint {spec if spec.startswith('P(') else f'({spec})'}"
    if node.label == "callback":
        name = op_name(node.instruction.metadata).partition("[")[0].rpartition("/")[2]
        return f"host callback ({name})" if name else "host callback"
    if node.label == "placement":
        memory = re.search(r'placement="(\w+)"', dict(node.settings).get("attributes", ""))
        return f"move to {memory[1] if memory else 'other'} memory"
    return node.label
