"""How far below HLO the comparison of two modules went."""

from __future__ import annotations

from typing import NamedTuple

from hlodiff._cost.code.compared import CodeCosts
from hlodiff._wording import counted

_HOW_TO_DUMP = (
    "Keep the dump's ir-with-opt files. From jax 0.11 on, --xla_dump_emitter_re='llvm|ptx' writes them."
)
_RUNTIMES = {"native": "one native function", "thunks": "one dispatch for each kernel"}


class Depth(NamedTuple):
    complete: bool  # whether the emitted code of every kernel was compared
    words: str


def how_far(before: CodeCosts, after: CodeCosts) -> Depth:
    complete, words = _code(before, after)
    if before.runtime != after.runtime:
        words += f" The runtime went from {_RUNTIMES[before.runtime]} to {_RUNTIMES[after.runtime]}."
    return Depth(complete, words)


def _code(before: CodeCosts, after: CodeCosts) -> tuple[bool, str]:
    if "tpu" in (before.device.backend, after.device.backend):
        return False, "Emitted code was not compared: a TPU's dump holds none."
    if not (before.has_ir and after.has_ir):
        lacking = "neither side has any"
        if before.has_ir or after.has_ir:
            lacking = "after has none" if before.has_ir else "before has none"
        return False, f"Emitted code was not compared: {lacking}. {_HOW_TO_DUMP}"
    if not after.left_out:
        return True, "The cost of the emitted code was compared too."
    left_out = f"{counted(after.left_out, 'kernel')} whose code is missing or could not be counted"
    if after.priced_kernels:
        return False, f"The cost of the emitted code was compared too, except for {left_out}."
    return False, f"Emitted code was not compared for {left_out}."
