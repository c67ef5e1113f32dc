"""Finds the instruction of an event that has only a kernel name, by following the schedule."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence

from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.model import Computation
from hlodiff._timing.events import Label
from hlodiff._timing.joining.plan import LaunchPlan, is_skipped
from hlodiff._timing.names import KernelKind, kind_of


class ScheduleFollower:
    """Steps through a program's schedule alongside its events.

    `exact` holds the labels that name their instruction, and `unnamed` the kernel names of all the others.
    """

    def __init__(
        self, program: Program, plan: LaunchPlan, exact: Mapping[Label, Kernel], unnamed: Sequence[str]
    ) -> None:
        self._kernels, self._plan, self._exact = program.kernels, plan, exact
        self.owners, taken = plan.owners(unnamed, exact)
        self._places = {name: [kernel.index for kernel in own] for name, own in self.owners.items()}
        self._owned = {(name, kernel) for name, own in self.owners.items() for kernel in own}
        taken.update(*self.owners.values())
        # The instructions that may be behind a kernel with an unrelated name, once for each that they launch.
        self._slots: dict[KernelKind, list[int]] = {"copy": [], "library": []}
        self._last: dict[Kernel, int] = {}  # where each loop ends
        self._with_named_kernel: set[Computation] = set()  # so a trace shows whenever one of these runs
        self._passed: dict[tuple[KernelKind, Kernel | None, Kernel | None], list[int]] = {}
        for kernel in program.kernels:
            if kernel.role == "work" and not is_skipped(kernel):
                kind = plan.launches_as(kernel)
                if kernel in taken or kind == "emitted":
                    self._with_named_kernel.add(kernel.computation)
                else:
                    self._slots[kind] += [kernel.index] * (plan.copies(kernel) if kind == "copy" else 1)
            self._last.update(dict.fromkeys(_loops(kernel), kernel.index))

    def follow(self, labels: Sequence[Label]) -> list[Kernel | None]:
        """The instruction of each event of one device, or None where the schedule leaves a doubt."""
        found: list[Kernel | None] = []
        trips_done: dict[Kernel, int] = {}
        previous, gap = None, 0
        launched: set[str] = set()  # by the previous instruction, this time
        for position, label in enumerate(labels):
            kernel = self._exact.get(label)
            if kernel is None and not label.exact and label.kernel in self._places:
                # A sort has several stages, and a reduction may have a kernel that sets up its result.
                is_own = previous is not None and (label.kernel, previous) in self._owned
                goes_on = is_own and label.kernel not in launched
                kernel = previous if goes_on else self._next(self._places[label.kernel], previous, trips_done)
            found.append(kernel)
            if kernel is not None:
                if gap < position:
                    self._fill(found, labels, range(gap, position), previous, kernel)
                if kernel is not previous or label.kernel in launched:
                    launched = set()
                launched.add(label.kernel)
                previous, gap = kernel, position + 1
        self._fill(found, labels, range(gap, len(labels)), previous, None)
        return found

    def _next(self, places: list[int], previous: Kernel | None, trips_done: dict[Kernel, int]) -> Kernel:
        """Which of these kernels runs next, going round the loops of the previous one while they last."""
        if previous is None:
            return self._kernels[places[0]]
        ahead = bisect_right(places, previous.index)
        inside = previous
        for loop in _loops(previous):
            if ahead < len(places) and places[ahead] <= self._last[loop]:
                break
            again = bisect_left(places, loop.index)
            trips_done[loop] = trips_done.get(loop, 0) + 1
            more = not inside.trips_known or trips_done[loop] * loop.trips < inside.trips
            if again < ahead and more:
                return self._kernels[places[again]]
            trips_done[loop], inside = 0, loop
        return self._kernels[places[ahead % len(places)]]

    def _fill(
        self,
        found: list[Kernel | None],
        labels: Sequence[Label],
        gap: range,
        start: Kernel | None,
        end: Kernel | None,
    ) -> None:
        """Library kernels and copies have unrelated names: they go to what lies between their neighbours."""
        events = [position for position in gap if not labels[position].exact]
        kinds = {position: kind_of(labels[position].kernel) for position in events}
        if "emitted" in kinds.values():  # another module ran in between
            return
        for kind in self._slots:
            own = [position for position in events if kinds[position] == kind]
            if not own:
                continue
            slots = self._slots_between(kind, start, end)
            if kind == "copy" and end and 0 < len(own) - len(slots) <= self._plan.copies(end):
                slots = slots + [end.index] * (len(own) - len(slots))
            if len(slots) > 1:
                own = [position for position in own if "memset" not in labels[position].kernel.lower()]
            enclosed = (start and end) or all(labels[position].origin.module for position in own)
            if len(slots) == 1 and enclosed:
                slots = [slots[0] for _ in own]  # one call may launch several kernels
            if len(slots) == len(own):
                for position, slot in zip(own, slots):
                    found[position] = self._kernels[slot]

    def _slots_between(self, kind: KernelKind, start: Kernel | None, end: Kernel | None) -> list[int]:
        """Without those in a branch or loop that was passed by, since its other kernels would have shown."""
        if (kind, start, end) not in self._passed:
            entered = {self._kernels[0].computation, *_computations(start), *_computations(end)}
            self._passed[kind, start, end] = [
                slot
                for slot in self._between(self._slots[kind], start, end)
                if all(
                    c in entered or c not in self._with_named_kernel
                    for c in _computations(self._kernels[slot])
                )
            ]
        return self._passed[kind, start, end]

    def _between(self, places: list[int], start: Kernel | None, end: Kernel | None) -> list[int]:
        """The places that the schedule passes on its way from one kernel to the next."""
        first = start.index if start else -1
        last = end.index if end else len(self._kernels)
        if not (start and end) or first < last:
            return _inside(places, first, last)
        # It went back: round a loop, or else into the next run.
        loop = next((loop for loop in _loops(start) if loop.index < last), None)
        bottom, top = (self._last[loop] + 1, loop.index) if loop else (len(self._kernels), -1)
        return _inside(places, first, bottom) + _inside(places, top, last)


def _inside(places: list[int], low: int, high: int) -> list[int]:
    return places[bisect_right(places, low) : bisect_left(places, high)]


def _computations(kernel: Kernel | None) -> Iterator[Computation]:
    """The computations that a kernel lies in, the innermost first."""
    while kernel is not None:
        yield kernel.computation
        kernel = kernel.parent


def _loops(kernel: Kernel) -> Iterator[Kernel]:
    """The loops around a kernel, the innermost first."""
    parent = kernel.parent
    while parent is not None:
        if parent.instruction.opcode == "while":
            yield parent
        parent = parent.parent
