"""One program with the estimated cost of each of its kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from hlodiff._cost.devices import OVERHEADS, Device
from hlodiff._cost.kernel_time import KernelTime, is_small_cpu_call, kernel_time
from hlodiff._cost.matmuls import library_of
from hlodiff._cost.overlap import exposed_shares
from hlodiff._cost.runs import KnownRuns, counts_on_host, expected_runs
from hlodiff._cost.wire import collective_bytes
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import COLLECTIVES, FREE

# Replaces what the HLO suggests for a kernel with what is known better, such as from its emitted code.
Correction = Callable[[Kernel, KernelTime], KernelTime]
_MOVES_ONLY = frozenset({"copy", "copy-start", "transpose", "reshape"}) | FREE


class Cost(NamedTuple):
    """Of some kernels, in one run of their module."""

    ns: float = 0
    busy_ns: float = 0  # without launches
    bytes: float = 0
    flops: float = 0
    launches: float = 0
    host_calls: float = 0

    def minus(self, other: Cost) -> Cost:
        return Cost(*[a - b for a, b in zip(self, other)])


_NO_COST = Cost()


def sum_costs(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs)))


class Collective(NamedTuple):
    kernel: Kernel
    instruction: Instruction
    bytes: int  # in one run of the module


class ProgramCosts:
    """Kernels with one digest are estimated once."""

    def __init__(
        self,
        program: Program,
        device: Device,
        known: KnownRuns | None = None,
        correct: Correction | None = None,
    ) -> None:
        self.program, self.device = program, device
        self.runs = expected_runs(program, device.backend, known or KnownRuns())
        self.times = self._kernel_times(correct)  # of one launch, by `Kernel.index`
        self.exposed = exposed_shares(program, self.times, self.runs)
        self._costs = self._run_costs()
        self.total = sum_costs(self._costs)

    def _kernel_times(self, correct: Correction | None) -> list[KernelTime]:
        known: dict[str, KernelTime] = {}
        times, inlined = [], set[Kernel]()
        for kernel in self.program.kernels:
            time = known.get(kernel.digest)
            if time is None:
                time = known[kernel.digest] = kernel_time(kernel, self.program, self.device)
            if inlined and kernel.parent in inlined:
                inlined.add(kernel)
                time = time._replace(launches=0, launch=0)
            elif kernel.role == "wrapper" and is_small_cpu_call(kernel):
                inlined.add(kernel)
                time = KernelTime(launches=1, launch=OVERHEADS["cpu"].launch_ns)
            elif kernel.role == "control":
                time = KernelTime(launch=self._syncs(kernel) * OVERHEADS[self.device.backend].sync_ns)
            times.append(correct(kernel, time) if correct else time)
        return times

    def _syncs(self, control: Kernel) -> float:
        """How often the host waits for a predicate: once for a branch, and on each trip of a loop."""
        if control.instruction.opcode != "while":
            return 1
        following = self.program.kernels[control.index + 1 : control.index + 2]
        if counts_on_host(control) or not following or not self.runs[control.index]:
            return 0
        return self.runs[following[0].index] / self.runs[control.index]

    def _run_costs(self) -> list[Cost]:
        known: dict[tuple[int, float, float, float], Cost] = {}
        costs, exposed = [], self.exposed
        for kernel, time, runs in zip(self.program.kernels, self.times, self.runs):
            share = exposed.get(kernel, 1)
            key = id(time), runs, kernel.trips, share  # equal kernels share their `time`
            cost = known.get(key)
            if cost is None:
                busy = time.busy * share * runs
                # Bytes and flops hold no guess: an unknown loop counts as one trip, and each branch as taken.
                counts = time.bytes * kernel.trips, time.flops * kernel.trips
                cost = Cost(
                    busy + time.launch * runs, busy, *counts, time.launches * runs, time.host_calls * runs
                )
                known[key] = cost
            costs.append(cost)
        return costs

    def of(self, kernels: Iterable[Kernel]) -> Cost:
        if isinstance(kernels, tuple) and len(kernels) < 2:  # as for nearly every group
            return self._costs[kernels[0].index] if kernels else _NO_COST
        return sum_costs([self._costs[kernel.index] for kernel in kernels])

    def ns(self, kernel: Kernel) -> float:
        return self._costs[kernel.index].ns

    def costliest_first(self, kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
        return tuple(sorted(dict.fromkeys(kernels), key=lambda kernel: -self._costs[kernel.index].ns))

    @cached_property
    def _opcodes(self) -> dict[str, frozenset[str]]:
        distinct = {kernel.digest: kernel for kernel in self.program.kernels}
        return {d: frozenset([i.opcode for i in k.members()]) - {"parameter"} for d, k in distinct.items()}

    @cached_property
    def _by_opcode(self) -> dict[str, list[Kernel]]:
        found = defaultdict(list)
        for kernel in self.program.kernels:
            for opcode in self._opcodes[kernel.digest]:
                found[opcode].append(kernel)
        return found

    def opcodes(self, kernel: Kernel) -> frozenset[str]:
        return self._opcodes[kernel.digest]

    def only_moves(self, kernel: Kernel) -> bool:
        """Whether it is a copy or a transpose."""
        return self.opcodes(kernel) <= _MOVES_ONLY

    def is_opaque(self, kernel: Kernel) -> bool:
        """Whether the HLO leaves open how it works: an unknown custom call, or a CPU library's fusion."""
        if kernel.instruction.opcode == "custom-call":
            return not self.times[kernel.index].flops
        lone = len(self.opcodes(kernel) - FREE) <= 1
        return self.device.backend == "cpu" and bool(library_of(kernel)) and not lone

    def kernels_with(self, *opcodes: str) -> list[Kernel]:
        """The kernels with one of these operations, in run order."""
        return sorted(
            {k for opcode in opcodes for k in self._by_opcode.get(opcode, ())}, key=lambda k: k.index
        )

    def instructions(self, *opcodes: str) -> Iterator[tuple[Kernel, Instruction]]:
        return ((k, i) for k in self.kernels_with(*opcodes) for i in k.members() if i.opcode in opcodes)

    @cached_property
    def collectives(self) -> list[Collective]:
        forms = self.program.module.forms
        opcodes = {form.opcode for form in forms if form.opcode.removesuffix("-start") in COLLECTIVES}
        if not opcodes:
            return []
        sized = ((k, i, collective_bytes(i)) for k, i in self.instructions(*opcodes))
        return [Collective(k, i, int(size * k.trips)) for k, i, size in sized if size]

    def kinds(self) -> dict[str, int]:
        kinds: dict[str, int] = {}
        for kernel in self.program.kernels:
            kind = kernel.instruction.opcode
            if kind == "fusion":
                kind = f"fusion {kernel.instruction.form.string('kind')}".strip()
            kinds[kind] = kinds.get(kind, 0) + 1
        return dict(sorted(kinds.items()))
