"""A heavy operation that other code now runs."""

from __future__ import annotations

import re
from collections.abc import Iterator

from hlodiff._cost.matmuls import ON_MATRIX_UNITS, library_of
from hlodiff._explain.explainer import Explanation, NeutralChange
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import COLLECTIVES, heavy_work
from hlodiff._ledger.module import Ledger

_GPU_MATMUL_ADVICE = (
    "Profile both builds (--profile). On GPU, --xla_gpu_enable_triton_gemm=false forces cuBLAS, "
    "and autotuning can choose differently in each run."
)


def _implementation(kernel: Kernel, operation: Instruction) -> str:
    form = operation.form
    if form.opcode == "custom-call":
        epilogue = form.setting("epilogue") or form.setting("activation_mode")
        target = re.sub(r"(?:_ffi|_v\d)+$", "", form.string("custom_call_target"))  # renamed, not changed
        return f"{target} with epilogue {epilogue}" if epilogue not in (None, "kNone") else target
    if library := library_of(kernel):
        return f"a {library} fusion"
    return f"XLA's own {form.opcode if heavy_work(form) else 'operations'}"


def _shared_work(before: Instruction, after: Instruction) -> str | None:
    """The heavy work that both do. An unknown custom call is taken to do that of its counterpart."""
    work_before, work_after = heavy_work(before.form), heavy_work(after.form)
    if work_before != work_after and "custom-call" not in (before.opcode, after.opcode):
        return None
    return work_after or work_before


def _can_do(work: str, kernel: Kernel, operation: Instruction) -> bool:
    """A matmul needs a sum. A kernel without one only reads the value that a matmul gives elsewhere."""
    if work not in ON_MATRIX_UNITS or operation.opcode == "custom-call" or heavy_work(operation.form):
        return True
    return any(i.opcode == "reduce" or heavy_work(i.form) == work for i in kernel.members())


def _changed_libraries(ledger: Ledger) -> Iterator[Explanation]:
    for pair in ledger.changed_values:
        if not (pair.before and pair.after and pair.before_kernel and pair.after_kernel):
            continue
        work = _shared_work(pair.before, pair.after)
        if work is None or work in COLLECTIVES or work == "scatter":
            continue
        sides = (pair.before_kernel, pair.before), (pair.after_kernel, pair.after)
        if not all(_can_do(work, *side) for side in sides):
            continue
        before = _implementation(pair.before_kernel, pair.before)
        after = _implementation(pair.after_kernel, pair.after)
        if before == after:
            was_split, is_split = ledger.alignment.split_k(pair)
            if was_split == is_split:
                continue
            before += " with split-K" if was_split else " without split-K"
            after += " with split-K" if is_split else " without split-K"
        yield Explanation(
            f"The {work.replace('custom-call', 'operation')} in {pair.after_kernel.name} "
            f"({pair.after.shape.first.logical}) moved from {before} to {after}. "
            "Only a profile tells for sure which is faster.",
            (pair.after_kernel,),
            serving=ledger.alignment.group_of_after[pair.after_kernel].after,
            replaced=(pair.before_kernel,),
            focus=pair.after,
            kind=f"{work}: {before} -> {after}",
            advice=_GPU_MATMUL_ADVICE if work == "matmul" and ledger.after.program.backend != "cpu" else "",
        )


LIBRARY_CALL_CHANGED = NeutralChange(
    "library-call-changed", "Profile both builds (--profile).", _changed_libraries
)
