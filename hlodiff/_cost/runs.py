"""How often each kernel is expected to run, in one run of its module."""

from __future__ import annotations

from collections.abc import Mapping

from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.loops import trip_count
from hlodiff._ir.model import Computation

ASSUMED_TRIPS = 10  # of a loop of unknown length: people write one because they expect several
_MOST_RUNS = 1e30  # keeps absurd nests within what a float can hold


def expected_runs(program: Program, backend: str, known: Mapping[Kernel, float]) -> list[float]:
    """By `Kernel.index`. `known` has the trips of loops whose text does not tell. Branches share evenly."""
    runs = dict.fromkeys(program.roots, 1.0)
    callers: dict[Computation, list[Kernel]] = {}
    for kernel in program.kernels:
        if kernel.role in ("control", "wrapper"):
            callers.setdefault(kernel.computation, []).append(kernel)
    for computation in reversed(list(program.module.computations.values())) if callers else ():
        for kernel in callers.get(computation, ()):
            for callee, count in zip(kernel.instruction.callees, _runs_of_callees(kernel, backend, known)):
                runs[callee] = min(runs.get(callee, 0) + runs[computation] * count, _MOST_RUNS)
    return [runs[kernel.computation] for kernel in program.kernels]


def _runs_of_callees(kernel: Kernel, backend: str, known: Mapping[Kernel, float]) -> list[float]:
    instruction = kernel.instruction
    if instruction.opcode != "while":
        return [1 / len(instruction.callees)] * len(instruction.callees)
    counted = trip_count(instruction)
    trips = known.get(kernel, ASSUMED_TRIPS) if counted is None else counted
    return [0 if backend == "gpu" and counts_on_host(kernel) else trips, trips]


def counts_on_host(loop: Kernel) -> bool:
    """A GPU never runs the condition of a loop whose trips the compiler knows."""
    return "known_trip_count" in loop.instruction.form.meaning.get("backend_config", "")
