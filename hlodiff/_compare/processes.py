"""Compares two builds that may have several processes each. Processes that agree are compared once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING

from hlodiff._compare.builds import Settings, assemble, compare_builds
from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._inputs.build import Build
from hlodiff._inputs.processes import graphs_of
from hlodiff._wording import counted, listed

if TYPE_CHECKING:
    from hlodiff._timing.profile import Profile


def compare_processes(
    before: Build, after: Build, profiles: tuple[Profile, Profile] | None, settings: Settings
) -> Diff:
    if not before.processes and not after.processes:
        return compare_builds(before, after, profiles, settings)
    agreeing: defaultdict[Hashable, list[tuple[str, Build, Build]]] = defaultdict(list)
    for name, before_process, after_process in _paired(before, after):
        agreeing[graphs_of(before_process), graphs_of(after_process)].append(
            (name, before_process, after_process)
        )
    parts: dict[str, Diff] = {}
    for group in agreeing.values():
        _, before_process, after_process = group[0]
        # A trace is of one process, which is taken to be the first.
        part = compare_builds(
            _part_of(before, before_process),
            _part_of(after, after_process),
            None if parts else profiles,
            settings,
        )
        parts[listed(name for name, _, _ in group)] = part
    return _joined(parts, _size_note(before, after))


def _paired(before_job: Build, after_job: Build) -> list[tuple[str, Build, Build]]:
    """By folder name. A process id changes between runs, so then equal dumps pair, and the rest in order."""
    befores, afters = (dict(build.processes) or {"": build} for build in (before_job, after_job))
    pairs = [(name, befores.pop(name), afters.pop(name)) for name in list(afters) if name in befores]
    unpaired = defaultdict(list)
    for name, before in reversed(befores.items()):
        unpaired[graphs_of(before)].append(name)
    for name, after in list(afters.items()):
        if equal := unpaired[graphs_of(after)]:
            pairs.append((name, befores.pop(equal.pop()), afters.pop(name)))
    for before_name, name in zip(list(befores), list(afters)):
        pairs.append((name or before_name, befores.pop(before_name), afters.pop(name)))
    # A process that only one job has is compared with the other job's first.
    _, first_before, first_after = pairs[0]
    pairs += [(name, before, first_after) for name, before in befores.items()]
    return pairs + [(name, first_before, after) for name, after in afters.items()]


def _part_of(job: Build, process: Build) -> Build:
    return replace(process, notes=job.notes, unread=job.unread, gaps=job.gaps)


def _size_note(before: Build, after: Build) -> list[str]:
    before_count, after_count = (len(build.processes) or 1 for build in (before, after))
    if before_count == after_count:
        return []
    return [
        f"{before.source} has {counted(before_count, 'process', 'processes')} and {after.source} has "
        f"{after_count}. Each without a counterpart is compared with the other side's first."
    ]


def _joined(parts: dict[str, Diff], notes: list[str]) -> Diff:
    (first_name, first), *others = parts.items()
    seen = set(map(_hashes, first.modules))
    extra: list[tuple[str, ModuleDiff]] = []
    for name, part in others:
        own = [m for m in part.modules if m.status != "same" and _hashes(m) not in seen]
        seen.update(map(_hashes, own))
        extra += [(name, module) for module in own]
        if own:
            notes.append(f"{name}: changed otherwise than {first_name} in {listed(m.name for m in own)}.")
    named = [(first_name, module) for module in first.modules] + extra
    # The processes are shown apart only if that matters: most jobs have a small module for each rank.
    apart = any(m.role == "main" or any(f.is_new_warning for f in m.findings) for _, m in extra)
    return assemble(
        first.before,
        first.after,
        all(part.identical for part in parts.values()),
        [replace(module, model=name) if apart else module for name, module in named],
        [*(note for part in parts.values() for note in part.notes), *notes],
        [error for part in parts.values() for error in part.errors],
        first.attributed,
        [reason for part in parts.values() for reason in part.proof_gaps],
    )


def _hashes(module: ModuleDiff) -> Hashable:
    return tuple(side and side.hash for side in (module.before, module.after))
