"""What the name of a GPU kernel says about the instruction that launched it."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal

from hlodiff._ir.opcodes import COLLECTIVES
from hlodiff._timing.events import Label

# `emitted` kernels are XLA's own, and named after an instruction. `other` is no instruction's work.
KernelKind = Literal["emitted", "copy", "library", "other"]

_AUTOTUNER_TOOL = re.compile(r"redzone|xla_\w+_comparison|DelayKernel|RepeatBuffer", re.IGNORECASE)
_COPY = r"^(\[CUDA )?mem(cpy|ory copy) ?(D2D|DtoD|Device-?to-?Device)|^CopyDeviceToDevice"
_TRANSFER = re.compile(r"^(\[CUDA )?memcpy ?[A-Z]|^Copy(Host|Device)", re.IGNORECASE)
# The first that fits decides; any other name is a library's.
_KINDS: tuple[tuple[KernelKind, re.Pattern[str]], ...] = (
    ("copy", re.compile(rf"{_COPY}|^memcpy\d+|rocclr_copyBuffer", re.IGNORECASE)),
    ("library", re.compile(r"^\[CUDA memset")),
    ("other", re.compile(r"^\[|^Memcpy|^Copy(Host|Device)")),  # transfers
    ("emitted", re.compile(r"^(\w+_)?fusion(_\w*)?$|^wrapped_\w+$|^(triton_)?gemm_(fusion_)?dot\w*$")),
)
_COLLECTIVE_KERNEL = re.compile(r"[nr]ccl|nvshmem|Peer-?to-?Peer|Memcpy ?P(2|to)P", re.IGNORECASE)


def plain(kernel_name: str) -> str:
    """Without the suffix that AMD's tools add."""
    return kernel_name.removesuffix(" [clone .kd]").removesuffix(".kd")


@lru_cache(maxsize=1 << 16)
def kind_of(kernel_name: str) -> KernelKind:
    return next((kind for kind, pattern in _KINDS if pattern.search(plain(kernel_name))), "library")


def is_autotuner_tool(kernel_name: str) -> bool:
    """Whether it prepares, times or checks one of the autotuner's candidates."""
    return _AUTOTUNER_TOOL.search(kernel_name) is not None


def is_transfer(kernel_name: str) -> bool:
    return kind_of(kernel_name) == "other" and _TRANSFER.search(kernel_name) is not None


def stem(instruction_name: str) -> str:
    """The opcode after which an instruction is named, if it is: `all-gather` for `all_gather-start.2`."""
    return re.sub(r"-(start|done)$", "", instruction_name.partition(".")[0].replace("_", "-"))


def is_collective(label: Label) -> bool:
    return stem(label.op) in COLLECTIVES or _COLLECTIVE_KERNEL.search(label.kernel) is not None
