"""What a pair of modules has. Explainers that need something else are neither imported nor run."""

from __future__ import annotations

from typing import NamedTuple

from hlodiff._cost.code.compared import CodeCosts
from hlodiff._cost.wire import device_count
from hlodiff._explain.memory.rise import peak_rose
from hlodiff._ir.model import Module
from hlodiff._ir.opcodes import COLLECTIVES
from hlodiff._ledger.module import Ledger

_COLLECTIVE_OPCODES = COLLECTIVES | {f"{opcode}-start" for opcode in COLLECTIVES}


class Features(NamedTuple):
    """Which of the optional explainers apply to a pair of modules."""

    several_devices: bool = True
    emitted_code: bool = True
    traces: bool = True
    peak_changed: bool = True


def features_of(ledger: Ledger) -> Features:
    before, after = ledger.before, ledger.after
    return Features(
        several_devices=any(map(_uses_several_devices, {before.program.module, after.program.module})),
        emitted_code=_has_code(before.code) or _has_code(after.code),
        traces=ledger.timing is not None,
        peak_changed=peak_rose(before.memory, after.memory) or peak_rose(after.memory, before.memory),
    )


def _has_code(code: CodeCosts) -> bool:
    return bool(code.priced_kernels or (code.emitted and code.emitted.thunks))


def _uses_several_devices(module: Module) -> bool:
    for form in module.forms:
        if form.opcode in _COLLECTIVE_OPCODES or (
            form.opcode == "parameter" and "sharding" in form.normalized
        ):
            return True
    return device_count(module) > 1
