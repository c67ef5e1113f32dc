"""Element types, and the sizes that tensor cores need."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from hlodiff._cost.work import collective_bytes, contracted_size, filter_channels
from hlodiff._explain.context import Change, Costed, Lead, Rule, repeats
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import COLLECTIVES, heavy_work
from hlodiff._ir.shape import Shape, element_bits
from hlodiff._ir.updates import through_bitcasts
from hlodiff._wording import size

_ALIGNMENT = 8
_IMAGE_CHANNELS = 4  # first layers with this few are normal, and have kernels of their own


def _wider(old: Shape, new: Shape) -> bool:
    """Index types do not count."""
    floating = all(s.element_type.startswith(("f", "bf", "c")) for s in (old, new))
    more_bits = element_bits(new.element_type) > element_bits(old.element_type)
    return floating and more_bits and old.count == new.count > 1


def _widened(change: Change) -> Iterator[Lead]:
    seen = set()
    for pair in change.changed_values:
        kernel = pair.after_kernel
        if not (pair.before and pair.after and kernel and pair.before.operands and pair.after.operands):
            continue
        work = heavy_work(pair.after.form)
        # Operands and not results: a wide accumulator is normal.
        old, new = (
            max((o.shape.first for o in i.operands[:2]), key=lambda s: s.count)
            for i in (pair.before, pair.after)
        )
        if work in (*COLLECTIVES, "matmul", "convolution") and _wider(old, new):
            seen.add(kernel)
            yield _lead(change, kernel, f"The {work} in {kernel.name} works on", old, new, pair.after)
    for group in change.differing:
        olds, news = ([k for k in side if k.role == "work"] for side in (group.before, group.after))
        if olds and news and news[-1] not in seen:
            old, new = olds[-1].instruction.shape.first, news[-1].instruction.shape.first
            if _wider(old, new):
                yield _lead(change, news[-1], f"{news[-1].name} writes", old, new, None)


def _lead(
    change: Change, kernel: Kernel, subject: str, old: Shape, new: Shape, focus: Instruction | None
) -> Lead:
    extra = change.new.bytes([kernel]) - change.old.bytes(change.counterparts([kernel]))
    if focus and heavy_work(focus.form) in COLLECTIVES:  # it may gather far more than its operand holds
        extra = max(extra, int(collective_bytes(focus) * kernel.trips * (1 - old.bytes / new.bytes)))
    return Lead(
        f"{subject} {new.logical} in place of {old.element_type}: "
        f"{size(new.bytes)} in place of {size(old.bytes)}{repeats(kernel)}.",
        (kernel,),
        max(extra, new.bytes - old.bytes),
        "by-cost" if focus else "by-net-cost",
        focus=focus,
        kind=f"{old.element_type} -> {new.element_type}",
        explains=tuple(k for k in (*kernel.producers, *kernel.consumers) if k.root.opcode == "convert"),
    )


def _padding(kernel: Kernel, channels: int) -> tuple[int, Kernel] | None:
    """The true size, if the compiler pads an operand up to `channels` before this kernel."""
    for producer in kernel.producers:
        pad = through_bitcasts(producer.root)
        if pad.opcode == "pad" and pad.operands:
            for before, after in zip(pad.operands[0].shape.dimensions, pad.shape.dimensions):
                if after == channels and 0 < after - before < _ALIGNMENT and after % _ALIGNMENT == 0:
                    return before, producer
    return None


def _channels(operation: Instruction) -> dict[str, int]:
    if heavy_work(operation.form) == "convolution":
        if "feature_group_count" in operation.form.meaning:
            return {}
        return dict(zip(("input channels", "output channels"), filter_channels(operation) or ()))
    result = operation.shape.first.dimensions
    if not result:
        return {}
    return {"contracted features": contracted_size(operation), "output features": result[-1]}


def _unaligned(side: Costed) -> Iterator[Lead]:
    if side.program.backend not in ("gpu", "unknown"):
        return
    for kernel, operation in side.instructions("convolution", "custom-call", "dot"):
        if len(operation.operands) < 2 or operation.operands[0].shape.element_type not in ("f16", "bf16"):
            continue
        work = heavy_work(operation.form)
        for what, count in _channels(operation).items() if work in ("convolution", "matmul") else ():
            count, padder = _padding(kernel, count) or (count, None)
            if count % _ALIGNMENT == 0 or count <= _IMAGE_CHANNELS:
                continue
            target = -(-count // _ALIGNMENT) * _ALIGNMENT
            subject = f"The 16-bit {work} in {kernel.name} has {count} {what}, not a multiple of {_ALIGNMENT}"
            lead = Lead(
                f"{subject}, so it needs padding or uses tensor cores poorly.",
                (kernel,),
                side.bytes([kernel]),
                focus=operation,
                kind=f"{work} {count}",
                advice=f"Pad the {count} {what} to {target} in the model, with zeros.",
            )
            yield lead
            if padder:
                message = f"{subject}, so {padder.name} pads them on every run."
                yield replace(
                    lead,
                    message=message,
                    new=(padder, kernel),
                    cost=side.bytes([padder]),
                    strength="hint",
                    slot="pad",
                    only_if_new=True,
                )
            break


def _was_aligned(change: Change, lead: Lead) -> Iterator[str]:
    if not lead.slot and change.counterparts(lead.new[:1]):
        yield "The other build is aligned here, so the two do not compare like with like."


DTYPE_WIDENED = Rule(
    "dtype-widened",
    "Look for a promotion by a wider constant or array. "
    "If the compiler moved a cast, hold it in place with jax.lax.optimization_barrier.",
    changes=_widened,
    explains_rules=("peak-memory-grew",),
)
CHANNELS_UNALIGNED = Rule("conv-channels-unaligned", "", defects=_unaligned, story=_was_aligned)
