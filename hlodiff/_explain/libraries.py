"""A heavy operation that another library now runs."""

from __future__ import annotations

import re
from collections.abc import Iterator

from hlodiff._cost.work import flops
from hlodiff._explain.context import Change, Lead, Rule
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import COLLECTIVES, heavy_work

_LIBRARIES = {"triton": "Triton", "cudnn": "cuDNN", "ynn": "YNNPACK", "xnn": "XNNPACK"}
_GPU_MATMUL_ADVICE = (
    "Profile both builds (--profile). On GPU, --xla_gpu_enable_triton_gemm=false forces cuBLAS, "
    "and autotuning can choose differently in each run."
)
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


def _shared_work(old: Instruction, new: Instruction) -> str | None:
    """The heavy work that both do. An unknown custom call is taken to do that of its counterpart."""
    before, after = heavy_work(old.form), heavy_work(new.form)
    if before != after and "custom-call" not in (old.opcode, new.opcode):
        return None
    return after or before


def _changed_libraries(change: Change) -> Iterator[Lead]:
    for pair in change.changed_values:
        if not (pair.before and pair.after and pair.before_kernel and pair.after_kernel):
            continue
        work = _shared_work(pair.before, pair.after)
        if work is None or work in COLLECTIVES or work == "scatter":
            continue
        old = _implementation(pair.before_kernel, pair.before)
        new = _implementation(pair.after_kernel, pair.after)
        other_library = old != new
        if not other_library:
            was_split, is_split = change.alignment.split_k(pair)
            if was_split == is_split:
                continue
            old += " with split-K" if was_split else " without split-K"
            new += " with split-K" if is_split else " without split-K"
        done = flops(pair.after) * pair.after_kernel.trips
        dominant = other_library and done >= max(_DOMINANT_FLOPS, 0.1 * change.new.total_flops)
        yield Lead(
            f"The {work.replace('custom-call', 'operation')} in {pair.after_kernel.name} "
            f"({pair.after.shape.first.logical}) moved from {old} to {new}. "
            "HLO cannot tell which is faster.",
            (pair.after_kernel,),
            change.new.bytes([pair.after_kernel]),
            "warning" if dominant else "hint",
            old=(pair.before_kernel,),
            focus=pair.after,
            kind=f"{work}: {old} -> {new}",
            advice=_GPU_MATMUL_ADVICE if work == "matmul" and change.new.program.backend != "cpu" else "",
        )


LIBRARY_CALL_CHANGED = Rule(
    "library-call-changed",
    "Profile both builds (--profile).",
    changes=_changed_libraries,
    directed=False,
)
