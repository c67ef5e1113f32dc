"""`bisect`: the first release with a finding, and whether its front end or its compiler brought it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from hlodiff._compare.inputs import load_any
from hlodiff._errors import HloDiffError
from hlodiff._experiments import environments, running
from hlodiff._experiments.case import (
    Case,
    Choices,
    compared,
    control,
    not_reproduced,
    open_case,
    recipe_for,
    shown,
    shown_at_full_cost,
)
from hlodiff._experiments.compiler import CompileError, Lab, chosen_jax
from hlodiff._experiments.recipe import Recipe
from hlodiff._experiments.recorded_trial import counterpart, recorded
from hlodiff._experiments.releases import between, is_nightly, is_release, order
from hlodiff._experiments.uv import Unavailable
from hlodiff._explain.finding import Finding
from hlodiff._inputs.build import Build, BuildEntry
from hlodiff._wording import duration

BisectOutcome = Literal["good", "bad", "skipped"]
Culprit = Literal["compiler", "front end"]


@dataclass(frozen=True)
class Tried:
    jax: str
    verdict: BisectOutcome
    reason: str = ""  # why it was skipped
    run_ns: float | None = None


@dataclass(frozen=True)
class Crossing:
    """One side's input, compiled by the other side's release."""

    input: Literal["good", "bad"]
    jax: str
    verdict: BisectOutcome
    reason: str = ""


@dataclass(frozen=True)
class Bisection:
    module: str
    finding: Finding | None  # None where time was measured
    last_good: str | None  # both None if the release cannot be told from these inputs
    first_bad: str | None
    cause: Culprit | None
    undecided: tuple[str, ...]  # skipped releases between the two; any of them may be the first
    tried: tuple[Tried, ...]  # oldest first
    crossed: tuple[Crossing, ...]
    reverse: bool  # the good release is the later one, so it brought a fix
    inferred: bool = False  # no trial showed it, but no other release lies between the two


@dataclass(frozen=True)
class Question:
    good: str | None
    bad: str | None
    choices: Choices
    timed: bool = False
    nightlies: bool = False
    program: Sequence[str] = ()  # to record in place of recompiling


@dataclass(frozen=True)
class _Sample:
    """What one release made of the module."""

    build: Build
    run_ns: float | None = None


_IsBad = Callable[[_Sample], bool]


def bisect(lab: Lab, before: str | None, after: str | None, question: Question) -> Bisection:
    if question.program:
        return _by_recording(lab, before, after, question)
    case = open_case(before, after, question.choices.module, not question.timed)
    good_input, bad_input = case.recipes(lab, question.choices)
    good, bad = (
        chosen_jax(question.good, case.before, "--good"),
        chosen_jax(question.bad, case.after, "--bad"),
    )
    names = _release_names(lab, good, bad, bad_input.target.backend)

    def sample(jax: str, recipe: Recipe) -> _Sample:
        return _recompiled(lab, jax, recipe, question.timed)

    ends = [
        _control(lab, jax, recipe, question.timed) for jax, recipe in ((good, good_input), (bad, bad_input))
    ]
    is_bad = _badness_test(case, ends, names, question.timed, bad_input)
    cause, crossed = _swap_inputs(lab, (good, bad), (good_input, bad_input), is_bad, question.timed)
    by_input = {crossing.input: crossing.verdict for crossing in crossed}
    # An input that is good at one end and bad at the other. Older text is read by more releases.
    reproducing = None
    if by_input["good"] == "bad":
        reproducing = good_input
    elif by_input["bad"] == "good":
        reproducing = bad_input
    releases = _releases(lab, names, question.nightlies, bad_input.target.backend)
    tried = [Tried(names[0], "good", run_ns=ends[0].run_ns), Tried(names[1], "bad", run_ns=ends[1].run_ns)]
    if reproducing is None:
        result = _result(case, question, releases, tried, cause, crossed)
        if releases == list(names):
            return replace(result, inferred=True)
        return replace(result, last_good=None, first_bad=None, undecided=())
    tried += search(releases, lambda jax: _attempt(lab, jax, lambda: sample(jax, reproducing), is_bad))
    return _result(case, question, releases, tried, cause, crossed)


def search(releases: Sequence[str], attempt: Callable[[str], Tried]) -> list[Tried]:
    """Halves a range that is good at its start and bad at its end, stepping around what is skipped."""
    low, high = 0, len(releases) - 1
    tried: dict[int, Tried] = {}
    while left := [n for n in range(low + 1, high) if n not in tried]:
        middle = min(left, key=lambda n: abs(2 * n - low - high))
        tried[middle] = attempt(releases[middle])
        if tried[middle].verdict == "good":
            low = middle
        elif tried[middle].verdict == "bad":
            high = middle
    return list(tried.values())


def _attempt(lab: Lab, jax: str, make: Callable[[], _Sample], is_bad: _IsBad) -> Tried:
    try:
        sample = make()
        tried = Tried(jax, "bad" if is_bad(sample) else "good", run_ns=sample.run_ns)
    except (CompileError, Unavailable) as error:
        tried = Tried(jax, "skipped", str(error).rstrip("."))
    lab.listener.note(f"jax {jax}: {tried.verdict}{tried.reason and ': '}{tried.reason}")
    return tried


def _recompiled(lab: Lab, jax: str, recipe: Recipe, timed: bool) -> _Sample:
    compiler = lab.compiler(jax, recipe.target.backend)
    lab.progress(f"{'running' if timed else 'compiling'} {recipe.name} with jax {compiler.release}")
    trial = running.run(compiler, recipe) if timed else compiler.compile(recipe)
    return _Sample(trial.build, trial.run_ns)


def _control(lab: Lab, jax: str, recipe: Recipe, timed: bool) -> _Sample:
    if not timed:
        return _Sample(control(lab, jax, recipe).build)
    try:
        return _recompiled(lab, jax, recipe, timed)
    except CompileError as error:
        raise HloDiffError(f"--time cannot run {recipe.source} with jax {jax}: {error}.") from None


def _badness_test(
    case: Case, ends: list[_Sample], names: tuple[str, str], timed: bool, recipe: Recipe | None
) -> _IsBad:
    """Returns the test for a release, after checking that it tells the two ends apart."""
    good, bad = ends
    if timed:
        fast, slow = good.run_ns or 0, bad.run_ns or 0
        if slow < running.CLEAR_SLOWDOWN * fast:
            raise HloDiffError(
                f"the control failed: on generated inputs a call takes {duration(fast)} with jax {names[0]} "
                f"and {duration(slow)} with jax {names[1]}, which is no clear slowdown to judge by. It may "
                "depend on the data, or lie outside this module."
            )
        midpoint = math.sqrt(fast * slow)
        return lambda sample: (sample.run_ns or 0) > midpoint
    assert case.finding
    # The user's own build comes first: against it, the finding is just what they saw.
    for baseline in (case.baseline, good.build):
        finding = shown(case.finding, compared(baseline, bad.build))
        if finding and not shown_at_full_cost(finding, compared(baseline, good.build)):
            return lambda sample: shown_at_full_cost(finding, compared(baseline, sample.build))
    if shown(case.finding, compared(case.baseline, good.build)):
        raise HloDiffError(
            f"the control failed: jax {names[0]} shows {case.finding.rule} too. Choose another --good."
        )
    raise not_reproduced(case.finding, f"jax {names[1]}, against jax {names[0]},", recipe)


def _swap_inputs(
    lab: Lab, pair: tuple[str, str], inputs: tuple[Recipe, Recipe], is_bad: _IsBad, timed: bool
) -> tuple[Culprit | None, tuple[Crossing, Crossing]]:
    """Compiles each side's input with the other side's release."""
    (good, bad), (good_input, bad_input) = pair, inputs
    made: dict[str, _Sample] = {}

    def crossing(
        side: Literal["good", "bad"], jax: str, recipe: Recipe, otherwise: BisectOutcome
    ) -> Crossing:
        try:
            name = lab.compiler(jax, recipe.target.backend).release
            if good_input.code == bad_input.code and good_input.all_flags == bad_input.all_flags:
                return Crossing(side, name, otherwise)  # that was the control
            made[side] = _recompiled(lab, jax, recipe, timed)
            return Crossing(side, name, "bad" if is_bad(made[side]) else "good")
        except (CompileError, Unavailable) as error:
            return Crossing(side, jax, "skipped", str(error).rstrip("."))

    crossed = crossing("good", bad, good_input, "bad"), crossing("bad", good, bad_input, "good")
    lowered = made["good"].build.entries[0].unoptimized if "good" in made else None
    if (crossed[0].verdict, crossed[1].verdict) == ("bad", "skipped") and lowered:
        # A compile lowers its input anew, which is front-end work. So its result stands in for the bad input.
        crossed = crossed[0], crossing("bad", good, replace(good_input, program=lowered.module), "good")
    of_good_input, of_bad_input = (c.verdict for c in crossed)
    if of_bad_input == "bad" or (of_bad_input, of_good_input) == ("skipped", "good"):
        if good_input.all_flags != bad_input.all_flags:
            with_bad_flags = replace(good_input, inherited=bad_input.inherited)
            if crossing("good", good, with_bad_flags, "good").verdict == "bad":
                changed = " ".join(sorted(set(good_input.all_flags) ^ set(bad_input.all_flags)))
                raise HloDiffError(
                    f"no release brought this, but the flags that differ: {changed}. Use `hlodiff cure`."
                )
        return "front end", crossed
    return (None if of_good_input == of_bad_input == "skipped" else "compiler"), crossed


def _release_names(lab: Lab, good: str, bad: str, backend: str) -> tuple[str, str]:
    first, second = (jax if is_release(jax) else lab.compiler(jax, backend).release for jax in (good, bad))
    if order(first) == order(second):
        raise HloDiffError(
            f"both sides are jax {first}, so no release lies between them. Try `hlodiff cure`."
        )
    return first, second


def _releases(lab: Lab, names: tuple[str, str], nightlies: bool, backend: str) -> list[str]:
    """From the good release to the bad one, whichever is later."""
    low, high = sorted(names, key=order)
    lab.progress("asking the package index for its releases")
    try:
        inner = between(low, high, nightlies or is_nightly(low) or is_nightly(high))
    except HloDiffError as error:
        kept = (e.release for e in environments.installed() if e.kind == backend)
        inner = [release for release in kept if order(low) < order(release) < order(high)]
        lab.note(f"only installed releases are tried, and others may lie between them: {error}")
    releases = [low, *inner, high]
    return releases if low == names[0] else releases[::-1]


def _bounds(releases: list[str], tried: list[Tried]) -> tuple[int, int]:
    """The positions of the last good release and the first bad one."""
    places = {
        verdict: [releases.index(t.jax) for t in tried if t.verdict == verdict] for verdict in ("good", "bad")
    }
    return max(places["good"]), min(places["bad"])


def _result(
    case: Case,
    question: Question,
    releases: list[str],
    tried: list[Tried],
    cause: Culprit | None,
    crossed: Sequence[Crossing],
) -> Bisection:
    low, high = _bounds(releases, tried)
    return Bisection(
        module=case.after.module.name,
        finding=None if question.timed else case.finding,
        last_good=releases[low],
        first_bad=releases[high],
        cause=cause,
        undecided=tuple(releases[low + 1 : high]),
        tried=tuple(sorted(tried, key=lambda t: order(t.jax))),
        crossed=tuple(crossed),
        reverse=order(releases[0]) > order(releases[-1]),
    )


def _by_recording(lab: Lab, before: str | None, after: str | None, question: Question) -> Bisection:
    """Runs the user's program with each release, so that its front end takes part too."""
    choices = question.choices
    case = open_case(before, after, choices.module, not question.timed) if before else None
    good = chosen_jax(question.good, case.before if case else None, "--good")
    bad = chosen_jax(question.bad, case.after if case else None, "--bad")
    names = _release_names(lab, good, bad, "cpu")
    pythons = dict(zip(names, (good, bad)))
    dumps: dict[str, Path] = {}
    for name, jax in pythons.items():
        try:
            dumps[name] = recorded(lab, jax, question.program)
        except CompileError as error:
            raise HloDiffError(f"the control failed with jax {name}: {error}.") from None
    case = case or open_case(dumps[names[0]], dumps[names[1]], choices.module, not question.timed)
    entries: dict[str, BuildEntry] = {}

    def sample(name: str) -> _Sample:
        dump = dumps.get(name) or recorded(lab, name, question.program)
        entries[name] = counterpart(load_any(dump), case.after)
        if question.timed:
            return _recompiled(lab, pythons.get(name, name), recipe_for(lab, entries[name], choices), True)
        return _Sample(Build(name, (entries[name],)))

    ends = [sample(name) for name in names]
    is_bad = _badness_test(case, ends, names, question.timed, None)
    releases = _releases(lab, names, question.nightlies, "overlay")
    tried = [Tried(names[0], "good", run_ns=ends[0].run_ns), Tried(names[1], "bad", run_ns=ends[1].run_ns)]
    tried += search(releases, lambda jax: _attempt(lab, jax, lambda: sample(jax), is_bad))
    last_good, first_bad = (releases[n] for n in _bounds(releases, tried))
    pair = pythons.get(last_good, last_good), pythons.get(first_bad, first_bad)
    try:
        good_input, bad_input = (recipe_for(lab, entries[name], choices) for name in (last_good, first_bad))
        verdicts = tuple(
            is_bad(_control(lab, *side, question.timed)) for side in zip(pair, (good_input, bad_input))
        )
        if verdicts != (False, True):
            raise HloDiffError("compiling the recorded inputs again does not show the difference.")
        cause, crossed = _swap_inputs(lab, pair, (good_input, bad_input), is_bad, question.timed)
    except HloDiffError as error:
        lab.note(f"the cause is unknown: {error}")
        return _result(case, question, releases, tried, None, ())
    return _result(case, question, releases, tried, cause, crossed)
