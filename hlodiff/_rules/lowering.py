"""The same results from other operations: libraries, loops, extra work and recomputation."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from hlodiff._ir.cost import flops, result_bytes
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.loops import trip_count
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import COLLECTIVES, FREE, MOVEMENT, heavy_work
from hlodiff._rules.context import Change, Costed, Lead, Rule
from hlodiff._wording import counted, size

_LIBRARIES = {"triton": "Triton", "cudnn": "cuDNN", "ynn": "YNNPACK", "xnn": "XNNPACK"}
_MATMUL_ADVICE = (
    "Profile both builds (--profile). On GPU, --xla_gpu_enable_triton_gemm=false forces cuBLAS, and "
    "autotuning "
    "can choose differently in each run."
)
_IRREGULAR = ("gather", "scatter", "sort")
# From here on, one operation is so large that a change of library matters whichever way it goes.
_DOMINANT_FLOPS = 10**10


def _implementation(kernel: Kernel, operation: Instruction) -> str:
    form = operation.form
    if form.opcode == "custom-call":
        epilogue = form.setting("epilogue") or form.setting("activation_mode")
        target = re.sub(r"(?:_ffi|_v\d)+$", "", form.string("custom_call_target"))  # renamed, not changed
        return f"{target} with epilogue {epilogue}" if epilogue not in (None, "kNone") else target
    wrapper = kernel.instruction.form
    if is_fusion(kernel.instruction) and wrapper.string("kind") == "kCustom":
        kind = str(wrapper.setting("kind") or "custom").strip("_").partition("_")[0].partition("$")[0]
        return f"a {_LIBRARIES.get(kind, kind)} fusion"
    return f"XLA's own {form.opcode if heavy_work(form) else 'operations'}"


def _changed_libraries(change: Change) -> Iterator[Lead]:
    for pair in change.changed_values:
        if not (pair.before and pair.after and pair.before_kernel and pair.after_kernel):
            continue
        works = heavy_work(pair.before.form), heavy_work(pair.after.form)
        calls = "custom-call" in (pair.before.opcode, pair.after.opcode)
        work = works[0] if works[0] == works[1] or (calls and not works[1]) else works[1] if calls else None
        if work is None or work in COLLECTIVES or work == "scatter":
            continue
        old, new = (
            _implementation(pair.before_kernel, pair.before),
            _implementation(pair.after_kernel, pair.after),
        )
        other_library = old != new
        if not other_library and (split := change.alignment.split_k(pair))[0] != split[1]:
            old, new = (f"{old} with{'' if is_split else 'out'} split-K" for is_split in split)
        if old != new:
            done = flops(pair.after) * pair.after_kernel.trips
            dominant = other_library and done >= max(_DOMINANT_FLOPS, 0.1 * change.new.total_flops)
            yield Lead(
                f"The {work.replace('custom-call', 'operation')} in {pair.after_kernel.name} "
                f"({pair.after.shape.first.logical}) moved from {old} to {new}. HLO cannot tell which is "
                "faster.",
                (pair.after_kernel,),
                change.new.bytes([pair.after_kernel]),
                "warning" if dominant else "hint",
                (pair.before_kernel,),
                pair.after,
                kind=f"{work}: {old} -> {new}",
                advice=_MATMUL_ADVICE * (work == "matmul" and change.new.program.backend != "cpu"),
            )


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
    fewer = {o: len(change.old.holding(o)) > len(change.new.holding(o)) for o in _IRREGULAR}
    for loop in change.new.holding("while"):
        inside = _inside(change.new, loop)
        if any(k.instruction.opcode == "while" for k in change.counterparts([loop])):
            continue
        # A loop that still holds such operations is the program's own, and the other side has unrolled it.
        gone = {o: fewer[o] and not any(o in change.new.opcodes(k) for k in inside) for o in _IRREGULAR}
        olds = [k for k in change.counterparts(inside) if k.role == "work"]
        expanded = [(k, i) for k in olds for i in k.members() if gone.get(i.opcode)]
        if (
            not expanded
        ):  # the loop's result may have been paired with something downstream of the old operation
            lost = ((p.before_kernel, p.before) for p in change.changed_values if p.after is None)
            shapes = {shape.count for shape in loop.instruction.shape.elements}
            expanded = [(k, i) for k, i in lost if k and i and gone.get(i.opcode) and i.shape.count in shapes]
        if not olds and not expanded:
            continue
        old, operation = expanded[0] if expanded else (olds[-1], olds[-1].root)
        trips = trip_count(loop.instruction)
        length = "an unknown number of trips" if trips is None else counted(trips, "trip")
        what = f"a single {operation.opcode}" if expanded else "straight-line code"
        yield Lead(
            f"{loop.name}, a loop of {length} with {counted(len(inside) - 1, 'kernel')} each, does the work "
            "of "
            f"{what}, {old.name}.",
            (loop,),
            max(change.new.bytes(inside), change.old.bytes([old])),
            "warning" if expanded else "hint",
            (old,),
            kind=operation.opcode if expanded else "",
            explains=(*inside, *loop.producers),
        )


def _same_interface(change: Change) -> bool:
    old, new = change.old.program.module.entry, change.new.program.module.entry
    sizes = [sum(parameter.shape.count for parameter in entry.parameters) for entry in (old, new)]
    return old.root.shape.logical == new.root.shape.logical and abs(sizes[0] - sizes[1]) <= len(
        old.parameters
    )


def _runs(side: Costed, opcode: str) -> float:
    """How often such an operation runs."""
    return sum(kernel.trips for kernel, _ in side.instructions(opcode))


def _extra_work(change: Change) -> Iterator[Lead]:
    if not change.differing or not _same_interface(change):
        return
    more_flops = change.new.total_flops > 1.1 * change.old.total_flops  # else matmuls were only merged
    extra = {o for o in _IRREGULAR if _runs(change.new, o) > _runs(change.old, o)}
    for pair in change.changed_values:
        old, new, kernel = pair.before, pair.after, pair.after_kernel
        if new is None or kernel is None:
            continue
        if new.opcode in extra and (old is None or new.opcode not in (old.opcode, heavy_work(old.form))):
            message = (
                f"The same results take an extra {new.opcode} of {new.shape.first.logical}, in {kernel.name}."
            )
            cost = int(2 * new.shape.bytes * kernel.trips)
            yield Lead(message, (kernel,), cost, "by-cost", focus=new)
        elif more_flops and old and heavy_work(new.form) == "matmul" and flops(new) >= 2 * flops(old) > 0:
            factor = flops(new) / flops(old)
            message = f"The matmul in {kernel.name} does {factor:.1f} times the flops for the same results."
            yield Lead(message, (kernel,), change.new.bytes([kernel]), focus=new)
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


def _recomputed(change: Change) -> Iterator[Lead]:
    matching = change.alignment.matching
    if matching is None:
        return
    values = matching.after
    surplus = Counter(k.digest for k in change.new.program.kernels)
    surplus.subtract(k.digest for k in change.old.program.kernels)
    had_checkpoints = None
    for kernel in (k for g in change.differing if len(g.after) > len(g.before) for k in g.after):
        if (
            kernel.role != "work"
            or change.new.opcodes(kernel) <= MOVEMENT | FREE | {"iota"}
            or surplus[kernel.digest] <= 0
        ):
            continue
        holders = (k for value in values.work[kernel].outputs[:1] for k in values.holders[value][:16])
        twin = next((k for k in holders if k is not kernel and k.digest == kernel.digest), None)
        cost = change.new.bytes([kernel])
        if twin and kernel.instruction.operands:
            surplus[kernel.digest] -= 1
            first, second = sorted((twin, kernel), key=lambda k: k.index)
            message = f"{second.name} computes again what {first.name} already did, to save memory."
            yield Lead(
                message,
                (second,),
                cost,
                old=change.counterparts([first, second]),
                explains=(first,),
                kind="clone",
            )
        elif "rematted_computation" in kernel.instruction.metadata:
            if had_checkpoints is None:
                had_checkpoints = any(
                    "rematted_computation" in k.instruction.metadata for k in change.old.program.kernels
                )
            if not had_checkpoints:
                message = f"{kernel.name} recomputes part of the forward pass under jax.checkpoint."
                advice = "This trades time for memory. A checkpoint policy can save the costly values."
                yield Lead(message, (kernel,), cost, "hint", kind="checkpoint", advice=advice)


def _more_trips(change: Change) -> Iterator[Lead]:
    for loop in change.new.holding("while"):
        olds = [k for k in change.counterparts([loop]) if k.instruction.opcode == "while"]
        before, after = trip_count(olds[0].instruction) if olds else None, trip_count(loop.instruction)
        if before is None or after is None or after <= before:
            continue
        inside, traffic = _inside(change.new, loop), change.old.bytes(_inside(change.old, olds[0]))
        if change.new.bytes(inside) > 1.05 * traffic:  # else the other side is unrolled, with a larger body
            yield Lead(
                f"{loop.name} makes {counted(after, 'trip')} in place of {before:,}.",
                (loop,),
                change.new.bytes(inside) - traffic,
                "by-net-cost",  # a trip may only have been peeled off
                kind=f"{before} -> {after}",
                explains=inside,
            )


TRIP_COUNT_GREW = Rule(
    "trip-count-grew",
    "Check the loop's bounds, or the length of what it scans over.",
    changes=_more_trips,
    explains_rules=("constant-baked-in", "peak-memory-grew"),
)
LIBRARY_CALL_CHANGED = Rule(
    "library-call-changed",
    "Profile both builds (--profile).",
    changes=_changed_libraries,
    directed=False,
)
OP_EXPANDED_TO_LOOP = Rule(
    "op-expanded-to-loop",
    "On GPU, check for --xla_gpu_deterministic_ops or --xla_gpu_exclude_nondeterministic_ops, which expand "
    "scatters; unique_indices=True can avoid that.",
    changes=_new_loops,
)
COSTLIER_LOWERING = Rule(
    "costlier-lowering",
    "Compare the unoptimized modules (--stage unoptimized) to see whether the framework or the compiler "
    "added it.",
    changes=_extra_work,
    last_resort=True,
)
REMATERIALIZATION = Rule(
    "rematerialization",
    "The compiler is short of memory. Lower the batch size, donate buffers, or give it more of the device's "
    "memory.",
    changes=_recomputed,
)
