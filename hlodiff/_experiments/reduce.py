"""`reduce`: the smallest program that is still good on one side and bad on the other."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from hlodiff._errors import HloDiffError
from hlodiff._experiments import flags
from hlodiff._experiments.case import Choices, compared, control, not_reproduced, open_case, shown
from hlodiff._experiments.compiler import CompileError, Lab, chosen_jax
from hlodiff._experiments.editable import EditableModule, editable_module
from hlodiff._experiments.recipe import Recipe
from hlodiff._experiments.simplifications import Simplification, simplifications, without_large_constants
from hlodiff._experiments.targets import CompileTarget
from hlodiff._explain.finding import Finding, same_finding
from hlodiff._inputs.load import parse_text

_PATIENCE = 25  # failures in a row; by then only gains of an instruction or two are left
_BACK_OFF = 0.6  # after a failure, the next try may remove this share of what that one did
_GROWTH = 2  # after a success, it may remove this many times as much
# Learning what a simplification gains takes a copy of the module, so a large module gets only a sample.
_SIZING_WORK = 200_000  # ops copied in one round
_LEAST_SIZED = 20  # simplifications in one round


@dataclass(frozen=True)
class ReductionSide:
    """One side of the difference."""

    jax: str
    jaxlib: str
    flags: tuple[str, ...]
    target: CompileTarget


@dataclass(frozen=True)
class Reduction:
    text: str
    finding: Finding  # in the reduced module, so it holds none of the user's names
    good: ReductionSide
    bad: ReductionSide
    instructions_before: int
    instructions_after: int
    trials: int
    out_of_time: bool


def reduce(
    lab: Lab,
    before: str,
    after: str,
    pair: tuple[str | None, str | None],
    own_flags: tuple[Iterable[str], Iterable[str]],
    choices: Choices,
    budget: int,
) -> Reduction:
    case = open_case(before, after, choices.module)
    assert case.finding
    good_input, bad_input = (
        replace(r, flags=r.flags + flags.given(own)) for r, own in zip(case.recipes(lab, choices), own_flags)
    )
    sides = _Sides(
        lab,
        (chosen_jax(pair[0], case.before, "--good"), chosen_jax(pair[1], case.after, "--bad")),
        (good_input, bad_input),
    )
    start = _reproducing_input(sides, case.finding)
    draft = without_large_constants(editable_module(start.module))
    stripped = sides.warnings(draft)
    # Its lines are gone, so from here on the finding is known by what it is in the stripped module.
    finding = next((f for f in stripped if f.rule == case.finding.rule), None)
    if finding is None:
        raise HloDiffError(
            f"without its names and large constants, {start.name} no longer shows {case.finding.rule}, so it "
            "cannot be reduced. `hlodiff extract` cuts out one kernel."
        )
    deadline, trials = time.monotonic() + budget, 0

    def still_shows(smaller: EditableModule, current: EditableModule) -> bool:
        nonlocal finding, trials
        trials += 1
        lab.progress(
            f"trial {trials}: {start.module.size} -> {current.size} instructions; trying {smaller.size}"
        )
        kept = next((f for f in sides.warnings(smaller) if finding and same_finding(finding, f)), None)
        finding = kept or finding
        return kept is not None

    draft = shrink(draft, still_shows, lambda: time.monotonic() > deadline)
    good, bad = sides.settings
    return Reduction(
        draft.text(), finding, good, bad, start.module.size, draft.size, trials, time.monotonic() > deadline
    )


def shrink(
    draft: EditableModule,
    accepts: Callable[[EditableModule, EditableModule], bool],
    must_stop: Callable[[], bool],
) -> EditableModule:
    """Tries the simplification that removes most, and after a failure a smaller one, as in a bisection."""
    failed: set[Simplification] = set()
    useless: set[Simplification] = set()  # they gain nothing now, but may after another one
    refused: set[str] = set()
    ceiling, misses = float(draft.size), 0
    gains: dict[Simplification, int] = {}
    while misses < _PATIENCE and not must_stop():
        if not gains:
            untried = [
                change for change in simplifications(draft) if change not in failed and change not in useless
            ]
            if not untried:
                break
            step = math.ceil(len(untried) / max(_LEAST_SIZED, _SIZING_WORK // draft.size))
            gains = {change: draft.size - change.applied(draft).size for change in untried[::step]}
            useless.update(change for change, gain in gains.items() if gain <= 0)
            gains = {change: gain for change, gain in gains.items() if gain > 0}
            continue
        change = max([m for m in gains if gains[m] <= ceiling] or gains, key=gains.__getitem__)
        gain, smaller = gains.pop(change), change.applied(draft)
        text = smaller.text()
        if text in refused:
            failed.add(change)
        elif accepts(smaller, draft):
            draft, gains, useless = smaller, {}, set()
            ceiling, misses = _GROWTH * gain, 0
            failed = {change for change in failed if change.names_a_value}
        else:
            failed.add(change)
            refused.add(text)
            ceiling, misses = _BACK_OFF * gain, misses + 1
    return draft


class _Sides:
    def __init__(self, lab: Lab, pair: tuple[str, str], recipes: tuple[Recipe, Recipe]) -> None:
        self.lab, self.pair, self.recipes = lab, pair, recipes
        self._flags = [recipe.all_flags for recipe in recipes]

    def warnings(self, draft: EditableModule) -> list[Finding]:
        """From nothing but the module's text and the flags, which is all that the bug report passes on."""
        module, trials = parse_text(draft.text()), []
        try:
            for jax, recipe in zip(self.pair, self.recipes):
                compiler = self.lab.compiler(jax, recipe.target.backend)
                trials.append(compiler.compile(replace(recipe, program=module, settings={})))
            self._flags = [trial.flags for trial in trials]
            return [f for f in compared(trials[0].build, trials[1].build).findings if f.is_new_warning]
        except CompileError:
            return []
        finally:
            for trial in trials:
                trial.discard()

    @property
    def settings(self) -> list[ReductionSide]:
        versions = [
            self.lab.compiler(jax, r.target.backend).versions for jax, r in zip(self.pair, self.recipes)
        ]
        return [
            ReductionSide(v["jax"], v["jaxlib"], f, r.target)
            for v, f, r in zip(versions, self._flags, self.recipes)
        ]


def _reproducing_input(sides: _Sides, finding: Finding) -> Recipe:
    """An input that shows the finding when both sides compile it. Older text is read by more releases."""
    lab, (good, bad), (good_input, bad_input) = sides.lab, sides.pair, sides.recipes
    builds = control(lab, good, good_input).build, control(lab, bad, bad_input).build
    if not shown(finding, compared(*builds)):
        raise not_reproduced(finding, "compiling both builds again", bad_input)
    for start, other, jax in ((good_input, bad_input, bad), (bad_input, good_input, good)):
        try:
            compiler = lab.compiler(jax, other.target.backend)
            crossed = compiler.compile(replace(other, program=start.program)).build
            if shown(
                finding, compared(builds[0], crossed) if start is good_input else compared(crossed, builds[1])
            ):
                return start
        except CompileError as error:
            lab.note(f"jax {jax} cannot compile {start.source}: {error}.")
    raise HloDiffError(
        f"neither input is good on one side and bad on the other, so {finding.rule} comes from a change of "
        "the program or of jax's front end, not of the compiler. The diff's edits say where."
    )
