"""Collectives that the kernels around them hide less well, on balance."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from hlodiff._cost.overlap import async_start_of, is_async
from hlodiff._cost.wire import collective_bytes
from hlodiff._errors import HloDiffError
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.sharding.collectives import with_starts
from hlodiff._inputs.setup import read_options
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import base_opcode
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import counted, size

_SCHEDULER_FLAG = "xla_gpu_enable_latency_hiding_scheduler"


class _SharedCollective(NamedTuple):
    """A collective that both builds have."""

    kernel: Kernel
    collective: Instruction
    overlapped_before: int  # how many kernels run while it does
    overlapped_after: int
    wait_ns: float  # how much longer the device waits for it


def _overlapping_kernels(side: PricedProgram) -> dict[Kernel, int]:
    """For each collective, how many other kernels run between its start and its end."""
    work_before = list(accumulate((k.role == "work" for k in side.program.kernels), initial=0))
    counts = dict.fromkeys((kernel for kernel, _, _ in side.collectives), 0)
    for kernel in filter(is_async, counts):
        start = end = async_start_of(kernel)
        while later := [k for k in end.consumers if k.role == "continuation"]:
            end = later[0]
        if end is not start:  # inside an async-start, the collective itself lies between the two
            counts[kernel] = work_before[end.index] - work_before[start.index + 1] - (kernel is not start)
    return counts


def _shared_collectives(ledger: Ledger) -> Iterator[_SharedCollective]:
    before, after = ledger.before, ledger.after
    kinds_before = {kernel: base_opcode(collective.form) for kernel, collective, _ in before.collectives}
    overlap_before, overlap_after = _overlapping_kernels(before), _overlapping_kernels(after)
    for kernel, collective, _ in after.collectives:
        partners = [
            k for k in ledger.counterparts([kernel]) if kinds_before.get(k) == base_opcode(collective.form)
        ]
        if partners:
            partner = min(partners, key=overlap_before.__getitem__)
            more_exposed = after.exposed.get(kernel, 1) - before.exposed.get(partner, 1)
            wait = more_exposed * after.times[kernel.index].busy * after.runs[kernel.index]
            yield _SharedCollective(kernel, collective, overlap_before[partner], overlap_after[kernel], wait)


def _less_overlap(ledger: Ledger) -> Iterator[Explanation]:
    if not (ledger.before.program.module.scheduled and ledger.after.program.module.scheduled):
        return
    shared = sorted(_shared_collectives(ledger), key=lambda k: -k.wait_ns)
    lost = [k for k in shared if k.overlapped_before and not k.overlapped_after]
    won = [k for k in shared if k.overlapped_after and not k.overlapped_before]
    if not lost or sum(k.wait_ns for k in shared) <= 0:
        return
    first = lost[0]
    kind = base_opcode(first.collective.form)
    balance = (
        f"{len(lost)} of {counted(len(shared), 'collective')} lost their overlap, and {len(won)} gained one."
    )
    yield Explanation(
        f"Nothing runs during the {kind} {async_start_of(first.kernel).name} "
        f"({size(collective_bytes(first.collective))}), "
        f"where the other build overlaps it with {counted(first.overlapped_before, 'kernel')}."
        + (f" {balance}" if len(lost) + len(won) > 1 else ""),
        tuple(async_start_of(k.kernel) for k in lost),
        advice=_advice(ledger),
        kind=kind,
        focus=first.collective,
        serving=with_starts(k.kernel for k in shared if k.wait_ns),
    )


def _hides_latency(side: PricedProgram) -> bool:
    options = side.entry.setup.options if side.entry else None
    with suppress(HloDiffError):  # the comparison of the settings reports it
        return options is not None and read_options(options).get(_SCHEDULER_FLAG) == "true"
    return False


def _advice(ledger: Ledger) -> str:
    """Newer releases hide latency unasked, and there the flag changes nothing."""
    if _hides_latency(ledger.before) and not _hides_latency(ledger.after):
        return f"Set --{_SCHEDULER_FLAG}=true, as the other build does."
    return ""


COLLECTIVE_MADE_SYNC = Regression(
    "collective-made-sync",
    "Look for a new dependency or barrier that leaves no other work to run meanwhile, or for a flag.",
    _less_overlap,
)
