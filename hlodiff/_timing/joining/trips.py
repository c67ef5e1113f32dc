"""How often loops ran and branches were taken, by the events of their kernels."""

from __future__ import annotations

from collections.abc import Mapping, Set
from statistics import median

from hlodiff._ir.kernels import Kernel, Program, is_fusion
from hlodiff._ir.model import Computation


def launches(
    program: Program, exactly: Mapping[Kernel, float], at_most: Mapping[Kernel, float], unseen: Set[int]
) -> dict[int, float]:
    """For one run of the module, by `Kernel.index`; only where the HLO does not say, and the trace does.

    A kernel with one event for each launch tells `exactly`; a library call, with perhaps more, `at_most`.
    The kernels in `unseen` could have run without a trace.
    """
    inside: dict[Computation, list[Kernel]] = {}
    for kernel in program.kernels:  # a computation comes after its caller
        if not is_regular(kernel):
            inside.setdefault(kernel.computation, []).append(kernel)
    found: dict[int, float] = {}
    for kernels in inside.values():
        first, caller = kernels[0], kernels[0].parent
        outer = None
        if caller:
            outer = caller.trips if is_regular(caller) else found.get(caller.index)
        if counts := [exactly[kernel] for kernel in kernels if kernel in exactly]:
            count = median(counts)
        elif caller and outer is not None and (outer == 0 or _has_known_trips(first, caller)):
            count = outer * first.trips / caller.trips if caller.trips else 0
        elif counts := [at_most[kernel] for kernel in kernels if kernel in at_most]:
            count = min(counts)
        elif any(is_fusion(kernel.instruction) and kernel.index not in unseen for kernel in kernels):
            count = 0
        else:
            continue
        found.update((kernel.index, count) for kernel in kernels)
    return found


def is_regular(kernel: Kernel) -> bool:
    """Whether the HLO says how often it runs."""
    return kernel.trips > 0 and kernel.trips_known and not kernel.in_branch


def _has_known_trips(kernel: Kernel, caller: Kernel) -> bool:
    """Whether the HLO says how often it runs for each launch of its caller."""
    return caller.role == "wrapper" or (caller.instruction.opcode == "while" and kernel.trips != caller.trips)


def traced_as_one(program: Program, ran: Set[Kernel]) -> dict[int, int]:
    """The kernels without events inside a call that has events: the call that holds their time, by index.

    XLA:CPU compiles a small loop into one function, and wraps that in a call.
    """
    has_events_inside: set[Kernel] = set()
    for kernel in reversed(program.kernels):
        if kernel.parent and (kernel in ran or kernel in has_events_inside):
            has_events_inside.add(kernel.parent)
    found: dict[int, int] = {}
    for kernel in program.kernels:
        if (parent := kernel.parent) is None:
            continue
        if parent.index in found:
            found[kernel.index] = found[parent.index]
        elif parent.instruction.opcode == "call" and parent in ran and parent not in has_events_inside:
            found[kernel.index] = parent.index
    return found
