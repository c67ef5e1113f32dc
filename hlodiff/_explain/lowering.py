"""The same results from more work: costlier operations, and recomputation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from hlodiff._cost.work import flops, result_bytes
from hlodiff._explain.context import Change, Costed, Lead, Rule
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.opcodes import FREE, IRREGULAR, MOVEMENT, heavy_work
from hlodiff._wording import size

_LEAST_JUMP = 16 << 20  # bytes
_CHECKPOINT_ADVICE = "This trades time for memory. A checkpoint policy can save the costly values."
_MEMORY_ADVICE = (
    "The compiler is short of memory. "
    "Lower the batch size, donate buffers, or give it more of the device's memory."
)


def _same_interface(change: Change) -> bool:
    old, new = change.old.program.module.entry, change.new.program.module.entry
    sizes = [sum(parameter.shape.count for parameter in entry.parameters) for entry in (old, new)]
    only_scalars_differ = abs(sizes[0] - sizes[1]) <= len(old.parameters)
    return only_scalars_differ and old.root.shape.logical == new.root.shape.logical


def _runs(side: Costed, opcode: str) -> float:
    """How often such an operation runs."""
    return sum(kernel.trips for kernel, _ in side.instructions(opcode))


def _extra_work(change: Change) -> Iterator[Lead]:
    if not change.differing or not _same_interface(change):
        return
    more_flops = change.new.total_flops > 1.1 * change.old.total_flops  # else matmuls were only merged
    extra = {o for o in IRREGULAR if _runs(change.new, o) > _runs(change.old, o)}
    lost_gather = _runs(change.new, "gather") < _runs(change.old, "gather")
    for pair in change.changed_values:
        old, new, kernel = pair.before, pair.after, pair.after_kernel
        if new is None or kernel is None:
            continue
        if new.opcode in extra and (old is None or new.opcode not in (old.opcode, heavy_work(old.form))):
            message = (
                f"The same results take an extra {new.opcode} of {new.shape.first.logical}, in {kernel.name}."
            )
            # Its result may never be stored, and a scatter's updates can be far larger than its result.
            moved = max(new.shape.bytes, *(operand.shape.bytes for operand in new.operands), 0)
            cost = min(int(2 * moved * kernel.trips), change.new.bytes([kernel]))
            yield Lead(message, (kernel,), cost, "by-cost", focus=new)
        elif more_flops and old and heavy_work(new.form) == "matmul" and flops(new) >= 2 * flops(old) > 0:
            factor = flops(new) / flops(old)
            message = f"The matmul in {kernel.name} does {factor:.1f} times the flops for the same results."
            yield Lead(message, (kernel,), change.new.bytes([kernel]), focus=new)
        elif (
            more_flops
            and lost_gather
            and heavy_work(new.form) == "matmul"
            and not (old and heavy_work(old.form))
        ):
            message = f"The same results take an extra matmul, in {kernel.name}, and a gather fewer."
            advice = "Index the table in place of multiplying by a one-hot matrix."
            yield Lead(message, (kernel,), change.new.bytes([kernel]), focus=new, advice=advice)
    yield from _larger_intermediate(change)


def _larger_intermediate(change: Change) -> Iterator[Lead]:
    def largest(kernel: Kernel) -> int:
        shape = kernel.instruction.shape
        return min(result_bytes(kernel.instruction), max(e.bytes for e in shape.elements or (shape,)))

    news = [k for g in change.differing for k in g.after if k.role == "work" and k.consumers]
    # The partial sums of split-K are large by design.
    news = [
        k
        for k in news
        if not ("dot" in change.new.opcodes(k) and "reduce" in change.new.opcodes(k.consumers[0]))
    ]
    if not news:
        return
    kernel = max(news, key=largest)
    before = max((largest(k) for k in change.old.program.kernels if k.role == "work"), default=0)
    if largest(kernel) >= 2 * before > 0:
        yield Lead(
            f"{kernel.name} writes an intermediate {kernel.instruction.shape.first.logical} of "
            f"{size(largest(kernel))}; the largest on the other side is {size(before)}.",
            (kernel,),
            int(2 * (largest(kernel) - before) * kernel.trips),
            "by-net-cost",
        )


def _traffic_jumps(change: Change) -> Iterator[Lead]:
    """A group that by itself moves as much more as the whole module did before, whatever the reason."""
    before = change.old.total_bytes
    if change.new.total_bytes < 2 * before or not _same_interface(change):
        return
    for group in change.differing:
        was, now = change.old.bytes(group.before), change.new.bytes(group.after)
        if now - was >= max(before, _LEAST_JUMP) and not all(map(change.new.only_moves, group.after)):
            kernel = max(group.after, key=lambda k: change.new.bytes([k]))
            instead = f"in place of {size(was)}" if group.before else "and has no counterpart"
            yield Lead(
                f"{kernel.name} (root {kernel.root.opcode}) moves {size(now)} a run {instead}. "
                f"The other build moves {size(before)} in all, for results of the same shapes.",
                (kernel,),
                now - was,
                kind="traffic",
                advice="Look for an operation on a whole array where a part of it would do.",
            )


def _recomputed(change: Change) -> Iterator[Lead]:
    matching = change.alignment.matching
    if matching is None:
        return
    values = matching.after
    surplus = Counter(k.digest for k in change.new.program.kernels)
    surplus.subtract(k.digest for k in change.old.program.kernels)
    candidates = [k for g in change.differing if len(g.after) > len(g.before) for k in g.after]
    first_checkpoint = any(map(_is_checkpointed, candidates)) and not any(
        map(_is_checkpointed, change.old.program.kernels)
    )
    for kernel in candidates:
        computes = kernel.role == "work" and not change.new.opcodes(kernel) <= MOVEMENT | FREE | {"iota"}
        if not computes or surplus[kernel.digest] <= 0:
            continue
        holders = (k for value in values.work[kernel].outputs[:1] for k in values.holders[value][:16])
        twin = next((k for k in holders if k is not kernel and k.digest == kernel.digest), None)
        cost = change.new.bytes([kernel])
        if twin and kernel.instruction.operands:
            surplus[kernel.digest] -= 1
            first, second = sorted((twin, kernel), key=lambda k: k.index)
            cause, advice = _why_twice(first, second)
            yield Lead(
                f"{second.name} computes again what {first.name} already did{cause}.",
                (second,),
                cost,
                old=change.counterparts([first, second]),
                explains=(first,),
                kind="clone",
                advice=advice,
            )
        elif first_checkpoint and _is_checkpointed(kernel):
            message = f"{kernel.name} recomputes part of the forward pass under jax.checkpoint."
            yield Lead(message, (kernel,), cost, "hint", kind="checkpoint", advice=_CHECKPOINT_ADVICE)


def _why_twice(*twins: Kernel) -> tuple[str, str]:
    """The end of the message, and the advice."""
    if any(".remat" in kernel.name for kernel in twins):
        return ", to save memory", _MEMORY_ADVICE
    if any(map(_is_checkpointed, twins)):
        return ", under jax.checkpoint", _CHECKPOINT_ADVICE
    return "", ""


def _is_checkpointed(kernel: Kernel) -> bool:
    return "rematted_computation" in kernel.instruction.metadata


COSTLIER_LOWERING = Rule(
    "costlier-lowering",
    "Compare the unoptimized modules (--stage unoptimized) "
    "to see whether the framework or the compiler added it.",
    changes=_extra_work,
    last_resort=True,
)
TRAFFIC_JUMP = Rule("costlier-lowering", "", changes=_traffic_jumps, directed=False, is_symptom=True)
REMATERIALIZATION = Rule(
    "rematerialization",
    "Look for a new jax.checkpoint or barrier. Without one, the compiler is probably short of memory.",
    changes=_recomputed,
)
