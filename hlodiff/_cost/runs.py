"""How often each kernel is expected to run, in one run of its module."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from hlodiff._ir.kernels import MOST_RUNS, Kernel, Program
from hlodiff._ir.loops import trip_count
from hlodiff._ir.model import Computation

ASSUMED_TRIPS = 10  # of a loop of unknown length: people write one because they expect several


class KnownRuns(NamedTuple):
    """What tells how often kernels run, where the text does not."""

    trips: Mapping[Kernel, float] = {}  # of loops
    launches: Mapping[int, float] = {}  # counted in a trace, by `Kernel.index`


def expected_runs(program: Program, backend: str, known: KnownRuns) -> list[float]:
    """By `Kernel.index`. Unless a trace has counted them, branches are equally likely."""
    runs = dict.fromkeys(program.roots, 1.0)
    callers: dict[Computation, list[Kernel]] = {}
    counted = {program.kernels[index].computation: count for index, count in known.launches.items()}
    for kernel in program.kernels:
        if kernel.role in ("control", "wrapper"):
            callers.setdefault(kernel.computation, []).append(kernel)
    for computation in reversed(list(program.module.computations.values())) if callers else ():
        for kernel in callers.get(computation, ()):
            guessed = kernel.role == "control" and (
                kernel.instruction.opcode != "while" or trip_count(kernel.instruction) is None
            )
            for callee, count in zip(
                kernel.instruction.callees, _runs_of_callees(kernel, backend, known.trips)
            ):
                expected = min(runs.get(callee, 0) + runs[computation] * count, MOST_RUNS)
                runs[callee] = counted.get(callee, expected) if guessed else expected
    return [runs[kernel.computation] for kernel in program.kernels]


def _runs_of_callees(kernel: Kernel, backend: str, borrowed: Mapping[Kernel, float]) -> list[float]:
    instruction = kernel.instruction
    if instruction.opcode != "while":
        return [1 / len(instruction.callees)] * len(instruction.callees)
    counted = trip_count(instruction)
    trips = borrowed.get(kernel, ASSUMED_TRIPS) if counted is None else counted
    return [0 if backend == "gpu" and counts_on_host(kernel) else trips, trips]


def counts_on_host(loop: Kernel) -> bool:
    """A GPU never runs the condition of a loop whose trips the compiler knows."""
    return "known_trip_count" in loop.instruction.form.normalized.get("backend_config", "")
