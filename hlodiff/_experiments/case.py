"""The finding that an experiment is about, and the test of whether a build shows it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from hlodiff._compare.builds import compare_builds
from hlodiff._compare.inputs import compare_inputs, load_any
from hlodiff._compare.result import Diff
from hlodiff._errors import HloDiffError
from hlodiff._experiments import flags, targets
from hlodiff._experiments.compiler import CompileError, Lab, Trial, announce
from hlodiff._experiments.recipe import Recipe, recipe_of
from hlodiff._explain.finding import Finding, same_finding
from hlodiff._inputs.build import Build, BuildEntry, Wanted

# At less than this share of its cost, the same finding is taken for a smaller fault with another history.
_SAME_SIZE = 0.5
# The field of the ledger's `Figures` behind each account in which a finding can be a warning.
_FIGURES = {
    "ns": "ns",
    "busy_ns": "busy_ns",
    "host": "host_calls",
    "memory": "memory_bytes",
    "compiles": "compile_size",
}


@dataclass(frozen=True)
class Choices:
    """The user's options that all experiments on two builds share."""

    module: Wanted | None = None
    device: str | None = None
    flags: Iterable[str] = ()
    allow_elided: bool = False


@dataclass(frozen=True)
class Case:
    """One module of two builds."""

    finding: Finding | None  # None only where time is to be measured
    before: BuildEntry
    after: BuildEntry

    @property
    def baseline(self) -> Build:
        return Build(self.before.source, (self.before,))

    def recipes(self, lab: Lab, choices: Choices) -> tuple[Recipe, Recipe]:
        return recipe_for(lab, self.before, choices, self.after), recipe_for(lab, self.after, choices)


def open_case(before: object, after: object, module: Wanted | None, needs_finding: bool = True) -> Case:
    """The module with the first new warning. If none is needed, the module with the most traffic serves."""
    builds = load_any(before), load_any(after)
    diff = compare_inputs(*builds, module=module)
    finding = next((f for f in diff.findings if f.is_new_warning), None)
    paired = [m for m in diff.modules if m.before and m.after]
    if finding and not (needs_finding or any(finding in m.findings for m in paired)):
        finding = None
    if finding:
        chosen = next((m for m in paired if finding in m.findings), None)
        if chosen is None:
            raise HloDiffError(
                f"the first warning ({finding.rule}) is not about a module that both builds have, so "
                "compiling again cannot show it. Choose another with --module."
            )
    elif needs_finding or not paired:
        raise HloDiffError(
            diff.unproven
            or f"{builds[1].source} has no new warning against {builds[0].source}, so there is nothing to "
            "look for. For a slowdown on CPU that HLO does not show, use `hlodiff bisect --time`."
        )
    else:
        chosen = max(paired, key=lambda m: m.after.totals.estimated_bytes if m.after else 0)
    before_entry, after_entry = (
        next(entry for entry in build.entries if side and entry.source == side.source)
        for build, side in zip(builds, (chosen.before, chosen.after))
    )
    return Case(finding, before_entry, after_entry)


def recipe_for(lab: Lab, entry: BuildEntry, choices: Choices, partner: BuildEntry | None = None) -> Recipe:
    """Where a dump does not tell the chip, its `partner` may."""
    recipe = recipe_of(entry, targets.named(choices.device) if choices.device else None)
    if recipe.target.guess and partner:
        target = recipe_of(partner).target
        if target.backend == recipe.target.backend and not target.guess:
            recipe = replace(recipe, target=target)
    if recipe.elided and not choices.allow_elided:
        raise HloDiffError(
            f"{recipe.elided}, and XLA would make up others, which can change what it does. Dump it again "
            "with `hlodiff record`, or go on with --allow-elided."
        )
    announce(lab, recipe)
    return replace(recipe, flags=flags.given(choices.flags))


def control(lab: Lab, jax: str, recipe: Recipe) -> Trial:
    """A recompile with nothing changed. Without it, no other trial would mean anything."""
    compiler = lab.compiler(jax, recipe.target.backend)
    lab.progress(f"compiling {recipe.name} unchanged with jax {compiler.release}")
    try:
        return compiler.compile(recipe)
    except CompileError as error:
        raise HloDiffError(
            f"the control failed: jax {compiler.release} cannot compile {recipe.source}: {error}."
        ) from None


def compared(before: Build, after: Build) -> Diff:
    diff = compare_builds(before, after)
    if diff.unproven:
        raise CompileError(f"its dump cannot be judged: {[*diff.errors, diff.unproven][0]}".rstrip("."))
    return diff


def shown(finding: Finding, diff: Diff) -> Finding | None:
    """The finding as this diff has it, if it is a new warning there, of whatever size."""
    return next((f for f in diff.findings if f.is_new_warning and same_finding(finding, f)), None)


def shown_at_full_cost(finding: Finding, diff: Diff) -> bool:
    """Whether the diff has the finding at about its cost, even if a gain elsewhere makes it a hint."""
    alike = [f.impact.figures for f in diff.findings if f.state == "new" and same_finding(finding, f)]
    if not (full := costs_of(finding)):
        return shown(finding, diff) is not None
    return any(sum(getattr(f, figure) for f in alike) >= _SAME_SIZE * cost for figure, cost in full.items())


def costs_of(finding: Finding) -> dict[str, float]:
    """What makes it a warning, by the names of the ledger's figures."""
    figures = [_FIGURES[metric] for metric in finding.significance.failed if metric in _FIGURES]
    return {figure: cost for figure in figures if (cost := getattr(finding.impact.figures, figure)) > 0}


def not_reproduced(finding: Finding, how: str, recipe: Recipe | None) -> HloDiffError:
    advice = "Check the releases."
    if recipe and not recipe.flags_known:
        advice += " If the build had XLA flags, pass them with --flag."
    if recipe and recipe.target.backend == "gpu":
        advice += " What autotuning chose cannot be reproduced without the GPU."
    return HloDiffError(f"the control failed: {how} does not show {finding.rule}. {advice}")
