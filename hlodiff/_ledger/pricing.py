"""Prices the two sides of a module on equal terms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hlodiff._align.alignment import Alignment
from hlodiff._cost.choice import DeviceChoice, choose_devices
from hlodiff._cost.code.compared import CodeCosts, compared_code
from hlodiff._cost.devices import Device
from hlodiff._cost.memory.usage import Memory
from hlodiff._cost.program import ProgramCosts
from hlodiff._cost.runs import KnownRuns
from hlodiff._inputs.build import BuildEntry
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ir.loops import trip_count
from hlodiff._timing.result import ModuleTiming

_CONSTANT_BYTES_AN_INSTRUCTION = 1024  # compiling a large constant is like compiling this much more code
# The share of a module's time by which its other kernels and libraries can shift between releases.
_UNSEEN_CODE_SHIFT = 0.25
_DISPATCH_ERROR = 0.6  # relative: one dispatch takes from 20 to 100 ns, by release


class ModuleSide(NamedTuple):
    """One side of a module. It is empty where the module does not exist."""

    entry: BuildEntry | None
    # Each compile that counts here: its own, repeats, and further variants.
    compiles: Sequence[BuildEntry] = ()
    traced_chip: str = ""
    memory: Memory | None = None


class PricedProgram(ProgramCosts):
    """One side of a module, with all that it costs."""

    def __init__(
        self, program: Program, given: ModuleSide, chip: DeviceChoice, known: KnownRuns, code: CodeCosts
    ) -> None:
        super().__init__(program, chip.device, known, code.correct if _may_correct(code) else None)
        self._set_side(given, chip, code)

    def same_for(self, given: ModuleSide, chip: DeviceChoice, code: CodeCosts) -> PricedProgram:
        """The other side, where it is the same program at the same prices."""
        other = PricedProgram.__new__(PricedProgram)  # `copy.copy` is several times slower
        vars(other).update(vars(self))
        other._set_side(given, chip, code)
        return other

    def _set_side(self, given: ModuleSide, chip: DeviceChoice, code: CodeCosts) -> None:
        self.entry, self.compiles, self.memory = given.entry, given.compiles, given.memory
        self.chip, self.code = chip, code
        self.compile_size = sum(map(_compile_size, given.compiles))  # in instructions


def _compile_size(entry: BuildEntry) -> int:
    constants = sum(f.shape.bytes * n for f, n in entry.module.forms.items() if f.opcode == "constant")
    return entry.module.size + constants // _CONSTANT_BYTES_AN_INSTRUCTION


def priced(
    alignment: Alignment,
    before: ModuleSide,
    after: ModuleSide,
    device: Device | None,
    timing: ModuleTiming | None,
    unpaired_code_counts: bool = True,
) -> tuple[PricedProgram, PricedProgram]:
    present = [(side.entry, side.traced_chip) for side in (before, after) if side.entry]
    chips = choose_devices([entry for entry, _ in present], [name for _, name in present], device)
    trips = {} if alignment.before is alignment.after else _shared_trip_counts(alignment)
    launches = (timing.before_launches, timing.after_launches) if timing else ({}, {})
    if alignment.two_sided and not all(launches):  # a count against a guess would pass for a change
        launches = {}, {}
    code = compared_code(
        alignment, before.entry, after.entry, chips[0].device, chips[-1].device, unpaired_code_counts
    )
    old = PricedProgram(alignment.before, before, chips[0], KnownRuns(trips, launches[0]), code[0])
    alike = alignment.before is alignment.after and chips[0].device == chips[-1].device
    if alike and launches[0] == launches[1] and not any(map(_may_correct, code)):
        return old, old.same_for(after, chips[-1], code[1])
    return old, PricedProgram(alignment.after, after, chips[-1], KnownRuns(trips, launches[1]), code[1])


def _may_correct(code: CodeCosts) -> bool:
    return bool(code.priced_kernels or code.runtime == "native" or (code.emitted and code.emitted.thunks))


def code_error(old: PricedProgram, new: PricedProgram) -> tuple[float, float]:
    """How much of a rise that shows only below HLO may not be there: with launches, and without."""
    busy = max(_added_by_code(new) - _added_by_code(old), 0)
    dispatch = new.total.ns - new.total.busy_ns if old.code.runtime == "native" else 0
    sure = busy + (1 - _DISPATCH_ERROR) * dispatch
    return (
        _DISPATCH_ERROR * dispatch + min(sure, _UNSEEN_CODE_SHIFT * old.total.ns),
        min(busy, _UNSEEN_CODE_SHIFT * old.total.busy_ns),
    )


def _added_by_code(side: PricedProgram) -> float:
    return sum(side.code.added_ns(kernel) * side.runs[kernel.index] for kernel in side.code.priced_kernels)


def _shared_trip_counts(alignment: Alignment) -> dict[Kernel, float]:
    """A loop whose length only one build shows is taken to be as long in the other."""
    trips: dict[Kernel, float] = {}
    for group in alignment.groups:
        if group.before and group.after and group.after[0].role != "work":
            loops = [k for k in (*group.before, *group.after) if k.instruction.opcode == "while"]
            counts = [count for k in loops if (count := trip_count(k.instruction)) is not None]
            trips.update(dict.fromkeys(loops, counts[0]) if counts else {})
    return trips
