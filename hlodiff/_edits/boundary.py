"""Edits at a program's edge: its devices, arguments, donations and results. These have no line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from hlodiff._edits.candidate import EditCandidate
from hlodiff._edits.graph import InlinedGraph, OpNode
from hlodiff._edits.model import EditKind
from hlodiff._edits.pairing import NodePairing, argument_name
from hlodiff._ir.donations import donations
from hlodiff._ir.shardings import Sharding, mesh_of
from hlodiff._wording import clipped, counted

_LONGEST_NAME = 60  # characters; the path of a parameter in a pytree can fill a line


def boundary_edits(pairing: NodePairing) -> Iterator[EditCandidate]:
    yield from _devices(pairing)
    yield from _arguments(pairing)
    yield from _donations(pairing)
    yield from _results(pairing)


def _devices(pairing: NodePairing) -> Iterator[EditCandidate]:
    modules = pairing.before.module, pairing.after.module
    meshes = [", ".join(f"{name}={size}" for name, size in mesh_of(module)) for module in modules]
    counts = [[m.normalized.get(key, "1") for m in modules] for key in ("num_partitions", "replica_count")]
    several = any(size > 1 for module in modules for _, size in mesh_of(module))
    if several and all(meshes) and meshes[0] != meshes[1]:
        yield EditCandidate("devices", f"mesh ({meshes[0]}) -> ({meshes[1]})", pairing.after.parameters)
        return
    for (before, after), noun in zip(counts, ("devices", "replicas")):
        if before != after:
            yield EditCandidate("devices", f"{before} -> {after} {noun}", pairing.after.parameters)


def resharded(before: Sharding | None, after: Sharding | None) -> str:
    """`a -> b`, or nothing if the two are one sharding or only the mesh beneath them differs."""
    if before is None or after is None:
        return ""
    if before.axes is not None and after.axes is not None:
        return "" if before.axes == after.axes or str(before) == str(after) else f"{before} -> {after}"
    # Releases differ in how they write `replicated`.
    if before.text == after.text or not (before.ways or after.ways):
        return ""
    before, after = Sharding(before.text), Sharding(after.text)  # both without axis names
    return f"{before} -> {after}" if str(before) != str(after) else f"{before}, now over other devices"


def _name(node: OpNode) -> str:
    if node.label == "output":
        return f"result {node.number}"
    return f"argument {clipped(argument_name(node), _LONGEST_NAME) or node.number}"


def _folded(kind: EditKind, changes: list[tuple[OpNode, str]]) -> Iterator[EditCandidate]:
    """One edit that names the largest array, and counts the rest."""
    if changes:
        node, change = max(changes, key=lambda change: change[0].size)
        noun = "more result" if node.label == "output" else "more argument"
        rest = f" (and {counted(len(changes) - 1, noun)})" if len(changes) > 1 else ""
        yield EditCandidate(kind, f"{_name(node)} {change}{rest}", [node for node, _ in changes])


def _arguments(pairing: NodePairing) -> Iterator[EditCandidate]:
    changes: defaultdict[tuple[EditKind, str], list[tuple[OpNode, str]]] = defaultdict(list)
    for before in pairing.before.parameters:
        if before not in pairing.partner:
            changes["signature", "removed"].append((before, f"{before.shape} removed"))
    for after in pairing.after.parameters:
        if after not in pairing.partner:
            changes["signature", "added"].append((after, f"{after.shape} added"))
            continue
        before = pairing.partner[after]
        if before.dimensions != after.dimensions:
            changes["shape", ""].append((after, f"{before.shape} -> {after.shape}"))
        elif before.shape != after.shape:
            changes["dtype", after.element_type].append((after, f"{before.shape} -> {after.shape}"))
        elif before.instruction.shape.physical_order != after.instruction.shape.physical_order:
            changes["layout", ""].append(
                (after, f"layout {before.instruction.shape} -> {after.instruction.shape}")
            )
        if change := resharded(before.sharding, after.sharding):
            changes["sharding", ""].append((after, f"sharding {change}"))
    for (kind, _), alike in changes.items():
        yield from _folded(kind, alike)


def _donated(graph: InlinedGraph) -> set[OpNode]:
    given = {(parameter, path) for parameter, path in donations(graph.module)}
    places = ((p, path) for p in graph.module.entry.parameters for path, _ in p.shape.leaves())
    return {node for node, place in zip(graph.parameters, places) if place in given}


def _donations(pairing: NodePairing) -> Iterator[EditCandidate]:
    donated = _donated(pairing.before) | _donated(pairing.after)
    kept = [p for p in pairing.after.parameters if p in pairing.partner]
    changed = [p for p in kept if (p in donated) != (pairing.partner[p] in donated)]
    yield from _folded("donation", [(p, "is no longer donated") for p in changed if p not in donated])
    yield from _folded("donation", [(p, "is now donated") for p in changed if p in donated])


def _has_sharding(output: OpNode) -> bool:
    """In a tuple, a result left to the compiler reads `replicated`. Only a missing sharding is certain."""
    return bool(output.sharding and output.sharding.text)


def _results(pairing: NodePairing) -> Iterator[EditCandidate]:
    before_outputs, after_outputs = pairing.before.outputs, pairing.after.outputs
    if len(before_outputs) == len(after_outputs):
        has_sharded_argument = any(p.sharding and p.sharding.ways for p in pairing.after.parameters)
        changes = []
        for before, after in zip(before_outputs, after_outputs):
            change = resharded(before.sharding, after.sharding)
            # Asking for a replicated result is an edit, although an argument is replicated without asking.
            if not change and has_sharded_argument and _has_sharding(before) != _has_sharding(after):
                change = f"{before.sharding} -> {after.sharding}"
            if change:
                changes.append((after, f"sharding {change}"))
        yield from _folded("sharding", changes)
        return
    longer, verb = (
        (after_outputs, "added") if len(after_outputs) > len(before_outputs) else (before_outputs, "removed")
    )
    # Their number is certain, but not which they are, so the last unpaired ones are named.
    extra = [node for node in longer if node not in pairing.partner][
        -abs(len(after_outputs) - len(before_outputs)) :
    ]
    yield from _folded("signature", [(node, f"{node.shape} {verb}") for node in extra])
