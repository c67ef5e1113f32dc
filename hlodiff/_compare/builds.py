"""Compares two builds, module by module."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from hlodiff._compare.joined_traces import JoinedTraces
from hlodiff._compare.modules import ComparedPair, ModulePair, compare_modules, with_role
from hlodiff._compare.paired_builds import EntryPair, PairedBuilds
from hlodiff._compare.protobufs import comparable_with
from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._compare.variants import compiles_by_pair, with_variant_peaks, without_repeated_hints
from hlodiff._compare.verdict import costlier_side_ns, proof_gaps_of, verdicts, with_judgement
from hlodiff._compare.workers import WorkerResult, compare_in_workers, outlines_of
from hlodiff._cost.code.compared import builds_have_code
from hlodiff._cost.devices import Device
from hlodiff._explain.catalogue import RuleSet
from hlodiff._explain.policy import importance, ranked
from hlodiff._inputs.build import Build
from hlodiff._limits import paused_gc

if TYPE_CHECKING:
    from hlodiff._timing.profile import Profile


@dataclass(frozen=True)
class Settings:
    rules: RuleSet = field(default_factory=RuleSet)
    workers: int = 1
    progress: Callable[[str], None] = lambda _: None
    device: Device | None = None  # the chip to assume if the input names none


def compare_builds(
    before: Build,
    after: Build,
    profiles: tuple[Profile, Profile] | None = None,
    settings: Settings | None = None,
) -> Diff:
    settings = settings or Settings()
    with paused_gc():
        return _compare(comparable_with(before, after), comparable_with(after, before), profiles, settings)


def _compare(
    before: Build, after: Build, profiles: tuple[Profile, Profile] | None, settings: Settings
) -> Diff:
    workers = 1 if profiles else settings.workers
    from_workers = compare_in_workers(
        before, after, settings.rules, workers, settings.progress, settings.device
    )
    paired = PairedBuilds(before, after, outlines_of(from_workers), settings.progress)
    traces = JoinedTraces(profiles, paired.befores, paired.afters) if profiles else None
    unpaired_code_counts = builds_have_code(before.entries, after.entries)
    modules, notes = [], list(paired.notes)
    for module, more in _compared_pairs(paired, from_workers, traces, unpaired_code_counts, settings):
        modules.append(module)
        notes += more
    modules = [without_repeated_hints(module) for module in with_judgement(with_variant_peaks(modules))]
    notes += traces.notes if traces else ()
    identical = paired.same_hashes and not paired.errors and not any(module.partial for module in modules)
    attributed = traces.attributed if traces else None
    gaps = [*paired.proof_gaps, *proof_gaps_of(modules)]
    return assemble(before.source, after.source, identical, modules, notes, paired.errors, attributed, gaps)


def _compared_pairs(
    paired: PairedBuilds,
    from_workers: Mapping[EntryPair, WorkerResult],
    traces: JoinedTraces | None,
    unpaired_code_counts: bool,
    settings: Settings,
) -> Iterator[ComparedPair]:
    # A pair at which no compile counts is a further variant of another pair's function.
    pairs = [
        ModulePair(before, after, compiles, is_change=any(compiles))
        for (before, after), compiles in zip(paired.pairs, compiles_by_pair(paired))
    ]
    # A worker counts one compile of each side, so its result holds only where that is right.
    ready = {
        pair.entries: from_workers[pair.entries].pair
        for pair in pairs
        if pair.entries in from_workers and pair == ModulePair.of(*pair.entries)
    }
    pending = (pair for pair in pairs if pair.entries not in ready)
    results = compare_modules(pending, settings.rules, traces, settings.device, unpaired_code_counts)
    for number, pair in enumerate(pairs, 1):
        settings.progress(f"comparing module {number} of {len(pairs)}")
        result = ready.get(pair.entries) or next(results)
        yield result if pair.is_change else result._replace(diff=with_role(result.diff, "variant"))


def assemble(
    before: str,
    after: str,
    identical: bool,
    modules: Sequence[ModuleDiff],
    notes: Iterable[str],
    errors: Iterable[str],
    attributed: tuple[float | None, float | None] | None = None,
    proof_gaps: Iterable[str] = (),
    two_builds: bool = True,
) -> Diff:
    """The diff of modules whose findings are judged. `two_builds` is false for `check`."""
    notes, errors, proof_gaps = (tuple(dict.fromkeys(texts)) for texts in (notes, errors, proof_gaps))
    totals = verdicts(modules, two_builds)
    return reordered(
        Diff(before, after, identical, tuple(modules), (), notes, errors, attributed, totals, proof_gaps)
    )


def reordered(diff: Diff) -> Diff:
    """With the most important modules and findings first."""
    modules = tuple(sorted(diff.modules, key=_module_importance))
    return replace(
        diff, modules=modules, findings=tuple(ranked(f for module in modules for f in module.findings))
    )


def _module_importance(module: ModuleDiff) -> tuple[object, ...]:
    warning = next((importance(f) for f in module.findings if f.is_new_warning), None)
    status = ("changed", "added", "removed", "same").index(module.status)
    is_same, is_minor = module.status == "same", module.role != "main"
    return warning is None, warning or (), is_same, is_minor, status, -costlier_side_ns(module)
