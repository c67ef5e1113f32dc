"""A 16-bit matmul or convolution whose sizes do not suit tensor cores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from hlodiff._cost.matmuls import TENSOR_CORE_ALIGNMENT, channels, is_unaligned
from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.neighbours import serving
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import MOVEMENT, heavy_work
from hlodiff._ir.updates import through_bitcasts
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram

_OPCODES = ("convolution", "custom-call", "dot")


def _rounded_up(count: int) -> int:
    return count + -count % TENSOR_CORE_ALIGNMENT


def _padding(kernel: Kernel, count: int) -> tuple[int, Kernel] | None:
    """The true size, if the compiler pads an operand up to `count` before this kernel."""
    for producer in kernel.producers:
        pad = through_bitcasts(producer.root)
        if pad.opcode == "pad" and pad.operands:
            for unpadded, padded in zip(pad.operands[0].shape.dimensions, pad.shape.dimensions):
                if unpadded < padded == count == _rounded_up(unpadded):
                    return unpadded, producer
    return None


def _16_bit_operations(kernel: Kernel) -> list[Instruction]:
    binary = (i for i in kernel.members() if i.opcode in _OPCODES and len(i.operands) > 1)
    return [i for i in binary if i.operands[0].shape.element_type in ("f16", "bf16")]


def _has_unaligned_size(kernel: Kernel) -> bool:
    return any(is_unaligned(count) for i in _16_bit_operations(kernel) for count in channels(i).values())


def _unaligned(side: PricedProgram) -> Iterator[Explanation]:
    if side.device.backend != "gpu":
        return
    after_pads = {consumer for kernel in side.kernels_with("pad") for consumer in kernel.consumers}
    distinct = {kernel.digest: kernel for kernel in side.kernels_with(*_OPCODES)}
    unaligned = {digest for digest, kernel in distinct.items() if _has_unaligned_size(kernel)}
    suspects = (k for k in side.kernels_with(*_OPCODES) if k.digest in unaligned or k in after_pads)
    for kernel, operation in ((k, i) for k in suspects for i in _16_bit_operations(k)):
        for what, padded in channels(operation).items():
            count, padder = _padding(kernel, padded) or (padded, None)
            if not is_unaligned(count):
                continue
            work, target = heavy_work(operation.form), _rounded_up(count)
            subject = (
                f"The 16-bit {work} in {kernel.name} has {count} {what}, not a multiple of "
                f"{TENSOR_CORE_ALIGNMENT}"
            )
            found = Explanation(
                f"{subject}, so it needs padding or uses tensor cores poorly.",
                (kernel,),
                f"Pad the {count} {what} to {target} in the model, with zeros.",
                kind=f"{work} {count}",
                focus=operation,
                serving=serving(side, [kernel], MOVEMENT | {"slice"}),
            )
            yield found
            if padder:
                message = f"{subject}, so {padder.name} pads them on every run."
                yield replace(found, message=message, kernels=(padder,), serving=(), slot="pad", common=True)
            break


def _was_aligned(ledger: Ledger, found: Explanation) -> Explanation:
    if found.slot or not ledger.counterparts(found.kernels[:1]):
        return found
    return replace(
        found, effects=("The other build is aligned here, so the two do not compare like with like.",)
    )


CHANNELS_UNALIGNED = Defect("conv-channels-unaligned", "", _unaligned, _was_aligned, opcodes=_OPCODES)
