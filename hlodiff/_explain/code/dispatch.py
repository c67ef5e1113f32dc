"""Kernels that are dispatched one by one, where XLA:CPU had compiled them into one function."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from hlodiff._cost.memory.residuals import loop_around
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._ir.kernels import Kernel
from hlodiff._ledger.module import Ledger, TimeRow
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import counted

_LEAST_LAUNCH_SHARE = 0.5  # of the rise in a row; with less, its kernels themselves got slower
_RUNTIME_ADVICE = (
    "--xla_cpu_use_thunk_runtime=false brings back the native function, in releases that have both runtimes. "
    "In jax 0.6.2 and later, a small loop is one function again. Or do more work in each kernel."
)
_LOOP_ADVICE = (
    "XLA:CPU compiles a loop into one function only if a trip touches few bytes and calls no library. "
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=BYTES raises that limit."
)


def _find(ledger: Ledger) -> Iterator[Explanation]:
    by_loop: defaultdict[Kernel | None, list[Kernel]] = defaultdict(list)
    was_native = ledger.before.code.runtime == "native"
    for row in ledger.time_rows if ledger.after.device.backend == "cpu" else ():
        if _now_dispatched(ledger, row, was_native):
            for kernel in row.group.after:
                if ledger.after.times[kernel.index].launches:
                    by_loop[loop_around(kernel)].append(kernel)
    if not by_loop or _may_be_native(ledger.after):
        return
    after, outside = ledger.after, tuple(by_loop.pop(None, ()))
    launched = Counter(loop_around(k) for k in after.program.kernels if after.times[k.index].launches)
    runtime, advice = ("thunk runtime", _RUNTIME_ADVICE) if was_native else ("runtime", _LOOP_ADVICE)
    formerly = f"where the {'whole module' if was_native else 'loop'} was one native function"
    # The kernels outside loops get an explanation of their own only if they make more launches.
    launches_in_loops = sum(after.of(kernels).launches for kernels in by_loop.values())
    if was_native and after.of(outside).launches > launches_in_loops:
        message = f"The {runtime} dispatches {counted(len(outside), 'kernel')} one by one, {formerly}."
        yield Explanation(message, after.costliest_first(outside), advice)
    for loop, kernels in by_loop.items():
        if loop:
            message = (
                f"The {runtime} dispatches {counted(launched[loop], 'kernel')} one by one on each trip of "
                f"the loop {loop.name}, {formerly}."
            )
            yield Explanation(message, (loop, *after.costliest_first(kernels)), advice, serving=outside)
            outside = ()


def _may_be_native(side: PricedProgram) -> bool:
    """A dump folder with neither code nor options comes from a release that may have had no thunks."""
    is_dump_folder = bool(side.entry and side.entry.side_files)
    return is_dump_folder and side.code.emitted is not None and side.code.emitted.runtime == "unknown"


def _now_dispatched(ledger: Ledger, row: TimeRow, was_native: bool) -> bool:
    """Whether the row had no launches, and those that it has now are most of its rise."""
    if row.before.launches or not (row.before.ns or was_native):
        return False
    return row.after.ns - row.after.busy_ns > max(_LEAST_LAUNCH_SHARE * (row.after.ns - row.before.ns), 0)


KERNELS_DISPATCHED = Regression("kernels-dispatched", _RUNTIME_ADVICE, _find)
