"""Compares two builds, module by module."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from hlodiff._compare.joined_traces import JoinedTraces
from hlodiff._compare.modules import ModulePair, compare_modules
from hlodiff._compare.paired_builds import PairedBuilds
from hlodiff._compare.protobufs import comparable_with
from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._compare.variants import compiles_by_pair, with_variant_peaks, without_repeated_hints
from hlodiff._compare.verdict import lacking_proof, verdicts, with_judgement
from hlodiff._compare.workers import compare_ahead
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
    jobs: int = 1
    progress: Callable[[str], None] = lambda _: None
    device: Device | None = None  # for where the input does not tell


def compare_builds(
    before: Build,
    after: Build,
    profiles: tuple[Profile, Profile] | None = None,
    settings: Settings | None = None,
) -> Diff:
    with paused_gc():
        return _compare(
            comparable_with(before, after), comparable_with(after, before), profiles, settings or Settings()
        )


def _compare(
    before: Build, after: Build, profiles: tuple[Profile, Profile] | None, settings: Settings
) -> Diff:
    jobs = 1 if profiles else settings.jobs
    ahead = compare_ahead(before, after, settings.rules, jobs, settings.progress, settings.device)
    paired = PairedBuilds(before, after, ahead, settings.progress)
    traces = JoinedTraces(profiles, paired.olds, paired.news) if profiles else None
    pairs = [
        ModulePair(old, new, compiles, compared=any(compiles))
        for (old, new), compiles in zip(paired.pairs, compiles_by_pair(paired))
    ]
    # A worker counted one compile of each side.
    ready = [ahead.get(pair[:2]) if ahead and pair == ModulePair.of(*pair[:2]) else None for pair in pairs]
    lone_code = builds_have_code(before.entries, after.entries)
    pending = (pair for pair, done in zip(pairs, ready) if done is None)
    fresh = compare_modules(pending, settings.rules, traces, settings.device, lone_code)
    modules, notes = [], list(paired.notes)
    for number, (pair, done) in enumerate(zip(pairs, ready), 1):
        settings.progress(f"comparing module {number} of {len(pairs)}")
        module, more = done.compared if done else next(fresh)
        modules.append(module if pair.compared else replace(module, role="variant"))
        notes += more
    modules = [without_repeated_hints(module) for module in with_judgement(with_variant_peaks(modules))]
    notes += traces.notes if traces else ()
    identical = paired.same_hashes and not paired.errors and not any(module.partial for module in modules)
    attributed = traces.attributed if traces else None
    unproven = [*paired.unproven, *lacking_proof(modules)]
    return assemble(
        before.source, after.source, identical, modules, notes, paired.errors, attributed, unproven
    )


def assemble(
    before: str,
    after: str,
    identical: bool,
    modules: Sequence[ModuleDiff],
    notes: Iterable[str],
    errors: Iterable[str],
    attributed: tuple[float | None, float | None] | None = None,
    unproven: Iterable[str] = (),
    compared: bool = True,
) -> Diff:
    """From modules whose findings are judged."""
    notes, errors, unproven = (tuple(dict.fromkeys(texts)) for texts in (notes, errors, unproven))
    totals = verdicts(modules, compared)
    return reordered(
        Diff(before, after, identical, tuple(modules), (), notes, errors, attributed, totals, unproven)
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
    cost = max(module.accounts.before.ns, module.accounts.after.ns)
    return warning is None, warning or (), module.status == "same", module.role != "main", status, -cost
