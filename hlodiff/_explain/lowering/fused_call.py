"""A library call that did several things at once, and whose work lies in separate kernels."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.matmuls import library_of
from hlodiff._cost.traffic import accesses
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.neighbours import serving
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import FREE, MOVEMENT, heavy_work
from hlodiff._ir.shape import element_bits
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import counted

_TRITON_ADVICE = "Triton takes the dot before the FP8 rewrite can: set --xla_gpu_enable_triton_gemm=false."
_SCALING = FREE | MOVEMENT | {"multiply", "divide", "clamp", "abs", "reduce", "maximum", "minimum"}


def _operand_bits(operation: Instruction) -> int:
    return max(element_bits(operand.shape.element_type) for operand in operation.operands[:2])


def _is_matmul(operation: Instruction) -> bool:
    return heavy_work(operation.form) == "matmul" and len(operation.operands) >= 2


def _is_fp8_call(call: Instruction) -> bool:
    is_library_matmul = call.opcode == "custom-call" and _is_matmul(call)
    return is_library_matmul and call.operands[0].shape.element_type.startswith("f8")


def _lost_fp8_calls(ledger: Ledger) -> Iterator[Explanation]:
    for pair in ledger.changed_values:
        call, matmul, kernel = pair.before, pair.after, pair.after_kernel
        if not (call and matmul and kernel and pair.before_kernel and _is_fp8_call(call)):
            continue
        if not _is_matmul(matmul) or _operand_bits(matmul) <= _operand_bits(call):
            continue
        around = [k for k in (*kernel.producers, *kernel.consumers) if ledger.after.opcodes(k) <= _SCALING]
        scaling = f", and {counted(len(around), 'kernel')} scale and convert its data in memory"
        yield Explanation(
            f"The fused FP8 library call {call.form.string('custom_call_target')} is gone: {kernel.name} "
            f"multiplies in {matmul.operands[0].shape.element_type}{scaling if around else ''}.",
            (kernel, *around),
            _TRITON_ADVICE if library_of(kernel) == "Triton" else "",
            kind="fp8",
            focus=matmul,
            replaced=(pair.before_kernel,),
        )


def _attention_calls(side: PricedProgram) -> list[tuple[Kernel, Instruction]]:
    calls = side.instructions("custom-call")
    return [(k, i) for k, i in calls if heavy_work(i.form) == "attention" and len(i.operands) > 1]


def _lost_attention_calls(ledger: Ledger) -> Iterator[Explanation]:
    calls = _attention_calls(ledger.before)
    if not calls or len(calls) <= len(_attention_calls(ledger.after)):
        return
    call = calls[0][1]
    queries, keys = (operand.shape for operand in call.operands[:2])
    # The scores are what the call never stores: far larger than the queries, and as long as the keys.
    length = max(keys.dimensions[1:-1], default=0)
    scores = {
        k: shape
        for group in ledger.differing
        for k in group.after
        for shape, _ in accesses(k)
        if shape.count > queries.count and length in shape.dimensions[-2:] and len(shape.dimensions) > 2
    }
    if scores:
        kernels = ledger.after.costliest_first(scores)
        yield Explanation(
            f"The fused attention library call {call.form.string('custom_call_target')} is gone: "
            f"{counted(len(kernels), 'kernel')} write the scores, {scores[kernels[0]].logical}, to memory "
            "and read them back.",
            kernels,
            "Ask for it: jax.nn.dot_product_attention(..., implementation='cudnn'). It needs 16-bit "
            "operands.",
            kind="attention",
            serving=serving(ledger.after, kernels),
            replaced=tuple(kernel for kernel, _ in calls),
        )


FP8_CALL_LOST = Regression(
    "library-call-changed",
    "The FP8 rewrite needs scalar scales, applied right at the dot's operands and result.",
    _lost_fp8_calls,
)
ATTENTION_CALL_LOST = Regression("library-call-changed", "", _lost_attention_calls)
