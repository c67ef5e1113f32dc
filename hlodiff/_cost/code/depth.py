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


def how_far(old: CodeCosts, new: CodeCosts) -> Depth:
    complete, words = _code(old, new)
    if old.runtime != new.runtime:
        words += f" The runtime went from {_RUNTIMES[old.runtime]} to {_RUNTIMES[new.runtime]}."
    return Depth(complete, words)


def _code(old: CodeCosts, new: CodeCosts) -> tuple[bool, str]:
    if "tpu" in (old.device.backend, new.device.backend):
        return False, "Emitted code was not compared: a TPU's dump holds none."
    if not (old.has_ir and new.has_ir):
        lacking = (
            "after has none" if old.has_ir else "before has none" if new.has_ir else "neither side has any"
        )
        return False, f"Emitted code was not compared: {lacking}. {_HOW_TO_DUMP}"
    if not new.left_out:
        return True, "The cost of the emitted code was compared too."
    left_out = f"{counted(new.left_out, 'kernel')} whose code is missing or could not be counted"
    if new.admitted:
        return False, f"The cost of the emitted code was compared too, except for {left_out}."
    return False, f"Emitted code was not compared for {left_out}."
