"""What the name of a GPU kernel says about the instruction that launched it."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal

from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.opcodes import COLLECTIVES, base_opcode

# `emitted` kernels are XLA's own, and named after an instruction. `other` is no instruction's work.
Kind = Literal["emitted", "copy", "library", "other"]

# The first that fits decides; any other name is a library's.
_KINDS: tuple[tuple[Kind, re.Pattern[str]], ...] = (
    ("copy", re.compile(r"D2D|DtoD|Device-?to-?Device|^memcpy\d+|rocclr_copyBuffer", re.IGNORECASE)),
    ("library", re.compile(r"^\[CUDA memset")),
    ("other", re.compile(r"^\[|^Memcpy|^Copy(Host|Device)")),  # transfers
    ("other", re.compile(r"redzone|xla_\w+_comparison|DelayKernel|RepeatBuffer")),  # the autotuner's
    ("emitted", re.compile(r"^(\w+_)?fusion(_\w*)?$|^wrapped_\w+$|^(triton_)?gemm_(fusion_)?dot\w*$")),
)
_LIBRARY_OPCODES = COLLECTIVES | {"custom-call", "fft", "cholesky", "triangular-solve", "send", "recv"}


def plain(kernel_name: str) -> str:
    """Without the suffix that AMD's tools add."""
    return kernel_name.removesuffix(" [clone .kd]").removesuffix(".kd")


@lru_cache(maxsize=1 << 16)
def kind_of(kernel_name: str) -> Kind:
    return next((kind for kind, pattern in _KINDS if pattern.search(plain(kernel_name))), "library")


def sanitised(instruction_name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_$]", "_", instruction_name)


def launched_as(kernel: Kernel) -> Kind:
    """How an instruction shows in a trace if no kernel bears its name."""
    form = kernel.instruction.form
    updates_in_place = is_fusion(kernel.instruction) and kernel.root.opcode == "dynamic-update-slice"
    if base_opcode(form) == "copy" or updates_in_place:
        return "copy"
    custom = form.meaning.get("kind") == "kCustom" and "triton" not in form.meaning.get("backend_config", "")
    return "library" if custom or base_opcode(form) in _LIBRARY_OPCODES else "emitted"
