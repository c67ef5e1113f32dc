"""Compares one module of each build."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from hlodiff._align.alignment import Alignment, align, alone
from hlodiff._compare.describe import group_changes, other_changes
from hlodiff._compare.result import Group, ModuleDiff, ModuleStatus, Origin, Pattern, Side, Totals
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Entry
from hlodiff._inputs.side_files import read_memory, read_options
from hlodiff._ir.kernels import Program
from hlodiff._limits import paused_gc
from hlodiff._rules.context import Change, Costed
from hlodiff._rules.finding import Finding
from hlodiff._rules.ranking import find
from hlodiff._timing.result import ModuleTiming, Times
from hlodiff._wording import counted, natural_key

_NEGATIVE_ZERO = re.compile(r"(?<![\w.])-0(?![\w.])")
_NOT_MEASURED = Times()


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
    rules: Collection[str],
    timer: Callable[[Alignment], ModuleTiming | None] | None = None,
) -> tuple[ModuleDiff, list[str]]:
    """The comparison, and notes on its inputs."""
    notes = [note for entry in (before, after) if entry for note in entry.reading_notes]
    notes += [*_stage_warning(before, after), *_zero_warning(before, after)] if before and after else []
    with paused_gc():
        aligner = Aligner(before, after)
        alignment = aligner()
        old, new = _costed(alignment.before, before, notes), _costed(alignment.after, after, notes)
        change = Change(alignment, old, new, timer(alignment) if timer else None)
        findings = find(change, rules)
        groups, patterns = _groups(change, aligner)
        options = _changed_options(before, after, notes)
        result = ModuleDiff(
            status=_status(before, after),
            before=_side(before, old) if before else None,
            after=_side(after, new) if after else None,
            origin=_origin(before, after, options, notes),
            groups=groups,
            patterns=patterns,
            findings=tuple(findings),
            other_changes=other_changes(alignment),
            changed_options=options,
            timing=change.timing,
            explained_ns=_explained(change.timing, findings),
        )
    return result, notes


def _stage_warning(before: Entry, after: Entry) -> list[str]:
    stages = before.apparent_stage, after.apparent_stage
    if stages[0] == stages[1]:
        return []
    return [
        f"{before.source} is {stages[0]} but {after.source} is {stages[1]}, so most differences are the "
        "compiler's "
        "ordinary work. Compare like with like; for dump folders, --stage chooses."
    ]


def _zero_warning(before: Entry, after: Entry) -> list[str]:
    """The one difference that the hash cannot see, because XLA's own reprints of a module lose it."""
    if before.module is after.module or before.module.hash != after.module.hash:
        return []
    old, new = (
        sum(len(_NEGATIVE_ZERO.findall(form.argument)) * count for form, count in entry.module.forms.items())
        for entry in (before, after)
    )
    return [
        f"{after.module.name}: the constants hold -0 {counted(old, 'time')} before and "
        f"{counted(new, 'time')} after. "
        "The hash takes -0 for 0, as XLA's parser does; unless one side was reprinted, the results may "
        "differ."
    ] * (old != new)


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
    backend, elided = costed.program.backend, module.elided_constants
    return Side(
        module.name,
        module.hash,
        entry.source,
        backend,
        module.size,
        totals,
        elided,
        module.damage,
        entry.torch_hash,
    )


def _changed_options(before: Entry | None, after: Entry | None, notes: list[str]) -> tuple[str, ...]:
    # Older releases write no options at all, so a file on one side only proves nothing.
    if not (before and after and before.options_file and after.options_file):
        return ()
    try:
        old, new = read_options(before.options_file), read_options(after.options_file)
    except HloDiffError as error:
        notes.append(f"the options are not compared: {error}")
        return ()
    keys = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    return tuple(f"{key}: {old.get(key, 'default')} -> {new.get(key, 'default')}" for key in keys)


def _origin(before: Entry | None, after: Entry | None, options: tuple[str, ...], notes: list[str]) -> Origin:
    old, new = (e and (e if e.stage == "unoptimized" else e.unoptimized) for e in (before, after))
    if old is None or new is None:
        return "unknown"
    try:
        if not old.same_bytes(new):
            if old.module.partial or new.module.partial:
                return "unknown"
            if old.module.hash != new.module.hash:
                return "program"
    except HloDiffError as error:
        notes.append(f"the origin of the change is unknown: {error}")
        return "unknown"
    return "flags" if options else "compiler"


def _groups(change: Change, aligner: Aligner) -> tuple[tuple[Group, ...], tuple[Pattern, ...]]:
    alignment = change.alignment
    name = (alignment.after if alignment.after.exists else alignment.before).module.name
    known: dict[object, tuple[int, tuple[str, ...]]] = {}
    groups: list[Group] = []
    for index, group in enumerate(alignment.groups):
        pattern = None
        changes: tuple[str, ...] = ()
        if group.status != "same":
            key = tuple(tuple(sorted(k.digest for k in side)) for side in (group.before, group.after))
            if key not in known:
                known[key] = len(known), group_changes(alignment, group)
            pattern, changes = known[key]
        scopes = (
            p.scope(k)
            for p, side in ((alignment.after, group.after), (alignment.before, group.before))
            for k in side[::-1]
        )
        groups.append(
            Group(
                group.status,
                tuple([k.name for k in group.before]),
                tuple([k.name for k in group.after]),
                name,
                index,
                next(filter(None, scopes), ""),
                changes,
                pattern,
                change.old.bytes(group.before),
                change.new.bytes(group.after),
                change.timing.groups[index] if change.timing else _NOT_MEASURED,
                aligner,
            )
        )
    members: list[list[Group]] = [[] for _ in known]
    for member in groups:
        if member.pattern is not None:
            members[member.pattern].append(member)
    return tuple(groups), tuple(map(_pattern, members))


def _pattern(groups: list[Group]) -> Pattern:
    scopes = sorted({group.scope for group in groups} - {""}, key=natural_key)
    where = f"{scopes[0]} to {scopes[-1]}" if len(scopes) > 2 else " and ".join(scopes)
    times = counted(len(groups), "time") if len(groups) > 1 else "once"
    return Pattern(
        tuple(group.index for group in groups), tuple(scopes), f"{times}, {where}" if where else times
    )


def _explained(timing: ModuleTiming | None, findings: list[Finding]) -> float | None:
    if timing is None or timing.total.delta_ns is None or timing.total.doubt:
        return None
    causes = [f for f in findings if f.severity == "warning" and f.measured_ns is not None]
    if any(f.rule in ("shape-changed", "dtype-changed") for f in causes):
        return timing.total.delta_ns
    return sum(timing.groups[n].delta_ns or 0 for n in {n for finding in causes for n in finding.groups})
