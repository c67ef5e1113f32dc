"""Decides which program of a build each event of a trace belongs to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from hlodiff._cost.code.thunks import gpu_symbol, thunks_of
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import BuildEntry
from hlodiff._ir.kernels import Kernel, Program, is_fusion
from hlodiff._timing.embedded import embedded_module
from hlodiff._timing.events import Label, Profile, ProgramId
from hlodiff._timing.joining.outline import InstructionShapes, absent, outline_of, reshaped
from hlodiff._timing.joining.plan import LaunchPlan
from hlodiff._timing.joining.wrapped import asynchronous, family
from hlodiff._timing.names import kind_of, plain
from hlodiff._wording import listed, natural_key

# The share of a module's labels that a program may lack before its times are in doubt, or are not used.
_DOUBTFUL_SHARE = 0.25
_FOREIGN_SHARE = 0.5


@dataclass(eq=False)
class TracedProgram:
    """A program, and the part of the trace that is its own."""

    program: Program
    entry: BuildEntry | None = None  # for the thunk sequence beside it
    origins: list[ProgramId] = field(default_factory=list)
    guessed: bool = False  # told from other programs of its name by compile order alone
    doubtful: bool = False  # the trace may be of another build

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        """By the name that a trace may use: a kernel's own, or that of an instruction fused into it."""
        kernels = self.program.kernels
        return {i.name: k for k in kernels for i in k.members()} | {k.name: k for k in kernels}

    @cached_property
    def plan(self) -> LaunchPlan:
        return LaunchPlan(self.program, thunks_of(self.entry) if self.entry else ())

    @cached_property
    def asynchronous(self) -> dict[str, list[Kernel]]:
        return asynchronous(self.program)

    def knows(self, label: Label) -> bool:
        return label.op in self.kernels if label.exact else bool(self.plan.named(label.kernel))

    def may_wrap(self, labels: Iterable[Label]) -> set[Label]:
        """Those of these unknown labels that may be the lost names of its asynchronous instructions."""
        families: dict[str, list[Label]] = {}
        for label in labels:
            if label.exact:
                families.setdefault(family(label), []).append(label)
        return {
            label
            for name, own in families.items()
            if len({label.op for label in own}) <= len(self.asynchronous.get(name, ()))
            for label in own
        }


def identifies_program(label: Label) -> bool:
    """Whether the right program must know this label."""
    return label.exact or kind_of(label.kernel) == "emitted"


def assign(profile: Profile, candidates: Sequence[TracedProgram]) -> list[str]:
    """Gives each module of the trace to the program that it is. Returns what the user should know."""
    labels: dict[ProgramId, list[Label]] = {}
    for label in profile.totals:
        if label.origin.module:
            labels.setdefault(label.origin, []).append(label)
    by_name: dict[str, list[TracedProgram]] = {}
    for traced in candidates:
        by_name.setdefault(traced.program.module.name, []).append(traced)
    ties: dict[tuple[TracedProgram, ...], list[ProgramId]] = {}
    refusals: dict[str, str] = {}
    notes = []
    for origin in sorted(labels, key=lambda origin: natural_key(origin.program_id)):
        if origin.module not in by_name:
            continue
        own = [label for label in labels[origin] if identifies_program(label)]
        outline = outline_of(profile.protos.get(origin))
        fits = [_Agreement(traced, own, outline) for traced in by_name[origin.module]]
        best = max(fits, key=lambda fit: fit.score)
        if best.refused:
            refusals[origin.module] = best.reason
            continue
        tied = _tied(profile, origin, best, fits)
        ties.setdefault(tuple(tied), []).append(origin)
        if best.reason and len(tied) == 1:
            tied[0].doubtful |= best.casts_doubt(profile)
            notes.append(f"{profile.source} may not belong to this dump: in {origin.module}, {best.reason}.")
    for some, origins in ties.items():
        notes += _distribute(profile, some, origins)
    for module, reason in refusals.items():
        # One more module of this name in the trace is harmless, if all of the dump's were found.
        if not all(traced.origins for traced in by_name[module]):
            problem = f"{profile.source} does not belong to this dump: in {module}, {reason}."
            notes.append(f"{problem} Its times are not used.")
    return notes


def _distribute(profile: Profile, candidates: Sequence[TracedProgram], origins: list[ProgramId]) -> list[str]:
    """Gives out modules of the trace that fit these programs equally well. Returns a note, if one is due."""
    if len(candidates) == 1:
        candidates[0].origins += origins
        if origins[1:] and not all(origin in profile.protos for origin in origins):
            names = listed(map(str, origins))
            return [f"{profile.source}: {names} fit the same module of the dump, and count as its runs."]
    elif len(candidates) == len(origins):
        for traced, origin in zip(candidates, origins):
            traced.origins.append(origin)
            traced.guessed = True
    else:
        return [
            f"{profile.source} does not tell which of {len(candidates)} modules called {origins[0].module} "
            "ran, so they are not measured. A .xplane.pb does."
        ]
    return []


class _Agreement:
    """How well one module of the trace agrees with one program."""

    def __init__(self, traced: TracedProgram, labels: list[Label], outline: InstructionShapes) -> None:
        self.traced, self._labels = traced, labels
        unknown = [label for label in labels if not traced.knows(label)]
        wrapped = traced.may_wrap(unknown)
        self.unknown = [label for label in unknown if label not in wrapped]
        self.absent = absent(traced.program, outline) if outline else []
        self.reshaped = reshaped(traced.program, outline) if outline else []
        self.refused = bool(self.reshaped) or len(self.unknown) > _FOREIGN_SHARE * len(labels)
        ran = {gpu_symbol(label.op) if label.exact else plain(label.kernel) for label in labels}
        silent = sum(
            gpu_symbol(k.name) not in ran for k in traced.program.kernels if is_fusion(k.instruction)
        )
        # Compared as a tuple, so the first test that differs decides.
        self.score = (not self.refused, -len(self.absent), -len(self.unknown), -silent)

    @property
    def reason(self) -> str:
        if self.unknown:
            return "the dump has no " + listed(x.op if x.exact else x.kernel for x in self.unknown)
        if self.reshaped:
            return f"the trace's own HLO has other shapes for {listed(self.reshaped)}"
        return f"the trace's own HLO has no {listed(self.absent)}" if self.absent else ""

    def casts_doubt(self, profile: Profile) -> bool:
        if self.absent or len(self.unknown) > _DOUBTFUL_SHARE * len(self._labels):
            return True
        unknown_ps = sum(profile.totals[label].ps for label in self.unknown)
        return unknown_ps > _DOUBTFUL_SHARE * sum(profile.totals[label].ps for label in self._labels)


def _tied(
    profile: Profile, origin: ProgramId, best: _Agreement, fits: list[_Agreement]
) -> list[TracedProgram]:
    """The programs that this module of the trace may be."""
    tied = [fit.traced for fit in fits if fit.score == best.score]
    if len(tied) > 1 and origin in profile.protos:
        # Programs with equal names and shapes throughout differ only in their whole HLO.
        with suppress(HloDiffError):
            wanted = embedded_module(profile, origin).hash
            tied = [traced for traced in tied if traced.program.module.hash == wanted] or tied
    if not origin.program_id:  # the events of programs with one name may be mixed
        others = [fit.traced for fit in fits if fit.traced not in tied]
        tied += [traced for traced in others if any(map(traced.knows, best.unknown))]
    return tied
