"""Edits at a program's edge: its devices, arguments, donations and results. These have no line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from hlodiff._edits.candidate import Candidate
from hlodiff._edits.graph import Graph, Node
from hlodiff._edits.model import EditKind
from hlodiff._edits.pairing import Pairing, argument_name
from hlodiff._ir.donations import donations
from hlodiff._ir.shardings import Sharding, mesh_of
from hlodiff._wording import clipped, counted


def boundary_edits(pairing: Pairing) -> Iterator[Candidate]:
    yield from _devices(pairing)
    yield from _arguments(pairing)
    yield from _donations(pairing)
    yield from _results(pairing)


def _devices(pairing: Pairing) -> Iterator[Candidate]:
    modules = pairing.before.module, pairing.after.module
    meshes = [", ".join(f"{name}={size}" for name, size in mesh_of(module)) for module in modules]
    counts = [[m.meaning.get(key, "1") for m in modules] for key in ("num_partitions", "replica_count")]
    several = any(size > 1 for module in modules for _, size in mesh_of(module))
    if several and all(meshes) and meshes[0] != meshes[1]:
        yield Candidate("devices", f"mesh ({meshes[0]}) -> ({meshes[1]})", pairing.after.parameters)
        return
    for (old, new), noun in zip(counts, ("devices", "replicas")):
        if old != new:
            yield Candidate("devices", f"{old} -> {new} {noun}", pairing.after.parameters)


def resharded(old: Sharding | None, new: Sharding | None) -> str:
    """`a -> b`, or nothing if the two are one sharding or only the mesh beneath them differs."""
    if old is None or new is None:
        return ""
    if old.axes is not None and new.axes is not None:
        return "" if old.axes == new.axes or str(old) == str(new) else f"{old} -> {new}"
    if old.text == new.text or not (old.ways or new.ways):  # releases differ in writing `replicated`
        return ""
    old, new = Sharding(old.text), Sharding(new.text)  # in like words
    return f"{old} -> {new}" if str(old) != str(new) else f"{old}, now over other devices"


def _name(node: Node) -> str:
    if node.label == "output":
        return f"result {node.number}"
    return f"argument {clipped(argument_name(node), 60) or node.number}"


def _folded(kind: EditKind, changes: list[tuple[Node, str]]) -> Iterator[Candidate]:
    """One edit that names the largest array, and counts the rest."""
    if changes:
        node, change = max(changes, key=lambda change: change[0].size)
        noun = "more result" if node.label == "output" else "more argument"
        rest = f" (and {counted(len(changes) - 1, noun)})" if len(changes) > 1 else ""
        yield Candidate(kind, f"{_name(node)} {change}{rest}", [node for node, _ in changes])


def _arguments(pairing: Pairing) -> Iterator[Candidate]:
    changes: defaultdict[tuple[EditKind, str], list[tuple[Node, str]]] = defaultdict(list)
    for old in pairing.before.parameters:
        if old not in pairing.partner:
            changes["signature", "removed"].append((old, f"{old.shape} removed"))
    for new in pairing.after.parameters:
        if new not in pairing.partner:
            changes["signature", "added"].append((new, f"{new.shape} added"))
            continue
        old = pairing.partner[new]
        if old.dimensions != new.dimensions:
            changes["shape", ""].append((new, f"{old.shape} -> {new.shape}"))
        elif old.shape != new.shape:
            changes["dtype", new.element_type].append((new, f"{old.shape} -> {new.shape}"))
        elif old.instruction.shape.physical_order != new.instruction.shape.physical_order:
            changes["layout", ""].append((new, f"layout {old.instruction.shape} -> {new.instruction.shape}"))
        if change := resharded(old.sharding, new.sharding):
            changes["sharding", ""].append((new, f"sharding {change}"))
    for (kind, _), alike in changes.items():
        yield from _folded(kind, alike)


def _donated(graph: Graph) -> set[Node]:
    given = {(parameter, path) for parameter, path in donations(graph.module)}
    places = ((p, path) for p in graph.module.entry.parameters for path, _ in p.shape.leaves())
    return {node for node, place in zip(graph.parameters, places) if place in given}


def _donations(pairing: Pairing) -> Iterator[Candidate]:
    donated = _donated(pairing.before) | _donated(pairing.after)
    kept = [p for p in pairing.after.parameters if p in pairing.partner]
    changed = [p for p in kept if (p in donated) != (pairing.partner[p] in donated)]
    yield from _folded("donation", [(p, "is no longer donated") for p in changed if p not in donated])
    yield from _folded("donation", [(p, "is now donated") for p in changed if p in donated])


def _is_set(output: Node) -> bool:
    """A tuple spells a result that is left to the compiler as `replicated`, so only its absence tells."""
    return bool(output.sharding and output.sharding.text)


def _results(pairing: Pairing) -> Iterator[Candidate]:
    olds, news = pairing.before.outputs, pairing.after.outputs
    if len(olds) == len(news):
        changes = [(new, resharded(old.sharding, new.sharding)) for old, new in zip(olds, news)]
        # Asking for a replicated result is an edit, although an argument is replicated without asking.
        spread = any(p.sharding and p.sharding.ways for p in pairing.after.parameters)
        changes = [
            (
                new,
                change
                or (f"{old.sharding} -> {new.sharding}" if spread and _is_set(old) != _is_set(new) else ""),
            )
            for old, (new, change) in zip(olds, changes)
        ]
        yield from _folded("sharding", [(new, f"sharding {change}") for new, change in changes if change])
        return
    longer, verb = (news, "added") if len(news) > len(olds) else (olds, "removed")
    # Which ones they are is less sure than how many.
    extra = [node for node in longer if node not in pairing.partner][-abs(len(news) - len(olds)) :]
    yield from _folded("signature", [(node, f"{node.shape} {verb}") for node in extra])
