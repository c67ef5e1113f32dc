"""The kernel groups of an alignment as reports show them, folded into patterns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from hlodiff._align.alignment import Alignment
from hlodiff._align.model import KernelGroup
from hlodiff._compare.describe import group_changes
from hlodiff._compare.result import Group, Pattern
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.quick_constructor import quick_constructor
from hlodiff._ir.sources import op_name, phase
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.sums import RowPart
from hlodiff._wording import counted, natural_key

_UNCHANGED: tuple[int | None, tuple[str, ...]] = (None, ())  # no pattern, and no changes
_new_group = quick_constructor(Group)


def described_groups(ledger: Ledger, aligner: Callable[[], Alignment]) -> tuple[Group, ...]:
    alignment, module = ledger.alignment, ledger.module_name
    # By the kernels' digests, the number of a pattern and its changes.
    known_patterns: dict[object, tuple[int | None, tuple[str, ...]]] = {}
    groups = []
    for index, (group, before, after, times, location) in enumerate(ledger.time_rows):
        befores, afters = group.before, group.after
        side, kernels = (ledger.after, afters) if afters else (ledger.before, befores)
        metadata = (kernels[0] if len(kernels) == 1 else max(kernels, key=side.ns)).instruction.metadata
        pattern, changes = _UNCHANGED
        if group.status != "same":
            key = tuple(tuple(sorted(k.digest for k in side)) for side in (befores, afters))
            if key not in known_patterns:
                known_patterns[key] = len(known_patterns), group_changes(alignment, group)
            pattern, changes = known_patterns[key]
        names = _names(befores)
        result = _new_group(  # by position, since this runs for every kernel and keywords are slower
            group.status,
            names,
            names if afters == befores else _names(afters),
            module,
            index,
            _scope(alignment, group),
            changes,
            pattern,
            int(before.bytes),
            int(after.bytes),
            times,
            aligner,
            before.ns,
            after.ns,
            location,
            side.program.module.sources.library_line(metadata) if metadata else None,
            phase(metadata),
        )
        if (len(befores) > 1 or len(afters) > 1) and (parts := _parts_by_pass(result, group, ledger)):
            result = replace(result, parts=parts)
        groups.append(result)
    return tuple(groups)


def _names(kernels: tuple[Kernel, ...]) -> tuple[str, ...]:
    if len(kernels) == 1:
        return (kernels[0].instruction.name,)
    return tuple([kernel.name for kernel in kernels])


def _parts_by_pass(described: Group, group: KernelGroup, ledger: Ledger) -> tuple[RowPart, ...]:
    """Its time, split so that a kernel of another pass, such as a recomputation, keeps its own line."""
    apart = []
    for side, kernels in ((ledger.before, group.before), (ledger.after, group.after)):
        for kernel in kernels:
            metadata, ns = kernel.instruction.metadata, side.ns(kernel)
            if op_name(metadata) and phase(metadata) != described.phase:
                line, scope = side.program.user_line(kernel), side.program.scope(kernel)
                apart.append(
                    RowPart(
                        line, None, scope, phase(metadata), *((ns, 0) if side is ledger.before else (0, ns))
                    )
                )
    if not apart:
        return ()
    before = described.before_estimated_ns - sum(part.before_estimated_ns for part in apart)
    after = described.after_estimated_ns - sum(part.after_estimated_ns for part in apart)
    place = described.location, described.library_location, described.scope, described.phase
    return RowPart(*place, max(before, 0), max(after, 0), described.before_ns, described.after_ns), *apart


def _scope(alignment: Alignment, group: KernelGroup) -> str:
    """That of the last kernel that has one, preferably of the build after."""
    for kernel in group.after[::-1]:
        if scope := alignment.after.scope(kernel):
            return scope
    for kernel in () if group.before == group.after else group.before[::-1]:
        if scope := alignment.before.scope(kernel):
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
