"""Kernels that a trace shows to be slower."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, Symptom
from hlodiff._ledger.module import Ledger, Rows
from hlodiff._timing.result import Times
from hlodiff._wording import duration

_UNIFORM_SLOWDOWN = 1.2
_UNIFORM_SLOWDOWN_ON_CPU = 2  # a CPU shares its cores with whatever else runs, so it takes more to be sure
_BELOW = "The cause is below HLO, or in the machine."


def _slower(times: Times) -> str:
    before, after = times.before_ns or 0, times.after_ns or 0
    return f"{duration(after)} in place of {duration(before)}"


def _slower_though_same(ledger: Ledger, left: Rows) -> Iterator[Explanation]:
    timing = ledger.timing
    if timing is None:
        return
    rows = ((n, ledger.time_rows[n]) for n in sorted(left.time))
    same = sorted(
        ((n, r) for n, r in rows if r.group.is_unchanged and r.measured_ns),
        key=lambda item: -(item[1].measured_ns or 0),
    )
    drift, on_cpu = timing.drift or 0, ledger.new.device.backend == "cpu"
    if timing.total.real and drift >= (_UNIFORM_SLOWDOWN_ON_CPU if on_cpu else _UNIFORM_SLOWDOWN):
        yield Explanation(
            f"The module takes {_slower(timing.total)}, and a typical unchanged kernel {drift:.1f} times as "
            f"long. {_BELOW}",
            tuple(kernel for _, row in same for kernel in row.group.after),
            kind="all",
            rows=Rows(frozenset(n for n, _ in same), outside_kernels=True),
        )
        return
    for number, row in same:
        if row.times.real and (row.measured_ns or 0) > 0:
            kernel = row.group.after[-1]
            message = f"{kernel.name} has the same HLO but takes {_slower(row.times)}. {_BELOW}"
            yield Explanation(
                message,
                row.group.after,
                kind=kernel.instruction.shape.logical,
                rows=Rows(frozenset({number})),
            )


def _slower_and_changed(ledger: Ledger, left: Rows) -> Iterator[Explanation]:
    for number in sorted(left.time) if ledger.timing and ledger.compared else ():
        row = ledger.time_rows[number]
        group = row.group
        if group.after and not group.is_unchanged and row.times.real and (row.measured_ns or 0) > 0:
            took = _slower(row.times) if group.before else duration(row.times.after_ns or 0)
            yield Explanation(
                f"{group.after[-1].name} ({group.status}) takes {took}.",
                group.after,
                rows=Rows(frozenset({number})),
            )


BELOW_HLO = Symptom(
    "below-hlo",
    "Compare the XLA flags, the driver and library versions, the buffer assignment "
    "and the emitted code (*.ll, *.ptx).",
    _slower_though_same,
)
KERNEL_SLOWER = Symptom(
    "kernel-slower",
    "No rule knows this cause. Compare the two sides of these kernels on the page (--html).",
    _slower_and_changed,
)
