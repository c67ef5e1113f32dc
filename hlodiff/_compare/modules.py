"""Compares one module of each build."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from hlodiff._align.alignment import Alignment, align, alone
from hlodiff._compare.describe import other_changes
from hlodiff._compare.groups import described_groups, patterns
from hlodiff._compare.origin import changed_options, origin
from hlodiff._compare.result import ModuleDiff, ModuleStatus, Side, Totals
from hlodiff._cost.memory.assignment import read_memory
from hlodiff._errors import HloDiffError
from hlodiff._explain.catalogue import RuleSet
from hlodiff._explain.context import Change, Costed
from hlodiff._explain.finding import Finding
from hlodiff._explain.ranking import INPUT_RULES, find
from hlodiff._inputs.build import Entry
from hlodiff._ir.kernels import Program
from hlodiff._ir.model import Module
from hlodiff._limits import paused_gc
from hlodiff._timing.result import ModuleTiming
from hlodiff._wording import counted

_NEGATIVE_ZERO = re.compile(r"(?<![\w.])-0(?![\w.])")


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
    timer: Callable[[Alignment], ModuleTiming | None] | None = None,
) -> tuple[ModuleDiff, list[str]]:
    """The comparison, and notes on its inputs."""
    notes = [note for entry in (before, after) if entry for note in entry.reading_notes]
    if before and after:
        notes += _caveats(before, after)
    with paused_gc():
        aligner = Aligner(before, after)
        alignment = aligner()
        old, new = _costed(alignment.before, before, notes), _costed(alignment.after, after, notes)
        change = Change(alignment, old, new, timer(alignment) if timer else None)
        findings = find(change, rules)
        groups = described_groups(change, aligner)
        options = changed_options(before, after, notes) if before and after else ()
        result = ModuleDiff(
            status=_status(before, after),
            before=_side(before, old) if before else None,
            after=_side(after, new) if after else None,
            origin=origin(before, after, options, notes) if before and after else "unknown",
            groups=groups,
            patterns=patterns(groups),
            findings=tuple(findings),
            other_changes=other_changes(alignment),
            changed_options=options,
            timing=change.timing,
            explained_ns=_explained(change.timing, findings),
            grown_buffers=tuple(change.grown_buffers),
            mixed_stages=_mixed_stages(before, after),
        )
    return result, notes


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


def _costed(program: Program, entry: Entry | None, notes: list[str]) -> Costed:
    try:
        return Costed(program, read_memory(entry.memory_file) if entry and entry.memory_file else None)
    except HloDiffError as error:
        notes.append(f"memory use is unknown: {error}")
        return Costed(program)


def _side(entry: Entry, costed: Costed) -> Side:
    module, memory = entry.module, costed.memory
    totals = Totals(
        kernels=len(costed.program.kernels),
        kernels_by_kind=costed.kinds(),
        estimated_bytes=costed.total_bytes,
        estimated_flops=costed.total_flops,
        collective_bytes=sum(count for _, _, count in costed.collectives),
        peak_memory_bytes=memory.peak if memory else None,
        temp_memory_bytes=memory.temp if memory else None,
    )
    return Side(
        name=module.name,
        hash=module.hash,
        source=entry.source,
        backend=costed.program.backend,
        instructions=module.size,
        totals=totals,
        elided_constants=module.elided_constants,
        damage=module.damage,
        torch_hash=entry.torch_hash,
    )


def _explained(timing: ModuleTiming | None, findings: list[Finding]) -> float | None:
    if timing is None or timing.total.delta_ns is None or timing.total.doubt:
        return None
    causes = [f for f in findings if f.severity == "warning" and f.measured_ns is not None]
    if any(f.rule in INPUT_RULES for f in causes):
        return timing.total.delta_ns
    times = (timing.groups[n] for n in sorted({n for finding in causes for n in finding.timed_groups}))
    return sum(t.delta_ns or 0 for t in times if not t.doubt)
