"""Further compiles of one function. They count in the compile account, and its time counts once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from hlodiff._align.modules import plain_name
from hlodiff._compare.modules import Compiles
from hlodiff._compare.paired_builds import PairedBuilds
from hlodiff._compare.result import ModuleDiff
from hlodiff._explain.compiles.recompile import MANY_COMPILES, source_lines_of
from hlodiff._explain.finding import Finding
from hlodiff._inputs.build import Entry
from hlodiff._ledger.figures import Accounts

_PEAK = attrgetter("memory_bytes")


def compiles_by_pair(paired: PairedBuilds) -> list[Compiles]:
    """The compiles that count at each pair. Further variants of a function count at its first pair."""
    found: list[Compiles] = [([], []) for _ in paired.pairs]
    lone = {(side, _name(e)) for pair in paired.pairs if not all(pair) for side, e in enumerate(pair) if e}
    first: dict[tuple[int, str, str | None], Compiles] = {}  # by side, name and place; None is any place
    for pair, own in sorted(zip(paired.pairs, found), key=lambda item: not all(item[0])):
        for side, entry in enumerate(pair):
            if entry is None:
                continue
            name, home = _name(entry), own
            if all(pair) and (side, name) in lone:
                for place in (None, *source_lines_of(entry)):
                    first.setdefault((side, name, place), own)
            elif not all(pair) and (side, name, None) in first:
                places: list[str | None] = [*sorted(source_lines_of(entry))]
                keys = ((side, name, place) for place in places or [None])
                home = next((first[key] for key in keys if key in first), own)
            home[side].extend([entry] * paired.compiles[entry])
    _fold_endless_variants(paired, found)
    return found


def _fold_endless_variants(paired: PairedBuilds, found: list[Compiles]) -> None:
    """A function that only one build has, and compiles over and over, counts at its last compile."""
    lone: dict[tuple[int, str], list[list[Entry]]] = {}
    for pair, compiles in zip(paired.pairs, found):
        for side, entry in enumerate(pair):
            if entry and compiles[side] and not all(pair):
                lone.setdefault((side, _name(entry)), []).append(compiles[side])
    for of_one_name in (lists for lists in lone.values() if len(lists) >= MANY_COMPILES):
        by_place: dict[frozenset[str], list[list[Entry]]] = {}
        for own in of_one_name:
            by_place.setdefault(source_lines_of(own[0]), []).append(own)
        for places, (*earlier, last) in by_place.items():
            for own in earlier if places and len(earlier) + 1 >= MANY_COMPILES else ():
                last += own
                own.clear()


def _name(entry: Entry) -> str:
    return plain_name(entry.name or entry.module.name)


def with_variant_peaks(modules: Sequence[ModuleDiff]) -> list[ModuleDiff]:
    """A finding about a function's further compiles also answers for the memory that they need."""
    peaks: defaultdict[str, Accounts] = defaultdict(Accounts)
    for module in modules:
        if module.role == "variant":
            name = plain_name(module.name)
            peaks[name] = Accounts(*(max(pair, key=_PEAK) for pair in zip(peaks[name], module.accounts)))

    def answering(finding: Finding, module: ModuleDiff) -> Finding:
        figures, variants = finding.impact.figures, peaks[plain_name(module.name)]
        grown = variants.after.memory_bytes - max(map(_PEAK, (variants.before, *module.accounts[:2])))
        if finding.state != "new" or figures.compile_size <= 0 or grown <= 0:
            return finding
        figures = figures._replace(memory_bytes=figures.memory_bytes + grown)
        return replace(
            finding, impact=finding.impact._replace(figures=figures), memory_bytes=round(figures.memory_bytes)
        )

    return [
        replace(m, findings=tuple(answering(f, m) for f in m.findings))
        if m.role != "variant" and plain_name(m.name) in peaks
        else m
        for m in modules
    ]


def without_repeated_hints(module: ModuleDiff) -> ModuleDiff:
    """A variant is looked at alone, so each small defect that the function always had would pass for new."""
    if module.role != "variant":
        return module
    return replace(module, findings=tuple(f for f in module.findings if f.severity == "warning"))
