"""Compares pairs of modules, one of each build."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from hlodiff._align.alignment import Alignment, align, alone
from hlodiff._compare.compiler_options import changed_options
from hlodiff._compare.describe import other_changes
from hlodiff._compare.groups import described_groups, patterns
from hlodiff._compare.joined_traces import JoinedTraces
from hlodiff._compare.memory import MemoryUse, buffer_rows, grown_buffers, memory_use
from hlodiff._compare.origin import origin_of
from hlodiff._compare.result import Group, ModuleDiff, ModuleStatus, Side, Totals
from hlodiff._cost.code.depth import how_far
from hlodiff._cost.devices import Device
from hlodiff._edits.compare import edits_between
from hlodiff._edits.model import Edits
from hlodiff._explain.catalogue import RuleSet
from hlodiff._explain.explain import explain
from hlodiff._explain.finding import Finding
from hlodiff._inputs.build import BuildEntry
from hlodiff._ir.model import Module
from hlodiff._ir.quick_constructor import quick_constructor
from hlodiff._ledger.memory import Memories, comparable_memories
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import ModuleSide, PricedProgram, priced
from hlodiff._ledger.roles import ModuleRole, module_role
from hlodiff._limits import paused_gc
from hlodiff._wording import counted

Compiles = tuple[list[BuildEntry], list[BuildEntry]]  # before and after
_BATCH_INSTRUCTIONS = 8_000  # what is built from this many still fits the processor's cache
_NEGATIVE_ZERO = re.compile(r"(?<![\w.])-0(?![\w.])")
_new_module_diff = quick_constructor(ModuleDiff)
_fields_of_module_diff = attrgetter(*ModuleDiff.__dataclass_fields__)
_new_side = quick_constructor(Side)
_new_totals = quick_constructor(Totals)


@dataclass(eq=False)
class Aligner:
    """Aligns two entries when it is first called. Pickling drops the alignment, which is slow to send."""

    before: BuildEntry | None
    after: BuildEntry | None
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


class ModulePair(NamedTuple):
    """Two modules to compare. A side is None where the module was added or removed."""

    before: BuildEntry | None
    after: BuildEntry | None
    compiles: Compiles  # those that count at this pair
    is_change: bool = True  # false in `check`, and for a further compile of another pair's function

    @property
    def entries(self) -> tuple[BuildEntry | None, BuildEntry | None]:
        return self.before, self.after

    @classmethod
    def of(cls, before: BuildEntry | None, after: BuildEntry | None, is_change: bool = True) -> ModulePair:
        """With one compile of each side."""
        return cls(before, after, ([before] if before else [], [after] if after else []), is_change)


class ComparedPair(NamedTuple):
    diff: ModuleDiff  # its findings are not judged yet
    notes: list[str]  # on its inputs


def compare_modules(
    pairs: Iterable[ModulePair],
    rules: RuleSet,
    traces: JoinedTraces | None = None,
    device: Device | None = None,
    unpaired_code_counts: bool = True,
) -> Iterator[ComparedPair]:
    """One result for each pair.

    `unpaired_code_counts`: the emitted code of an added or removed module is priced. That is fair only if
    both builds have emitted code.
    """
    for batch in _batches(pairs):
        with paused_gc():
            results = _compare_batch(batch, rules, traces, device, unpaired_code_counts)
        yield from results


def _batches(pairs: Iterable[ModulePair]) -> Iterator[list[ModulePair]]:
    batch: list[ModulePair] = []
    instructions = 0
    for pair in pairs:
        batch.append(pair)
        instructions += sum([entry.module.size for entry in pair.entries if entry])
        if instructions >= _BATCH_INSTRUCTIONS:
            yield batch
            batch, instructions = [], 0
    if batch:
        yield batch


def _compare_batch(
    pairs: list[ModulePair],
    rules: RuleSet,
    traces: JoinedTraces | None,
    device: Device | None,
    unpaired_code_counts: bool,
) -> list[ComparedPair]:
    """Stage by stage: running one stage many times keeps its code in the processor's cache."""
    inputs = list(map(_input_changes, pairs))
    aligners = [Aligner(pair.before, pair.after) for pair in pairs]
    alignments = [aligner() for aligner in aligners]
    memories = [comparable_memories(pair.before, pair.after) for pair in pairs]
    ledgers = [
        _ledger(pair, alignment, changes.edits, memory, traces, device, unpaired_code_counts)
        for pair, alignment, changes, memory in zip(pairs, alignments, inputs, memories)
    ]
    groups = list(map(described_groups, ledgers, aligners))
    sides = list(map(_sides, ledgers))
    findings = [tuple(explain(ledger, rules)) for ledger in ledgers]
    diffs = map(_module_diff, ledgers, sides, groups, findings, inputs, memories)
    return [
        ComparedPair(
            diff, [*changes.notes, *memory.notes, *memory.proof_gaps, *_device_notes(device, ledger.after)]
        )
        for diff, changes, memory, ledger in zip(diffs, inputs, memories, ledgers)
    ]


class _InputChanges(NamedTuple):
    """How what the compiler was given differs."""

    edits: Edits
    options: tuple[str, ...]
    notes: list[str]


def _input_changes(pair: ModulePair) -> _InputChanges:
    before, after = pair.entries
    notes = [note for entry in (before, after) if entry for note in entry.reading_notes]
    if before is None or after is None:
        return _InputChanges(Edits(), (), notes)
    notes += _caveats(before, after)
    edits, options = edits_between(before, after), changed_options(before, after, notes)
    return _InputChanges(edits, options, [*notes, *edits.notes])


def _ledger(
    pair: ModulePair,
    alignment: Alignment,
    edits: Edits,
    memories: Memories,
    traces: JoinedTraces | None,
    device: Device | None,
    unpaired_code_counts: bool,
) -> Ledger:
    timing = traces(alignment) if traces else None
    chips = traces.chips if traces else ("", "")
    inputs = map(ModuleSide, pair.entries, pair.compiles, chips, (memories.before, memories.after))
    before, after = priced(alignment, next(inputs), next(inputs), device, timing, unpaired_code_counts)
    return Ledger(alignment, before, after, edits, timing, pair.is_change)


def _module_diff(
    ledger: Ledger,
    sides: tuple[Side | None, Side | None],
    groups: tuple[Group, ...],
    findings: tuple[Finding, ...],
    inputs: _InputChanges,
    memories: Memories,
) -> ModuleDiff:
    before, after, measured = ledger.before.entry, ledger.after.entry, ledger.measured_total
    return _new_module_diff(
        _status(before, after),
        *sides,
        origin_of(inputs.edits, inputs.options),
        groups,
        patterns(groups),
        findings,
        other_changes=other_changes(ledger.alignment),
        changed_options=inputs.options,
        timing=ledger.timing,
        explained_ns=0 if measured and measured.delta_ns is not None else None,
        grown_buffers=grown_buffers(ledger),
        memory_rows=buffer_rows(ledger),
        mixed_stages=_mixed_stages(before, after),
        role=module_role(ledger),
        accounts=ledger.accounts,
        measured=measured,
        edits=inputs.edits,
        code_depth=how_far(ledger.before.code, ledger.after.code) if before and after else None,
        proof_gaps=tuple(memories.proof_gaps),
        same_task=ledger.same_task,
    )


def with_role(module: ModuleDiff, role: ModuleRole) -> ModuleDiff:
    """Like `dataclasses.replace`, which is too slow for the thousands of modules of a folder."""
    copy = _new_module_diff(*_fields_of_module_diff(module))
    object.__setattr__(copy, "role", role)
    return copy


def _device_notes(asked: Device | None, side: PricedProgram) -> list[str]:
    if asked is None or asked.name == side.device.name:
        return []
    return [
        f"the estimates assume {side.device.name} and not {asked.name}, since the input is for that device."
    ]


def _caveats(before: BuildEntry, after: BuildEntry) -> Iterator[str]:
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
    # The hash takes -0 for 0, because XLA loses the sign when it parses and prints a module again.
    if before.module is not after.module and before.module.hash == after.module.hash:
        before_count, after_count = _negative_zeros(before.module), _negative_zeros(after.module)
        if before_count != after_count:
            yield (
                f"{after.module.name}: the constants hold -0 {counted(before_count, 'time')} before and "
                f"{counted(after_count, 'time')} after. The hash takes -0 for 0, as XLA's parser does; "
                "unless one side was reprinted, the results may differ."
            )


def _mixed_stages(before: BuildEntry | None, after: BuildEntry | None) -> bool:
    if before is None or after is None or before.apparent_stage == after.apparent_stage:
        return False
    # A lack of fusions alone proves nothing: a small module may have lost its only one.
    return "unoptimized" in (before.stage, after.stage) or before.module.scheduled != after.module.scheduled


def _negative_zeros(module: Module) -> int:
    return sum(len(_NEGATIVE_ZERO.findall(form.argument)) * count for form, count in module.forms.items())


def _status(before: BuildEntry | None, after: BuildEntry | None) -> ModuleStatus:
    if before is None or after is None:
        return "removed" if before else "added"
    return "same" if before.module.hash == after.module.hash and not before.module.partial else "changed"


def _sides(ledger: Ledger) -> tuple[Side | None, Side | None]:
    before, after = ledger.before, ledger.after
    costs = _totals(before), memory_use(before)
    after_costs = costs if ledger.is_one_program else (_totals(after), memory_use(after))
    return _side(before, *costs), _side(after, *after_costs)


def _totals(side: PricedProgram) -> Totals:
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


def _side(side: PricedProgram, totals: Totals, memory: MemoryUse | None) -> Side | None:
    if (entry := side.entry) is None:
        return None
    module, capacity = entry.module, side.device.capacity_gib
    return _new_side(
        module.name,
        module.hash,
        entry.source,
        side.program.backend,
        module.size,
        totals,
        module.elided_constants,
        module.damage,
        entry.torch_hash,
        device=side.device.name,
        device_evidence=side.chip.evidence,
        capacity_bytes=round(capacity * 2**30) if capacity else None,
        memory=memory,
        compiles=len(side.compiles),
        entry=entry,
    )
