"""One build from the dumps of a job's processes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, BuildEntry, Gap, share_modules
from hlodiff._wording import counted, listed


def job_of(label: str, processes: Sequence[tuple[str, Build]], gaps: Sequence[Gap]) -> Build:
    """The first process's modules, and then the graphs that only later ones have.

    `gaps` are the processes that left nothing readable.
    """
    (first_name, first), *others = processes
    if not others and not gaps:
        return replace(first, source=label)
    entries = list(first.entries)
    share_modules(entry for _, build in processes for entry in build.entries)
    usual = graphs_of(first)
    known = set(usual)
    differing: defaultdict[str, list[str]] = defaultdict(list)  # the processes, by the modules that differ
    for name, build in others:
        for entry in build.entries:
            if (graph := _graph(entry)) not in known:
                known.add(graph)
                entries.append(replace(entry, process=name))
        if difference := graphs_of(build) ^ usual:
            differing[listed(sorted(module for module, _ in difference))].append(name)
    count = f"{counted(len(processes), 'process', 'processes')} ({listed(name for name, _ in processes)})"
    notes = [
        f"{label}: of {count}, {listed(names)} {'differs' if len(names) == 1 else 'differ'} "
        f"from {first_name} in {modules}."
        for modules, names in differing.items()
    ] or [f"{label}: {count} with the same HLO."]
    builds = [build for _, build in processes]
    return Build(
        source=label,
        entries=tuple(entries),
        notes=(*notes, *first.notes, *(gap.reason for gap in gaps)),
        unread=tuple(error for build in builds for error in build.unread),
        gaps=(*gaps, *(gap for build in builds for gap in build.gaps)),
        processes=tuple(processes),
    )


def graphs_of(build: Build) -> frozenset[tuple[str, str]]:
    """Equal for processes that agree."""
    return frozenset(map(_graph, build.entries))


def _graph(entry: BuildEntry) -> tuple[str, str]:
    try:
        return entry.name or entry.module.name, entry.module.hash
    except HloDiffError:  # reported when it is compared
        return entry.name, entry.source
