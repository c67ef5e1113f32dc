"""The kernel groups of an alignment as reports show them, folded into patterns."""

from __future__ import annotations

from collections.abc import Callable

from hlodiff._align.alignment import Alignment
from hlodiff._align.model import KernelGroup
from hlodiff._compare.describe import group_changes
from hlodiff._compare.result import Group, Pattern
from hlodiff._ir.sources import phase
from hlodiff._ledger.module import Ledger
from hlodiff._wording import counted, natural_key


def described_groups(ledger: Ledger, aligner: Callable[[], Alignment]) -> tuple[Group, ...]:
    alignment = ledger.alignment
    known: dict[object, tuple[int, tuple[str, ...]]] = {}
    groups = []
    for index, row in enumerate(ledger.time_rows):
        group = row.group
        side, kernels = (ledger.new, group.after) if group.after else (ledger.old, group.before)
        metadata = max(kernels, key=side.ns).instruction.metadata
        pattern = None
        changes: tuple[str, ...] = ()
        if group.status != "same":
            key = tuple(tuple(sorted(k.digest for k in side)) for side in (group.before, group.after))
            if key not in known:
                known[key] = len(known), group_changes(alignment, group)
            pattern, changes = known[key]
        groups.append(
            Group(
                status=group.status,
                before=tuple([k.name for k in group.before]),
                after=tuple([k.name for k in group.after]),
                module=ledger.module_name,
                index=index,
                scope=_scope(alignment, group),
                changes=changes,
                pattern=pattern,
                before_bytes=int(row.before.bytes),
                after_bytes=int(row.after.bytes),
                times=row.times,
                alignment=aligner,
                before_estimated_ns=row.before.ns,
                after_estimated_ns=row.after.ns,
                location=row.location,
                library_location=side.program.module.sources.library_line(metadata) if metadata else None,
                phase=phase(metadata),
            )
        )
    return tuple(groups)


def _scope(alignment: Alignment, group: KernelGroup) -> str:
    for program, kernels in ((alignment.after, group.after), (alignment.before, group.before)):
        for kernel in reversed(kernels):
            if scope := program.scope(kernel):
                return scope
    return ""


def patterns(groups: tuple[Group, ...]) -> tuple[Pattern, ...]:
    members: dict[int, list[Group]] = {}
    for group in groups:
        if group.pattern is not None:
            members.setdefault(group.pattern, []).append(group)
    return tuple(map(_pattern, members.values()))


def _pattern(groups: list[Group]) -> Pattern:
    scopes = sorted({group.scope for group in groups} - {""}, key=natural_key)
    where = f"{scopes[0]} to {scopes[-1]}" if len(scopes) > 2 else " and ".join(scopes)
    times = counted(len(groups), "time") if len(groups) > 1 else "once"
    summary = f"{times}, {where}" if where else times
    return Pattern(tuple(group.index for group in groups), tuple(scopes), summary)
