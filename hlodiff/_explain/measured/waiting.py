"""A run that takes longer because the device waits: for another device, for a collective, or for the host."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, Symptom
from hlodiff._explain.measured.rows import MAJORITY, kernels_of, slowest_first, took
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.opcodes import COLLECTIVES, base_opcode
from hlodiff._ledger.module import Ledger, RowSet
from hlodiff._timing.result import ModuleTiming
from hlodiff._wording import duration


def _waiting(ledger: Ledger, unclaimed: RowSet) -> Iterator[Explanation]:
    timing = ledger.timing
    if timing is None or not timing.wall.real or (timing.wall.delta_ns or 0) <= 0 or not timing.parts:
        return
    name = max(("communication", "transfer", "idle"), key=lambda name: timing.parts[name].delta_ns or 0)
    waited = timing.parts[name]
    if not waited.real or (waited.delta_ns or 0) < MAJORITY * (timing.wall.delta_ns or 0):
        return
    run = f"A run takes {took(timing.wall)}"
    outside = RowSet(outside_kernels=True)
    if name == "communication":
        yield from _for_collectives(ledger, timing, unclaimed, run)
    elif name == "transfer":
        yield Explanation(
            f"{run}: transfers to and from the host, with nothing computing, take {took(waited)}.",
            (),
            advice="Look for a host callback, offloaded arrays, or inputs that arrive while the step runs.",
            kind="transfer",
            rows=outside,
        )
    elif ledger.after.device.backend != "cpu":  # there, ops hand work to threads without events
        yield Explanation(
            f"{run}: the device is idle between its kernels for {took(waited)}, so it waits for the host.",
            (),
            advice="Check that CUDA graphs are still on (--xla_gpu_enable_command_buffer), and look for a "
            "busy host, a callback, or a loop whose condition the host must read.",
            kind="idle",
            rows=outside,
        )


def _for_collectives(
    ledger: Ledger, timing: ModuleTiming, unclaimed: RowSet, run: str
) -> Iterator[Explanation]:
    exposed = timing.parts["communication"]
    numbers = [n for n, row in enumerate(ledger.time_rows) if any(map(_is_collective, row.group.after))]
    free = slowest_first(
        ledger, (n for n in numbers if n in unclaimed.time and ledger.time_rows[n].group.is_unchanged)
    )
    kernels = tuple(kernel for kernel in kernels_of(ledger, free) if _is_collective(kernel))
    was, now = timing.before_straggler, timing.after_straggler
    longer = sum(ledger.time_rows[n].measured_ns or 0 for n in numbers)
    rows = RowSet(frozenset(free), outside_kernels=True)
    if now and now.wait_ns - (was.wait_ns if was else 0) >= MAJORITY * (exposed.delta_ns or 0):
        yield Explanation(
            f"{run}, because of a straggler: in their collectives, the other devices wait "
            f"{duration(now.wait_ns)} a run for {now.device}.",
            kernels,
            advice="Check that device and its host: clocks, other processes, its input, an uneven shard.",
            kind="straggler",
            rows=rows,
        )
    elif longer < MAJORITY * (exposed.delta_ns or 0):
        yield Explanation(
            f"{run}, because overlap is lost: communication with nothing computing takes {took(exposed)}, "
            "although the collectives themselves are not slower by as much.",
            kernels,
            advice="Compare the schedules, and the flags for latency hiding and async collectives.",
            kind="overlap",
            rows=rows,
        )


def _is_collective(kernel: Kernel) -> bool:
    return base_opcode(kernel.instruction.form) in COLLECTIVES


WAITING_GREW = Symptom("waiting-grew", "Open the two traces in a viewer.", _waiting, names_a_cause=True)
