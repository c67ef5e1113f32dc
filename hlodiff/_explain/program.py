"""Changes to the program's inputs, literals and size. Between steps, each of these means a recompile."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from hlodiff._explain.context import Change, Lead, Rule, present
from hlodiff._ir.model import Instruction
from hlodiff._ir.shape import Shape
from hlodiff._ir.sources import op_name
from hlodiff._wording import clipped, counted, listed, size

_SMALL_LITERAL = 16  # elements
_LEAST_GROWTH = 20  # operations
# What follows from other input sizes or types, and so says nothing of its own.
_FOLLOWS_FROM_INPUTS = (
    "costlier-lowering",
    "peak-memory-grew",
    "dtype-widened",
    "constant-baked-in",
    "trip-count-grew",
    "kernel-slower",
)


def _sure_parameter_pairs(change: Change) -> list[tuple[Instruction, Instruction]]:
    """Where parameters came or went, two that share neither type and rank nor dimensions are not one."""
    pairs = list(change.alignment.parameter_pairs().items())
    counts = [len(side.program.module.entry.parameters) for side in (change.old, change.new)]
    return pairs if counts[0] == counts[1] else [(a, b) for a, b in pairs if _related(a.shape, b.shape)]


def _related(old: Shape, new: Shape) -> bool:
    same_kind = old.element_type == new.element_type and len(old.dimensions) == len(new.dimensions)
    return same_kind or old.dimensions == new.dimensions


def _changed_parameters(change: Change, differs: Callable[[Shape, Shape], bool], what: str) -> Iterator[Lead]:
    pairs = [pair for pair in _sure_parameter_pairs(change) if differs(pair[0].shape, pair[1].shape)]
    if not pairs:
        return
    pairs.sort(key=lambda pair: -pair[1].shape.bytes)
    entry, program = change.new.program.module.entry, change.new.program
    readers = [program.kernel_of[u] for u in entry.users.get(pairs[0][1], ()) if u in program.kernel_of]
    before, after = change.old.total_bytes, change.new.total_bytes
    described = (f"{_argument(new)} {old.shape.logical} -> {new.shape.logical}" for old, new in pairs)
    yield Lead(
        f"{counted(len(pairs), 'parameter')} changed {what}: {listed(described)}.",
        tuple(readers[:1]),
        after - before,
        "by-cost" if sum(new.shape.bytes - old.shape.bytes for old, new in pairs) > 0 else "hint",
        kind=listed(f"{old.shape.logical}{new.shape.logical}" for old, new in pairs),
        effects=(
            f"{len(change.differing)} of {len(change.alignment.groups)} kernel groups differ; "
            f"estimated traffic goes from {size(before)} to {size(after)}.",
        ),
    )


def _argument(parameter: Instruction) -> str:
    name = op_name(parameter.metadata)
    return name if name and "xla__" not in name else parameter.name


def _dimensions(shape: Shape) -> list[str]:
    return [leaf.logical.partition("[")[2] for _, leaf in shape.leaves()]


def _types(shape: Shape) -> list[str]:
    return [leaf.element_type for _, leaf in shape.leaves()]


def _other_shapes(change: Change) -> Iterator[Lead]:
    return _changed_parameters(
        change, lambda old, new: old != new and _dimensions(old) != _dimensions(new), "shape"
    )


def _other_types(change: Change) -> Iterator[Lead]:
    return _changed_parameters(
        change, lambda old, new: old != new and set(_types(old)) != set(_types(new)), "type"
    )


def _other_literals(change: Change) -> Iterator[Lead]:
    leaf = ("constant", "parameter")
    pairs = change.changed_values
    only_leaves = all(
        (p.before and p.after and not [d for d in p.differences if "trip_count" not in d.what])
        or all(i.opcode in leaf for i in (p.before, p.after) if i)
        for p in pairs
    )
    for old, new, kernel in change.alignment.swapped_leaves():
        if new.opcode != "constant" or new.shape.count > _SMALL_LITERAL:
            continue
        value = clipped(new.form.argument, 40)
        if old.opcode == "parameter":
            message = (
                f"The value {value} is baked in as {new.name}, "
                f"where the other build takes parameter {old.form.argument}."
            )
        elif only_leaves:
            message = f"The literal of {new.name} is {value} in place of {clipped(old.form.argument, 40)}."
        else:
            continue
        yield Lead(
            message, present(kernel), 0, "hint", focus=new, kind=f"{old.form.literal} -> {new.form.literal}"
        )


def _grown(change: Change) -> Iterator[Lead]:
    matching = change.alignment.matching
    if matching is None or len(matching.after) < len(matching.before) + _LEAST_GROWTH:
        return
    # Values and not instructions, so that more cloning into fusions does not pass for growth.
    olds, news = ([d for d, a in zip(v.details, v.arguments) if a] for v in (matching.before, matching.after))
    if len(news) < max(1.5 * len(olds), len(olds) + _LEAST_GROWTH):
        return
    known = set(matching.before.labels)
    repeated = [label in known for label, a in zip(matching.after.labels, matching.after.arguments) if a]
    if sum(repeated) - len(olds) < 0.8 * (len(news) - len(olds)):
        return
    added = tuple(k for g in change.differing if not g.before for k in g.after)
    sizes = change.old.program.module.size, change.new.program.module.size
    more_work = change.new.total_bytes > 1.1 * change.old.total_bytes
    unrolled = _unrolled_loop(change) if change.new.total_bytes < 1.5 * change.old.total_bytes else ""
    yield Lead(
        f"The graph has {len(news):,} operations in place of {len(olds):,} "
        f"({sizes[1]:,} instructions in place of {sizes[0]:,}), "
        "and the extra ones repeat what is there. "
        f"That costs compile time{', and run time too' if more_work else ''}.",
        added[-3:],
        max(0, change.new.total_bytes - change.old.total_bytes),
        "hint" if unrolled else "warning",
        advice="Unrolling can run faster. If compiling takes too long, unroll less." if unrolled else "",
        effects=(unrolled,) if unrolled else (),
        explains=added,
    )


def _unrolled_loop(change: Change) -> str:
    """A sentence on a loop that makes fewer trips."""
    for _, loop, before, after in change.loop_pairs():
        if after < before:
            return f"{loop.name} is unrolled: it makes {counted(after, 'trip')} in place of {before:,}."
    return ""


SHAPE_CHANGED = Rule(
    "shape-changed",
    "Each new shape compiles anew, and timings no longer compare. If it is not intended, pad to fixed sizes.",
    changes=_other_shapes,
    directed=False,
    explains_rules=_FOLLOWS_FROM_INPUTS,
)
DTYPE_CHANGED = Rule(
    "dtype-changed",
    "Each new type compiles anew. If it is not intended, cast the argument, and check jax_enable_x64.",
    changes=_other_types,
    directed=False,
    explains_rules=_FOLLOWS_FROM_INPUTS,
)
CONSTANT_BAKED_IN = Rule(
    "constant-baked-in",
    "Each new value compiles anew. "
    "Pass it as an array argument, not as a static or closed-over Python value.",
    changes=_other_literals,
    directed=False,
)
GRAPH_GROWTH = Rule(
    "graph-growth",
    "Use jax.lax.scan in place of a Python loop. In PyTorch/XLA, end each step with torch_xla.sync().",
    changes=_grown,
    explains_rules=("peak-memory-grew", "costlier-lowering"),
)
