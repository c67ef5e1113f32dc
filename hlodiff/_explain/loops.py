"""Loops that are new or longer, and kernels that run more often."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.context import Change, Costed, Lead, Rule
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.loops import trip_count
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import IRREGULAR
from hlodiff._wording import counted


def _inside(side: Costed, loop: Kernel) -> tuple[Kernel, ...]:
    found = {loop: None}
    for kernel in side.program.kernels[loop.index + 1 :]:
        if kernel.parent not in found:
            break
        found[kernel] = None
    return tuple(found)


def _new_loops(change: Change) -> Iterator[Lead]:
    if len(change.new.holding("while")) <= len(change.old.holding("while")):
        return
    fewer = {o for o in IRREGULAR if len(change.old.holding(o)) > len(change.new.holding(o))}
    for loop in change.new.holding("while"):
        if any(k.instruction.opcode == "while" for k in change.counterparts([loop])):
            continue
        inside = _inside(change.new, loop)
        # A loop that still holds such operations is the program's own, and the other side has unrolled it.
        gone = fewer.difference(*map(change.new.opcodes, inside))
        olds = [k for k in change.counterparts(inside) if k.role == "work"]
        expanded = _expanded_from(change, loop, olds, gone)
        if expanded:
            old, opcode = expanded[0], expanded[1].opcode
        elif olds:
            old, opcode = olds[-1], ""
        else:
            continue
        trips = trip_count(loop.instruction)
        length = "an unknown number of trips" if trips is None else counted(trips, "trip")
        what = f"a single {opcode}" if expanded else "straight-line code"
        yield Lead(
            f"{loop.name}, a loop of {length} with {counted(len(inside) - 1, 'kernel')} each, "
            f"does the work of {what}, {old.name}.",
            (loop,),
            max(change.new.bytes(inside), change.old.bytes([old])),
            "warning" if expanded else "hint",
            old=(old,),
            kind=opcode,
            explains=(*inside, *loop.producers),
        )


def _expanded_from(
    change: Change, loop: Kernel, olds: list[Kernel], opcodes: set[str]
) -> tuple[Kernel, Instruction] | None:
    """The old operation, with one of these opcodes, whose work the loop does."""
    for kernel in olds:
        for member in kernel.members():
            if member.opcode in opcodes:
                return kernel, member
    # The loop's result may have been paired with something downstream of that operation.
    sizes = {shape.count for shape in loop.instruction.shape.elements}
    for pair in change.changed_values:
        lost = pair.before if pair.after is None else None
        if lost and pair.before_kernel and lost.opcode in opcodes and lost.shape.count in sizes:
            return pair.before_kernel, lost
    return None


def _more_trips(change: Change) -> Iterator[Lead]:
    for old, loop, before, after in change.loop_pairs():
        if after <= before:
            continue
        inside, traffic = _inside(change.new, loop), change.old.bytes(_inside(change.old, old))
        if change.new.bytes(inside) > 1.05 * traffic:  # else the other side is unrolled, with a larger body
            yield Lead(
                f"{loop.name} makes {counted(after, 'trip')} in place of {before:,}.",
                (loop,),
                change.new.bytes(inside) - traffic,
                "by-net-cost",  # a trip may only have been peeled off
                kind=f"{before} -> {after}",
                explains=inside,
            )


def _loops_around(kernel: Kernel) -> list[Kernel]:
    """The innermost first."""
    loops, parent = [], kernel.parent
    while parent is not None:
        if parent.instruction.opcode == "while":
            loops.append(parent)
        parent = parent.parent
    return loops


def _entered_a_loop(change: Change, old: Kernel, new: Kernel) -> bool:
    """Only one that both sides have: a loop that the other side unrolls does no more work."""
    loops = _loops_around(new)
    if len(loops) <= len(_loops_around(old)):
        return False
    return any(k.instruction.opcode == "while" for k in change.counterparts(loops[:1]))


def _run_more_often(change: Change) -> Iterator[Lead]:
    """Kernels that moved into a loop, or out of a branch."""
    if not (change.new.holding("while") or change.old.holding("conditional")):
        return
    for group in change.alignment.groups:
        if not (len(group.before) == len(group.after) == 1 and group.after[0].role == "work"):
            continue
        (old,), (new,) = group.before, group.after
        if old.root.opcode != new.root.opcode or new.instruction.shape.first.count <= 1:
            continue
        what = f"{new.name} (root {new.root.opcode})"
        if new.trips >= 2 * old.trips > 0 and _entered_a_loop(change, old, new):
            yield Lead(
                f"{what} lies in a loop, "
                f"and runs {counted(int(new.trips), 'time')} in place of {old.trips:,.0f}.",
                (new,),
                change.new.bytes([new]) - change.old.bytes([old]),
                "by-net-cost",  # the old kernel may only be a trip that was peeled off
                kind="into a loop",
                advice="Compute it before the loop, if it does not depend on the loop's state.",
            )
        elif old.in_branch and not new.in_branch:
            yield Lead(
                f"{what} always runs, where the other build has it in a branch. "
                "The estimates count every branch as taken, so they do not show what this costs.",
                (new,),
                0,
                "hint",
                kind="out of a branch",
                advice="jnp.where, and jax.lax.cond under vmap, compute both branches.",
            )


RUNS_MORE_OFTEN = Rule("costlier-lowering", "", changes=_run_more_often, last_resort=True)
TRIP_COUNT_GREW = Rule(
    "trip-count-grew",
    "Check the loop's bounds, or the length of what it scans over.",
    changes=_more_trips,
    explains_rules=("constant-baked-in", "peak-memory-grew"),
)
OP_EXPANDED_TO_LOOP = Rule(
    "op-expanded-to-loop",
    "On GPU, check for --xla_gpu_deterministic_ops or --xla_gpu_exclude_nondeterministic_ops, "
    "which expand scatters; unique_indices=True can avoid that.",
    changes=_new_loops,
)
