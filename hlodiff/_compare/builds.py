"""Compares two builds, module by module."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from hlodiff._align.modules import plain_name
from hlodiff._compare.modules import compare_modules
from hlodiff._compare.protobufs import like
from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._compare.roster import Roster
from hlodiff._compare.timer import Timer
from hlodiff._compare.verdict import lacking_proof, verdicts, with_judgement
from hlodiff._compare.workers import compare_ahead
from hlodiff._cost.code.compared import builds_have_code
from hlodiff._cost.devices import Device
from hlodiff._explain.catalogue import RuleSet
from hlodiff._explain.compiles.recompile import places_of
from hlodiff._explain.policy import importance, ranked
from hlodiff._inputs.build import Build, Entry
from hlodiff._limits import paused_gc

if TYPE_CHECKING:
    from hlodiff._timing.profile import Profile

_Compiles = tuple[list[Entry], list[Entry]]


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
        return _compare(like(before, after), like(after, before), profiles, settings or Settings())


def _compare(
    before: Build, after: Build, profiles: tuple[Profile, Profile] | None, settings: Settings
) -> Diff:
    jobs = 1 if profiles or settings.device else settings.jobs
    ahead = compare_ahead(before, after, settings.rules, jobs, settings.progress)
    roster = Roster(before, after, ahead, settings.progress)
    timer = Timer(profiles, roster.olds, roster.news) if profiles else None
    modules, notes = [], list(roster.notes)
    lone_code = builds_have_code(before.entries, after.entries)
    for number, ((old, new), compiles) in enumerate(zip(roster.pairs, _compiles(roster)), 1):
        settings.progress(f"comparing module {number} of {len(roster.pairs)}")
        done = ahead.get((old, new)) if old and new and compiles == ([old], [new]) else None
        is_variant = not any(compiles)
        module, more = (
            (done.result, done.notes)
            if done
            else compare_modules(
                old, new, settings.rules, timer, settings.device, compiles, not is_variant, lone_code
            )
        )
        modules.append(replace(module, role="variant") if is_variant else module)
        notes += more
    modules = [_without_repeated_hints(module) for module in with_judgement(modules)]
    notes += timer.notes if timer else ()
    identical = roster.same_hashes and not roster.errors and not any(module.partial for module in modules)
    attributed = timer.attributed if timer else None
    unproven = [*roster.unproven, *lacking_proof(modules)]
    return assemble(
        before.source, after.source, identical, modules, notes, roster.errors, attributed, unproven
    )


def _compiles(roster: Roster) -> list[_Compiles]:
    """The compiles that count at each pair. Further variants of a function count at its first pair."""
    found: list[_Compiles] = [([], []) for _ in roster.pairs]
    lone = {(side, _name(e)) for pair in roster.pairs if not all(pair) for side, e in enumerate(pair) if e}
    first: dict[tuple[int, str, str | None], _Compiles] = {}  # by side, name and place; None is any place
    for pair, own in sorted(zip(roster.pairs, found), key=lambda item: not all(item[0])):
        for side, entry in enumerate(pair):
            if entry is None:
                continue
            name, home = _name(entry), own
            if all(pair) and (side, name) in lone:
                for place in (None, *places_of(entry)):
                    first.setdefault((side, name, place), own)
            elif not all(pair) and (side, name, None) in first:
                keys = ((side, name, place) for place in sorted(places_of(entry)) or [None])
                home = next((first[key] for key in keys if key in first), own)
            home[side].extend([entry] * roster.compiles[entry])
    return found


def _name(entry: Entry) -> str:
    return plain_name(entry.name or entry.module.name)


def _without_repeated_hints(module: ModuleDiff) -> ModuleDiff:
    """A variant is looked at alone, so each small defect that the function always had would pass for new."""
    if module.role != "variant":
        return module
    return replace(module, findings=tuple(f for f in module.findings if f.severity == "warning"))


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
