"""`reduce`: the smallest program that is still good on one side and bad on the other."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from hlodiff._errors import HloDiffError
from hlodiff._experiments import flags
from hlodiff._experiments.case import Choices, compared, control, not_reproduced, open_case, shown
from hlodiff._experiments.compiler import CompileError, Lab, chosen
from hlodiff._experiments.moves import Move, moves, without_large_constants
from hlodiff._experiments.recipe import Recipe
from hlodiff._experiments.sketch import Sketch, sketch_of
from hlodiff._experiments.targets import Target
from hlodiff._explain.finding import Finding, same_finding
from hlodiff._inputs.load import parse_text

_PATIENCE = 25  # failures in a row; by then only moves that gain an instruction or two are left
_BACK_OFF = 0.6  # after a failure, the next move may remove this share of what that one did
_SIZING_WORK = 200_000  # ops copied in one round to learn what each move gains
_LEAST_SIZED = 20  # moves


@dataclass(frozen=True)
class Setting:
    """One side of the difference."""

    jax: str
    jaxlib: str
    flags: tuple[str, ...]
    target: Target


@dataclass(frozen=True)
class Reduction:
    text: str
    finding: Finding  # in the reduced module, so it holds none of the user's names
    good: Setting
    bad: Setting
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
    old, new = (
        replace(r, flags=r.flags + flags.given(own)) for r, own in zip(case.recipes(lab, choices), own_flags)
    )
    sides = _Sides(
        lab, (chosen(pair[0], case.before, "--good"), chosen(pair[1], case.after, "--bad")), (old, new)
    )
    start = _telling_input(sides, case.finding)
    sketch = without_large_constants(sketch_of(start.module))
    stripped = sides.warnings(sketch)
    # Its lines are gone, so from here on the finding is known by what it is in the stripped module.
    finding = next((f for f in stripped if f.rule == case.finding.rule), None)
    if finding is None:
        raise HloDiffError(
            f"without its names and large constants, {start.name} no longer shows {case.finding.rule}, so it "
            "cannot be reduced. `hlodiff extract` cuts out one kernel."
        )
    deadline, trials = time.monotonic() + budget, 0

    def still_shows(smaller: Sketch, current: Sketch) -> bool:
        nonlocal finding, trials
        trials += 1
        lab.progress(
            f"trial {trials}: {start.module.size} -> {current.size} instructions; trying {smaller.size}"
        )
        kept = next((f for f in sides.warnings(smaller) if finding and same_finding(finding, f)), None)
        finding = kept or finding
        return kept is not None

    sketch = shrink(sketch, still_shows, lambda: time.monotonic() > deadline)
    good, bad = sides.settings
    return Reduction(
        sketch.text(), finding, good, bad, start.module.size, sketch.size, trials, time.monotonic() > deadline
    )


def shrink(
    sketch: Sketch, accepts: Callable[[Sketch, Sketch], bool], must_stop: Callable[[], bool]
) -> Sketch:
    """Tries the move that removes most, and after a failure a smaller one, much as a bisection does."""
    failed: set[Move] = set()
    useless: set[Move] = set()  # they gain nothing now, but may after another move
    refused: set[str] = set()
    ceiling, misses = float(sketch.size), 0
    gains: dict[Move, int] = {}
    while misses < _PATIENCE and not must_stop():
        if not gains:
            untried = [move for move in moves(sketch) if move not in failed and move not in useless]
            if not untried:
                break
            step = -(-len(untried) // max(_LEAST_SIZED, _SIZING_WORK // sketch.size))
            gains = {move: sketch.size - move.applied(sketch).size for move in untried[::step]}
            useless.update(move for move, gain in gains.items() if gain <= 0)
            gains = {move: gain for move, gain in gains.items() if gain > 0}
            continue
        move = max([m for m in gains if gains[m] <= ceiling] or gains, key=gains.__getitem__)
        gain, smaller = gains.pop(move), move.applied(sketch)
        text = smaller.text()
        if text in refused:
            failed.add(move)
        elif accepts(smaller, sketch):
            sketch, gains, useless, misses, ceiling = smaller, {}, set(), 0, 2 * gain
            failed = {move for move in failed if move.names_a_value}
        else:
            failed.add(move)
            refused.add(text)
            ceiling, misses = _BACK_OFF * gain, misses + 1
    return sketch


class _Sides:
    def __init__(self, lab: Lab, pair: tuple[str, str], recipes: tuple[Recipe, Recipe]) -> None:
        self.lab, self.pair, self.recipes = lab, pair, recipes
        self._flags = [recipe.all_flags for recipe in recipes]

    def warnings(self, sketch: Sketch) -> list[Finding]:
        """From nothing but the module's text and the flags, which is all that the bug report passes on."""
        module, trials = parse_text(sketch.text()), []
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
    def settings(self) -> list[Setting]:
        versions = [
            self.lab.compiler(jax, r.target.backend).versions for jax, r in zip(self.pair, self.recipes)
        ]
        return [
            Setting(v["jax"], v["jaxlib"], f, r.target)
            for v, f, r in zip(versions, self._flags, self.recipes)
        ]


def _telling_input(sides: _Sides, finding: Finding) -> Recipe:
    """An input that shows the finding when both sides compile it. Older text is read by more releases."""
    lab, (good, bad), (old, new) = sides.lab, sides.pair, sides.recipes
    builds = control(lab, good, old).build, control(lab, bad, new).build
    if not shown(finding, compared(*builds)):
        raise not_reproduced(finding, "compiling both builds again", new)
    for start, other, jax in ((old, new, bad), (new, old, good)):
        try:
            crossed = (
                lab.compiler(jax, other.target.backend).compile(replace(other, program=start.program)).build
            )
            if shown(finding, compared(builds[0], crossed) if start is old else compared(crossed, builds[1])):
                return start
        except CompileError as error:
            lab.note(f"jax {jax} cannot compile {start.source}: {error}.")
    raise HloDiffError(
        f"neither input is good on one side and bad on the other, so {finding.rule} comes from a change of "
        "the program or of jax's front end, not of the compiler. The diff's edits say where."
    )
