"""Compares two suites, model by model."""

from __future__ import annotations

from dataclasses import replace

from hlodiff._compare.builds import Settings, assemble
from hlodiff._compare.modules import ModulePair, compare_modules
from hlodiff._compare.processes import compare_processes
from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._compare.verdict import with_judgement
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, Stage, Wanted, wanted_names
from hlodiff._inputs.folder_trees import Suite
from hlodiff._inputs.load import from_folder
from hlodiff._wording import listed


def compare_suites(
    labels: tuple[str, str],
    suites: tuple[Suite, Suite],
    wanted: Wanted,
    stage: Stage | None,
    settings: Settings,
) -> Diff:
    before_suite, after_suite = suites
    modules: list[ModuleDiff] = []
    notes = [
        f"{label}: no dump, so not read: {listed(suite.skipped)}."
        for label, suite in zip(labels, suites)
        if suite.skipped
    ]
    errors = [*before_suite.errors.values(), *after_suite.errors.values()]
    proof_gaps: list[str] = []
    unfound = wanted_names(wanted)
    identical = True
    for model in sorted(
        {*before_suite.models, *after_suite.models} - {*before_suite.errors, *after_suite.errors}
    ):
        try:
            before, after = (
                from_folder(s.models[model], stage) if model in s.models else None for s in suites
            )
            unfound = [
                n for n in unfound if not any(b.matching(n).entries for b in (before, after) if b is not None)
            ]
            before, after = _narrowed(before, wanted), _narrowed(after, wanted)
            if before is not None and after is not None:
                part = compare_processes(before, after, None, settings)
                proof_gaps += [f"{model}: {reason}" for reason in part.proof_gaps]
            else:
                part = _one_sided(before, after, settings)
                if before is not None:
                    proof_gaps.append(_missing(model, labels[1], after_suite))
                elif after is not None and model in before_suite.skipped:
                    proof_gaps.append(_missing(model, labels[0], before_suite))
        except HloDiffError as error:
            errors.append(str(error))
            continue
        identical &= part.identical
        modules += [replace(m, model=f"{model}/{m.model}" if m.model else model) for m in part.modules]
        notes += part.notes
        errors += part.errors
    if not modules or (unfound and not errors):
        raise HloDiffError(
            errors[0] if errors else f"{labels[1]}: no model has a module called {unfound[0]}."
        )
    return assemble(*labels, identical and not errors, modules, notes, errors, None, proof_gaps)


def _narrowed(build: Build | None, wanted: Wanted) -> Build | None:
    narrowed = None if build is None else build.matching(wanted)
    return narrowed if narrowed is not None and narrowed.entries else None


def _missing(model: str, label: str, suite: Suite) -> str:
    if model in suite.models:
        return f"{model} in {label} lacks the chosen module, so it is not compared. Dump it again."
    if model in suite.skipped:
        return f"{model} left no HLO in {label}, so it is not compared. Run it again."
    return f"{label} has no {model}, so it is not compared. Models pair by folder name; rename or remove it."


def _one_sided(before: Build | None, after: Build | None, settings: Settings) -> Diff:
    """The modules of a model that was removed or added."""
    build = after if before is None else before
    if build is None:  # neither side has a wanted module
        return assemble("", "", True, [], [], [])
    sides = ((entry, None) if build is before else (None, entry) for entry in build.parsed[0])
    pairs = (ModulePair.of(removed, added, is_change=False) for removed, added in sides)
    modules, notes = [], list(build.notes)
    for module, more in compare_modules(pairs, settings.rules, device=settings.device):
        modules.append(module)
        notes += more
    return assemble("", "", not modules, with_judgement(modules, two_builds=False), notes, build.errors)
