"""Finds each kernel's loops in a module that XLA:CPU compiled into one native function."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from hlodiff._cost.code.count import Count, total
from hlodiff._cost.code.counter import InstructionCounter
from hlodiff._cost.code.flow import NaturalLoop, no_inputs
from hlodiff._cost.code.launch import CpuLaunch
from hlodiff._cost.code.llvm import BasicBlock, LlvmFunction
from hlodiff._ir.kernels import Kernel, Program

# A loop's index, or else the block after it, bears the name of its instruction.
_OWNER = re.compile(r'%"?(.+?)\.(?:(?:vectorized_)?inner\.)?(?:invar_address|loop_exit)\.')
# The loops of a kernel store its result once. If those found store much less or more, LLVM has unrolled
# or copied some, and their count is not the kernel's.
_PLAUSIBLE_STORES = 0.9, 1.5


def native_counts(functions: Mapping[str, LlvmFunction], program: Program) -> dict[Kernel, Count]:
    """For one run of each kernel whose loops can be told from the rest."""
    working = [kernel for kernel in program.kernels if kernel.role == "work"]
    named = {instruction.name: k for k in working for instruction in (*k.members(), k.instruction)}
    parallel = {k.computation.name: k for k in working if k.computation.name.startswith("parallel_")}
    parts = defaultdict(list)
    for name, function in functions.items():
        if kernel := parallel.get(name):  # one that threads share has a function of its own
            parts[kernel].append(InstructionCounter(functions, CpuLaunch(kernel, function).input).count(name))
            continue
        counter = InstructionCounter(functions, no_inputs)
        flow = counter.flow(name)
        runs = flow.runs(no_inputs)
        owned: set[BasicBlock] = set()
        for loop in flow.loops.values():
            if loop.header not in owned and runs.of_loop[loop] and (kernel := _owner(loop, named)):
                owned |= loop.blocks
                blocks = sorted(loop.blocks, key=flow.position.__getitem__)
                parts[kernel].append(counter.of_blocks(blocks, runs).times(1 / runs.of_loop[loop]))
    least, most = _PLAUSIBLE_STORES
    counts = {kernel: total(loops) for kernel, loops in parts.items()}
    return {
        k: c for k, c in counts.items() if least <= c.stored_bytes / max(k.instruction.shape.bytes, 1) <= most
    }


def _owner(loop: NaturalLoop, named: Mapping[str, Kernel]) -> Kernel | None:
    names = [s.result for s in loop.header.statements if s.opcode == "phi"]
    matches = map(_OWNER.match, [*names, *(target.label for _, target in loop.exits)])
    return next((named[match[1]] for match in matches if match and match[1] in named), None)
