"""How much of each asynchronous operation the kernels around it hide."""

from __future__ import annotations

from collections.abc import Sequence

from hlodiff._cost.kernel_time import KernelTime
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.model import Computation

_CONTENTION = 0.2  # the share of a hidden transfer's time that it still takes from the kernels beside it


def async_start_of(kernel: Kernel) -> Kernel:
    """The `async-start` around a kernel, or else the kernel itself."""
    return kernel.parent if kernel.parent and kernel.parent.instruction.opcode == "async-start" else kernel


def is_async(kernel: Kernel) -> bool:
    start = async_start_of(kernel)
    marked_sync = any(k.instruction.form.setting("is_sync") for k in (start, kernel))
    return start.instruction.opcode.endswith("-start") and not marked_sync


def exposed_shares(
    program: Program, times: Sequence[KernelTime], runs: Sequence[float]
) -> dict[Kernel, float]:
    """For each asynchronous kernel, the share of its time for which the device waits.

    It simulates the schedule, with one queue for the links between devices, and one for copies.
    """
    if not program.module.scheduled or not any(k.role == "continuation" for k in program.kernels):
        return {}
    bodies: dict[Computation, list[Kernel]] = {}
    for kernel in program.kernels:
        bodies.setdefault(kernel.computation, []).append(kernel)
    shares: dict[Kernel, float] = {}
    lengths: dict[Computation, float] = {}  # of one run
    for computation in program.module.computations.values():  # callees first
        now, free_at = 0.0, {"links": 0.0, "copies": 0.0}
        pending: dict[Kernel, tuple[list[Kernel], float, float]] = {}  # its kernels, length and end
        for kernel in bodies.get(computation, ()):
            inner = [bodies[c] for c in kernel.instruction.callees if kernel.role != "work" and c in bodies]
            working = [kernel, *(k for body in inner for k in body)]
            if kernel.instruction.opcode.endswith("-start") and all(map(is_async, working)):
                length = sum(times[k.index].busy for k in working)
                queue = "links" if any(times[k.index].wire for k in working) else "copies"
                free_at[queue] = max(now, free_at[queue]) + length
                pending[kernel] = working, length, free_at[queue]
            elif kernel.role == "continuation":
                for start in (k for k in kernel.producers if k in pending):
                    if kernel.instruction.opcode == "async-update":
                        pending[kernel] = pending.pop(start)
                        continue
                    working, length, end = pending.pop(start)
                    wait = max(end - now, _CONTENTION * length)
                    shares.update(dict.fromkeys(working, wait / length if length else 1))
                    now += wait
            else:
                now += times[kernel.index].launch + times[kernel.index].busy
                for body in inner if runs[kernel.index] else ():
                    now += lengths.get(body[0].computation, 0) * runs[body[0].index] / runs[kernel.index]
        lengths[computation] = now
    return shares
