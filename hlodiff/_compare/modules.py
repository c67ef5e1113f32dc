"""Compares one module of each build."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hlodiff._align.alignment import Alignment, align, alone
from hlodiff._compare.describe import other_changes
from hlodiff._compare.frozen import quick_constructor
from hlodiff._compare.groups import described_groups, patterns
from hlodiff._compare.memory import MemoryUse, buffer_rows, grown_buffers, memory_use
from hlodiff._compare.origin import origin_of
from hlodiff._compare.result import ModuleDiff, ModuleStatus, Side, Totals
from hlodiff._compare.settings import changed_options
from hlodiff._compare.timer import Timer
from hlodiff._cost.code.depth import how_far
from hlodiff._cost.devices import Device
from hlodiff._edits.compare import edits_between
from hlodiff._edits.model import Edits
from hlodiff._explain.catalogue import RuleSet
from hlodiff._explain.explain import explain
from hlodiff._inputs.build import Entry
from hlodiff._ir.model import Module
from hlodiff._ledger.memory import comparable_memories
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import Input, Priced, priced
from hlodiff._ledger.roles import role_of
from hlodiff._limits import paused_gc
from hlodiff._wording import counted

_NEGATIVE_ZERO = re.compile(r"(?<![\w.])-0(?![\w.])")
_new_module_diff = quick_constructor(ModuleDiff)
_new_side = quick_constructor(Side)
_new_totals = quick_constructor(Totals)


@dataclass(eq=False)
class Aligner:
    """Gives the alignment of two entries. A worker process sends it back empty, to be redone on demand."""

    before: Entry | None
    after: Entry | None
    _alignment: Alignment | None = field(default=None, repr=False)

    def __call__(self) -> Alignment:
        if self._alignment is None:
            if self.before and self.after:
                self._alignment = align(self.before.program, self.after.program)
            else:
                entry = self.before or self.after
                assert entry is not None
                self._alignment = alone(entry.program, "removed" if self.before else "added")
        return self._alignment

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_alignment": None}


def compare_modules(
    before: Entry | None,
    after: Entry | None,
    rules: RuleSet,
    timer: Timer | None = None,
    device: Device | None = None,
    compiles: tuple[Sequence[Entry], Sequence[Entry]] | None = None,
    compared: bool = True,
    lone_code: bool = True,
) -> tuple[ModuleDiff, list[str]]:
    """The comparison, with findings that are not judged yet, and notes on its inputs.

    `compiles` are those that count here, by default each side's own. `compared` is false for a module that is
    only looked at, whose cost is no change. `lone_code` is false where the other build has no emitted code.
    """
    notes = [note for entry in (before, after) if entry for note in entry.reading_notes]
    edits, options = Edits(), tuple[str, ...]()
    with paused_gc():
        if before and after:
            notes += _caveats(before, after)
            edits, options = edits_between(before, after), changed_options(before, after, notes)
        aligner = Aligner(before, after)
        timing = timer(aligner()) if timer else None
        compiles = compiles or ([before] if before else [], [after] if after else [])
        inputs = map(Input, (before, after), compiles, timer.chips if timer else ("", ""))
        old, new = priced(aligner(), next(inputs), next(inputs), device, timing, lone_code)
        old.memory, new.memory, more_notes, lacking_proof = comparable_memories(before, after)
        ledger = Ledger(aligner(), old, new, edits, timing, compared)
        groups = described_groups(ledger, aligner)
        old_costs = _totals(old), memory_use(old)
        is_twin = new.times is old.times and new.memory is old.memory
        new_costs = old_costs if is_twin else (_totals(new), memory_use(new))
        result = _new_module_diff(
            status=_status(before, after),
            before=_side(before, old, *old_costs) if before else None,
            after=_side(after, new, *new_costs) if after else None,
            origin=origin_of(edits, options),
            groups=groups,
            patterns=patterns(groups),
            findings=tuple(explain(ledger, rules)),
            other_changes=other_changes(ledger.alignment),
            changed_options=options,
            timing=timing,
            explained_ns=0 if ledger.measured_total and ledger.measured_total.delta_ns is not None else None,
            grown_buffers=grown_buffers(ledger),
            memory_rows=buffer_rows(ledger),
            mixed_stages=_mixed_stages(before, after),
            role=role_of(ledger),
            accounts=ledger.accounts,
            measured=ledger.measured_total,
            edits=edits,
            code_depth=how_far(old.code, new.code) if before and after else None,
            lacking_proof=tuple(lacking_proof),
            same_task=ledger.same_task,
        )
    return result, [*notes, *edits.notes, *more_notes, *lacking_proof, *_device_notes(device, new)]


def _device_notes(asked: Device | None, side: Priced) -> list[str]:
    if asked is None or asked.name == side.device.name:
        return []
    return [
        f"the estimates assume {side.device.name} and not {asked.name}, since the input is for that device."
    ]


def _caveats(before: Entry, after: Entry) -> Iterator[str]:
    if before.apparent_stage != after.apparent_stage:
        yield (
            f"{before.source} is {before.apparent_stage} but {after.source} is {after.apparent_stage}, "
            "so most differences are the compiler's ordinary work. "
            "Compare like with like; for dump folders, --stage chooses."
        )
    torch_hashes = before.torch_hash, after.torch_hash
    if all(torch_hashes) and torch_hashes[0] != torch_hashes[1] and before.module.hash == after.module.hash:
        yield (
            f"{after.source}: the HLO is the same, but PyTorch/XLA's graph hash differs. "
            "Within one run that means a recompile; `hlodiff steps` says more."
        )
    # The one difference that the hash cannot see, because XLA's own reprints of a module lose it.
    if before.module is not after.module and before.module.hash == after.module.hash:
        old, new = _negative_zeros(before.module), _negative_zeros(after.module)
        if old != new:
            yield (
                f"{after.module.name}: the constants hold -0 {counted(old, 'time')} before and "
                f"{counted(new, 'time')} after. The hash takes -0 for 0, as XLA's parser does; "
                "unless one side was reprinted, the results may differ."
            )


def _mixed_stages(before: Entry | None, after: Entry | None) -> bool:
    if before is None or after is None or before.apparent_stage == after.apparent_stage:
        return False
    # A lack of fusions alone proves nothing: a small module may have lost its only one.
    return "unoptimized" in (before.stage, after.stage) or before.module.scheduled != after.module.scheduled


def _negative_zeros(module: Module) -> int:
    return sum(len(_NEGATIVE_ZERO.findall(form.argument)) * count for form, count in module.forms.items())


def _status(before: Entry | None, after: Entry | None) -> ModuleStatus:
    if before is None or after is None:
        return "removed" if before else "added"
    return "same" if before.module.hash == after.module.hash and not before.module.partial else "changed"


def _totals(side: Priced) -> Totals:
    assigned = side.memory if side.memory and not side.memory.estimated else None
    return _new_totals(
        kernels=len(side.program.kernels),
        kernels_by_kind=side.kinds(),
        estimated_bytes=int(side.total.bytes),
        estimated_flops=int(side.total.flops),
        collective_bytes=sum(count for _, _, count in side.collectives),
        peak_memory_bytes=assigned.peak if assigned else None,
        temp_memory_bytes=assigned.temp if assigned else None,
        estimated_ns=side.total.ns,
        launches=round(side.total.launches),
    )


def _side(entry: Entry, side: Priced, totals: Totals, memory: MemoryUse | None) -> Side:
    module, capacity = entry.module, side.device.capacity_gib
    return _new_side(
        name=module.name,
        hash=module.hash,
        source=entry.source,
        backend=side.program.backend,
        instructions=module.size,
        totals=totals,
        elided_constants=module.elided_constants,
        damage=module.damage,
        torch_hash=entry.torch_hash,
        device=side.device.name,
        device_evidence=side.chip.evidence,
        capacity_bytes=round(capacity * 2**30) if capacity else None,
        memory=memory,
        compiles=len(side.compiles),
        entry=entry,
    )
