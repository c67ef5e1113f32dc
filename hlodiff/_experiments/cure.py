"""`cure`: the flags that make a finding go away, at no other cost."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Literal

from hlodiff._compare.result import Diff
from hlodiff._errors import HloDiffError
from hlodiff._experiments import candidates, manifest, running
from hlodiff._experiments.candidates import CandidateKind, FlagCandidate
from hlodiff._experiments.case import (
    Case,
    Choices,
    compared,
    control,
    costs_of,
    not_reproduced,
    open_case,
    shown,
)
from hlodiff._experiments.compiler import CompileError, Compiler, Lab, Trial, chosen_jax
from hlodiff._experiments.options import Option, options_of
from hlodiff._experiments.recipe import Recipe
from hlodiff._explain.finding import Finding
from hlodiff._inputs.dump_names import compilations
from hlodiff._inputs.folders import Folder
from hlodiff._inputs.setup import read_options
from hlodiff._ledger.figures import Figures
from hlodiff._wording import counted, duration, size

Checked = Literal["compiled", "ran"]
_LEAST_GAIN = 0.5  # of the finding's cost; less has hidden it rather than cured it
_FULL_GAIN = 0.9  # from here on, cures rank by how narrow their flags are
_NO_WORSE = 1.02  # any change of flags moves the estimates a little
_TIME_LIMIT_FACTOR = 10  # a trial may take so many times as long as the control
_LEAST_LIMIT = 60  # seconds; a quick control must not make a busy machine fail trials


@dataclass(frozen=True)
class CompiledCost:
    estimated_ns: float
    peak_memory_bytes: int | None
    run_ns: float | None = None  # measured, on generated inputs


@dataclass(frozen=True)
class Cure:
    flags: tuple[str, ...]
    checked: Checked
    kind: CandidateKind
    cost: CompiledCost
    gain: float  # the share of the finding's cost that it removes


@dataclass(frozen=True)
class Rejected:
    """Flags that made the finding go away, but are no cure."""

    flags: tuple[str, ...]
    reason: str


@dataclass(frozen=True)
class Cures:
    module: str
    finding: Finding
    jax: str
    cost: CompiledCost  # of the control
    cures: tuple[Cure, ...]  # best first
    rejected: tuple[Rejected, ...]
    tried: int
    failed: int  # of those, did not compile
    untried: int
    out_of_time: bool


def cure(
    lab: Lab,
    before: str,
    after: str,
    jax: str | None,
    good: str | None,
    choices: Choices,
    budget: int,
    exhaustive: bool,
) -> Cures:
    case = open_case(before, after, choices.module)
    jax = chosen_jax(jax, case.after, "--jax")
    good_input, recipe = case.recipes(lab, choices)
    lab.compiler(jax, recipe.target.backend)  # installing is no part of the budget
    test = _CureTest(lab, jax, case, recipe)
    differing, others = _candidates(lab, test, good_input, good or manifest.of(case.before).get("jax"))
    likely, unlikely = candidates.by_likelihood(others, test.finding)
    queue = [*differing, *likely, *unlikely]
    deadline = time.monotonic() + budget
    cures: list[Cure] = []
    rejected: list[Rejected] = []
    tried = failed = 0
    for candidate in queue:
        enough = cures and not exhaustive and tried >= len(differing) + len(likely)
        if enough or time.monotonic() > deadline:
            break
        tried += 1
        lab.progress(
            f"trial {tried} of {len(queue)}, {counted(len(cures), 'cure')}: {' '.join(candidate.flags)}"
        )
        if any(set(found.flags) <= set(candidate.flags) for found in cures):
            continue
        try:
            outcome = test(candidate)
        except CompileError:
            failed += 1
            continue
        if isinstance(outcome, Cure):
            cures.append(outcome)
            lab.listener.note(f"found a cure: {' '.join(outcome.flags)}")
        elif outcome:
            rejected.append(outcome)
    return Cures(
        module=recipe.name,
        finding=test.finding,
        jax=test.compiler.release,
        cost=test.cost,
        cures=tuple(sorted(cures, key=_rank)),
        rejected=tuple(rejected),
        tried=tried,
        failed=failed,
        untried=len(queue) - tried,
        out_of_time=tried < len(queue) and time.monotonic() > deadline,
    )


def _candidates(
    lab: Lab, test: _CureTest, good_input: Recipe, good: str | None
) -> tuple[list[FlagCandidate], list[FlagCandidate]]:
    """What differs between the builds; and then passes and other options."""
    recipe, backend = test.recipe, test.recipe.target.backend
    lab.progress("reading which passes and options this release has")
    options = _options(lab, test.jax, backend)
    earlier = (
        _options(lab, chosen_jax(good, None, "--good"), "cpu")
        if good and good != test.compiler.release
        else {}
    )
    differing = candidates.differing(good_input.all_flags, recipe.all_flags, earlier, options, backend)
    try:
        traced = test.compiler.compile(recipe, ["--xla_dump_hlo_pass_re=.*"])
        dumped = [
            file for module in compilations(Folder.on_disk(traced.folder).files) for file in module.passes
        ]
        traced.discard()
    except CompileError as error:
        lab.note(f"no passes are tried, because they could not be dumped: {error}.")
        dumped = []
    if of_libtpu := test.control.build.entries[0].setup.tpu_options:
        opposite = {"true": "false", "false": "true"}
        listed = read_options(of_libtpu).items()
        options |= {
            name: Option(name, value, (opposite[value],)) for name, value in listed if value in opposite
        }
    others = [
        *candidates.passes(dumped, recipe.all_flags),
        *candidates.switches(options.values(), backend, recipe.all_flags),
    ]
    known = {candidate.effect for candidate in differing}
    return differing, [candidate for candidate in others if candidate.effect not in known]


class _CureTest:
    """Compiles the regressed module unchanged, as the control, and compares each candidate with that."""

    def __init__(self, lab: Lab, jax: str, case: Case, recipe: Recipe) -> None:
        assert case.finding
        self._lab, self._baseline, self.jax, self.recipe = lab, case.baseline, jax, recipe
        began = time.monotonic()
        self.control = control(lab, jax, recipe)
        self._limit = max(_LEAST_LIMIT, int(_TIME_LIMIT_FACTOR * (time.monotonic() - began)))
        diff = compared(self._baseline, self.control.build)
        finding = shown(case.finding, diff)
        if finding is None:
            raise not_reproduced(case.finding, f"compiling it again with jax {self.compiler.release}", recipe)
        self.finding = finding
        self._ran = self._run_control()
        self._totals = diff.verdicts[0]
        self.cost = _cost(self._totals.after, self._ran.run_ns if self._ran else None)

    @property
    def compiler(self) -> Compiler:
        return self._lab.compiler(self.jax, self.recipe.target.backend)

    def _run_control(self) -> Trial | None:
        if self.recipe.target.backend != "cpu":
            return None
        self._lab.progress(f"running {self.recipe.name} on generated inputs")
        try:
            ran = running.run(self.compiler, self.recipe, self._limit)
            if running.has_comparable_outputs(ran):
                return ran
            reason = "on generated inputs its outputs are all zero or not finite"
        except CompileError as error:
            reason = str(error)
        self._lab.note(f"cures are only compiled, not run: {reason}.")
        return None

    def __call__(self, candidate: FlagCandidate) -> Cure | Rejected | None:
        """None if the finding stays."""
        recipe = replace(self.recipe, flags=(*self.recipe.flags, *candidate.flags))
        trial = self.compiler.compile(recipe, limit=self._limit)
        try:
            diff = compared(self._baseline, trial.build)
            if shown(self.finding, diff):
                return None
            now, run_ns = diff.verdicts[0].after, None
            reason = self._reason_to_reject(now, compared(self.control.build, trial.build), diff)
        finally:
            trial.discard()
        if not reason and self._ran:
            reason, run_ns = self._reason_on_running(recipe, self._ran)
        if reason:
            return Rejected(candidate.flags, reason)
        checked: Checked = "ran" if self._ran else "compiled"
        return Cure(candidate.flags, checked, candidate.kind, _cost(now, run_ns), self._gain(now))

    def _reason_to_reject(self, now: Figures, from_control: Diff, from_before: Diff) -> str:
        regressed = self._totals.after
        if now.ns > _NO_WORSE * regressed.ns:
            return f"estimated time rises by {duration(now.ns - regressed.ns)}"
        if now.memory_bytes > _NO_WORSE * regressed.memory_bytes:
            return f"peak memory rises by {size(now.memory_bytes - regressed.memory_bytes)}"
        if self._gain(now) < _LEAST_GAIN:
            return "the cost stays"
        # A warning against the control does not count if the good build had the same.
        brought = (f for f in from_control.findings if f.is_new_warning and shown(f, from_before))
        return next((f"it brings a new warning, {finding.rule}" for finding in brought), "")

    def _gain(self, now: Figures) -> float:
        """The share of the finding's cost that is gone, in the account where that is largest."""
        shares = [0.0]
        for figure, claimed in costs_of(self.finding).items():
            before, regressed, after = (
                getattr(f, figure) for f in (self._totals.before, self._totals.after, now)
            )
            # A finding can claim more than the module lost, where something else got better.
            shares.append(
                (regressed - after) / (min(claimed, regressed - before) if regressed > before else claimed)
            )
        return max(shares)

    def _reason_on_running(self, recipe: Recipe, expected: Trial) -> tuple[str, float | None]:
        try:
            ran = running.run(self.compiler, recipe, self._limit)
            if not running.same_outputs(expected, ran, recipe.module):
                return "the outputs change", ran.run_ns
            run_ns, most = ran.run_ns or 0, running.CLEAR_SLOWDOWN * (expected.run_ns or 0)
            if run_ns > most:  # perhaps only the machine is busier now, so both are measured again
                again = [
                    running.run(self.compiler, r, self._limit).run_ns or 0 for r in (self.recipe, recipe)
                ]
                if again[1] > running.CLEAR_SLOWDOWN * again[0]:
                    return f"a call takes {duration(again[1])}, not {duration(again[0])}", again[1]
                run_ns = min(run_ns, again[1])
        except CompileError as error:
            return f"it does not run: {error}", None
        return "", run_ns


def _rank(found: Cure) -> tuple[bool, int, int, float, float]:
    """A full cure before a partial one; then an option before a disabled pass, which changes more."""
    kind = ("differs", "option", "pass").index(found.kind)
    return found.gain < _FULL_GAIN, kind, len(found.flags), -found.gain, found.cost.estimated_ns


def _options(lab: Lab, jax: str, backend: str) -> dict[str, Option]:
    try:
        return options_of(lab.compiler(jax, backend))
    except HloDiffError as error:
        lab.note(f"the options of jax {jax} are unknown, so fewer are tried: {str(error).rstrip('.')}.")
        return {}


def _cost(figures: Figures, run_ns: float | None) -> CompiledCost:
    return CompiledCost(figures.ns, round(figures.memory_bytes) or None, run_ns)
