"""What the name of a GPU kernel says about the instruction that launched it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from hlodiff._ir.kernels import Kernel, Program, is_fusion
from hlodiff._ir.opcodes import COLLECTIVES, base_opcode

# `emitted` kernels are XLA's own, and named after an instruction. `other` is no instruction's work.
Kind = Literal["emitted", "copy", "library", "other"]

_KINDS: tuple[tuple[Kind, re.Pattern[str]], ...] = (
    ("copy", re.compile(r"D2D|DtoD|Device-?to-?Device|^memcpy\d+|rocclr_copyBuffer", re.IGNORECASE)),
    ("library", re.compile(r"^\[CUDA memset")),
    (
        "other",
        re.compile(r"^\[|^Memcpy|^Copy(Host|Device)|redzone|xla_\w+_comparison|DelayKernel|RepeatBuffer"),
    ),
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
    if base_opcode(form) == "copy" or (
        is_fusion(kernel.instruction) and kernel.root.opcode == "dynamic-update-slice"
    ):
        return "copy"
    custom = form.meaning.get("kind") == "kCustom" and "triton" not in form.meaning.get("backend_config", "")
    return "library" if custom or base_opcode(form) in _LIBRARY_OPCODES else "emitted"


def owners(program: Program, kernel_names: Iterable[str], taken: set[Kernel]) -> dict[str, list[Kernel]]:
    """For each kernel name, the instructions that may launch it, in schedule order.

    Equal fusions share the code of one of them, so an instruction whose own name never shows runs its twin's.
    """
    work = [kernel for kernel in program.kernels if kernel.role == "work"]
    by_name: dict[str, list[Kernel]] = {}
    for kernel in work:
        by_name.setdefault(sanitised(kernel.name), []).append(kernel)
    found = {name: own for name in kernel_names if (own := _named(plain(name), by_name))}
    shown = taken.union(*found.values())
    twins: dict[str, list[Kernel]] = {}
    for kernel in work:
        if kernel not in shown and is_fusion(kernel.instruction):
            declared = sanitised(
                "".join(re.findall(r'deduplicated_name="([^"]*)"', kernel.instruction.metadata))
            )
            twin = by_name[declared][0] if declared in by_name and by_name[declared][0] in shown else kernel
            twins.setdefault(twin.digest, []).append(kernel)
    result = {}
    for name, own in found.items():
        candidates = [kernel for kernel in own if kernel not in taken] + twins.get(own[0].digest, [])
        result[name] = sorted(candidates or own, key=lambda kernel: kernel.index)
    return result


def _named(name: str, by_name: dict[str, list[Kernel]]) -> list[Kernel]:
    # XLA makes a repeated name unique with `__1`, and numbers the stages of a sort.
    own = by_name.get(name) or by_name.get(re.sub(r"__\d+$", "", name))
    return own or [k for k in by_name.get(re.sub(r"_\d+$", "", name), ()) if k.root.opcode == "sort"]
