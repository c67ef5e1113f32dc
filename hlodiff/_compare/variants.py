"""Further compiles of one function. Each counts as a compile, but its time counts once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from hlodiff._align.modules import plain_name
from hlodiff._compare.modules import Compiles
from hlodiff._compare.paired_builds import PairedBuilds
from hlodiff._compare.result import ModuleDiff
from hlodiff._explain.compiles.recompile import MANY_COMPILES, source_lines_of
from hlodiff._explain.finding import Finding
from hlodiff._inputs.build import BuildEntry
from hlodiff._ledger.figures import Accounts

_PEAK = attrgetter("memory_bytes")


class _Unpaired(NamedTuple):
    side: int  # 0 for before, 1 for after
    entry: BuildEntry
    compiles: list[BuildEntry]  # those that count at it


def compiles_by_pair(paired: PairedBuilds) -> list[Compiles]:
    """The compiles that count at each pair.

    An unpaired module counts at the first pair of its function, if that has one. Two modules are one function
    if they have one name and, where they name source lines, share one.
    """
    found: list[Compiles] = [([], []) for _ in paired.pairs]
    whole = [(pair, compiles) for pair, compiles in zip(paired.pairs, found) if all(pair)]
    unpaired = [
        _Unpaired(side, entry, compiles[side])
        for pair, compiles in zip(paired.pairs, found)
        for side, entry in enumerate(pair)
        if entry and not all(pair)
    ]
    names = {(module.side, _name(module.entry)) for module in unpaired}
    # By side, name and line. None stands for any line.
    first: dict[tuple[int, str, str | None], list[BuildEntry]] = {}
    for pair, compiles in whole:
        for side, entry in enumerate(pair):
            assert entry is not None
            compiles[side].extend([entry] * paired.compiles[entry])
            if names and (side, _name(entry)) in names:
                for line in (None, *source_lines_of(entry)):
                    first.setdefault((side, _name(entry), line), compiles[side])
    for side, entry, counted_at in unpaired:
        if (side, _name(entry), None) in first:
            lines: list[str | None] = [*sorted(source_lines_of(entry))]
            keys = ((side, _name(entry), line) for line in lines or [None])
            counted_at = next((first[key] for key in keys if key in first), counted_at)
        counted_at.extend([entry] * paired.compiles[entry])
    _fold_many_variants([module for module in unpaired if module.compiles])
    return found


def _fold_many_variants(modules: list[_Unpaired]) -> None:
    """A function that only one build has, and compiles over and over, counts at its last compile."""
    by_name: defaultdict[tuple[int, str], list[_Unpaired]] = defaultdict(list)
    for module in modules:
        by_name[module.side, _name(module.entry)].append(module)
    for namesakes in (group for group in by_name.values() if len(group) >= MANY_COMPILES):
        by_lines: defaultdict[frozenset[str], list[_Unpaired]] = defaultdict(list)
        for module in namesakes:
            by_lines[source_lines_of(module.entry)].append(module)
        for lines, variants in by_lines.items():
            if lines and len(variants) >= MANY_COMPILES:
                for earlier in variants[:-1]:
                    variants[-1].compiles.extend(earlier.compiles)
                    earlier.compiles.clear()


def _name(entry: BuildEntry) -> str:
    return plain_name(entry.name or entry.module.name)


def with_variant_peaks(modules: Sequence[ModuleDiff]) -> list[ModuleDiff]:
    """A finding about a function's further compiles also gets the rise in memory that they cause."""
    peaks: defaultdict[str, Accounts] = defaultdict(Accounts)
    for module in modules:
        if module.role == "variant":
            name = plain_name(module.name)
            peaks[name] = Accounts(*(max(pair, key=_PEAK) for pair in zip(peaks[name], module.accounts)))

    def with_peak(finding: Finding, module: ModuleDiff) -> Finding:
        figures, variants = finding.impact.figures, peaks[plain_name(module.name)]
        grown = variants.after.memory_bytes - max(map(_PEAK, (variants.before, *module.accounts[:2])))
        if finding.state != "new" or figures.compile_size <= 0 or grown <= 0:
            return finding
        figures = figures._replace(memory_bytes=figures.memory_bytes + grown)
        return replace(
            finding, impact=finding.impact._replace(figures=figures), memory_bytes=round(figures.memory_bytes)
        )

    return [
        replace(m, findings=tuple(with_peak(f, m) for f in m.findings))
        if m.role != "variant" and plain_name(m.name) in peaks
        else m
        for m in modules
    ]


def without_repeated_hints(module: ModuleDiff) -> ModuleDiff:
    """A variant is looked at alone, so each small defect that the function always had would pass for new."""
    if module.role != "variant":
        return module
    return replace(module, findings=tuple(f for f in module.findings if f.severity == "warning"))
