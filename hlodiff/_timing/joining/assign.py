"""Decides which program of a build each event of a trace belongs to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from hlodiff._errors import HloDiffError
from hlodiff._ir.kernels import Kernel, Program, is_fusion
from hlodiff._timing.events import Label, Origin, Profile
from hlodiff._timing.names import kind_of, plain, sanitised
from hlodiff._wording import listed, natural_key

# XLA's PrimitiveType, for the common types.
_TYPES = dict(enumerate("- pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 - - c64 bf16 - c128".split()))  # noqa: SIM905
_Outline = Mapping[str, tuple[str, tuple[int, ...]]]


@dataclass(eq=False)
class Target:
    """A program, and the part of the trace that is its own."""

    program: Program
    origins: list[Origin] = field(default_factory=list)
    guessed: bool = False  # told from its namesakes by compile order alone
    doubtful: bool = False  # the trace may be of another build

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        """By the name that a trace may use: a kernel's own, or that of an instruction fused into it."""
        kernels = self.program.kernels
        return {i.name: k for k in kernels for i in k.members()} | {k.name: k for k in kernels}

    @cached_property
    def kernel_names(self) -> set[str]:
        return {sanitised(kernel.name) for kernel in self.program.kernels}

    def knows(self, label: Label) -> bool:
        return label.op in self.kernels if label.exact else plain(label.kernel) in self.kernel_names


def telling(label: Label) -> bool:
    """Whether the right program must know this label."""
    return label.exact or kind_of(label.kernel) == "emitted"


def assign(profile: Profile, targets: Sequence[Target]) -> list[str]:
    """Gives each module of the trace to the target that it is. Returns what the user should know."""
    labels: dict[Origin, list[Label]] = {}
    for label in profile.totals:
        if label.origin.module:
            labels.setdefault(label.origin, []).append(label)
    namesakes: dict[str, list[Target]] = {}
    for target in targets:
        namesakes.setdefault(target.program.module.name, []).append(target)
    ties: dict[tuple[Target, ...], list[Origin]] = {}
    strangers: dict[Origin, str] = {}
    notes = []
    for origin in sorted(labels, key=lambda origin: natural_key(origin.program_id)):
        own = [label for label in labels[origin] if telling(label)]
        outline = _outline(profile.protos.get(origin)) if origin.module in namesakes else {}
        fits = [_Fit(target, own, outline) for target in namesakes.get(origin.module, ())]
        best = max(fits, key=lambda fit: fit.score, default=None)
        if best is None:
            continue
        if best.refused:
            strangers[origin] = best.reason
            continue
        tied = _by_hash(profile, origin, [fit.target for fit in fits if fit.score == best.score])
        if not origin.program_id and best.unknown:  # the namesakes' events are mixed
            tied += [
                fit.target
                for fit in fits
                if fit.target not in tied and any(map(fit.target.knows, best.unknown))
            ]
        ties.setdefault(tuple(tied), []).append(origin)
        if best.reason and len(tied) == 1:
            unknown, whole = (sum(profile.totals[label].ps for label in some) for some in (best.unknown, own))
            tied[0].doubtful |= bool(best.absent) or 4 * len(best.unknown) > len(own) or 4 * unknown > whole
            notes.append(f"{profile.source} may not belong to this dump: in {origin.module}, {best.reason}.")
    for some, origins in ties.items():
        notes += _share_out(profile, some, origins)
    # A namesake that the dump lacks is no cause for alarm, if the dump's own modules were found.
    for origin, reason in {Origin(o.module, ""): reason for o, reason in strangers.items()}.items():
        if not all(target.origins for target in namesakes[origin.module]):
            notes.append(
                f"{profile.source} does not belong to this dump: in {origin}, {reason}. "
                "Its times are not used."
            )
    return notes


def _share_out(profile: Profile, targets: Sequence[Target], origins: list[Origin]) -> list[str]:
    """Gives out modules of the trace that fit these targets equally well. Returns a note, if one is due."""
    if len(targets) == 1:
        targets[0].origins += origins
        if origins[1:] and not all(origin in profile.protos for origin in origins):
            names = listed(map(str, origins))
            return [f"{profile.source}: {names} fit the same module of the dump, and count as its runs."]
    elif len(targets) == len(origins):
        for target, origin in zip(targets, origins):
            target.origins.append(origin)
            target.guessed = True
    else:
        return [
            f"{profile.source} does not tell which of {len(targets)} modules called {origins[0].module} "
            "ran, so they are not measured. A .xplane.pb does."
        ]
    return []


class _Fit:
    """How well one module of the trace agrees with one program."""

    def __init__(self, target: Target, labels: list[Label], outline: _Outline) -> None:
        self.target = target
        self.unknown = [label for label in labels if not target.knows(label)]
        self.absent, self.reshaped = _against(target.program, outline) if outline else ([], [])
        self.refused = bool(self.reshaped) or 2 * len(self.unknown) > len(labels)
        ran = {sanitised(label.op) if label.exact else plain(label.kernel) for label in labels}
        idle = sum(sanitised(k.name) not in ran for k in target.program.kernels if is_fusion(k.instruction))
        self.score = (not self.refused, -len(self.absent), -len(self.unknown), -idle)

    @property
    def reason(self) -> str:
        if self.unknown:
            return "the dump has no " + listed(x.op if x.exact else x.kernel for x in self.unknown)
        if self.reshaped:
            return f"the trace's own HLO has other shapes for {listed(self.reshaped)}"
        return f"the trace's own HLO has no {listed(self.absent)}" if self.absent else ""


def _outline(proto: bytes | None) -> _Outline:
    """The type and dimensions of each instruction of an embedded module. This needs no jaxlib."""
    if proto is None:
        return {}
    from google.protobuf.message import DecodeError

    from hlodiff._timing.readers.schema import message, text

    try:
        bodies = message("Module").FromString(proto).computations
    except DecodeError:
        return {}
    return {
        text(i.name): (_TYPES.get(i.shape.type, "-"), tuple(i.shape.dimensions))
        for c in bodies
        for i in c.instructions
    }


def _against(program: Program, outline: _Outline) -> tuple[list[str], list[str]]:
    """The kernels that the embedded module lacks, and the instructions that it has with another shape."""
    # Printing leaves out the instruction inside an async wrapper, so its name is made up on reading.
    kernels = [k for k in program.kernels if not (k.parent and k.parent.instruction.opcode == "async-start")]
    reshaped = []
    for instruction in (*(kernel.instruction for kernel in kernels), *program.module.entry.parameters):
        element, dimensions = outline.get(instruction.name, ("-", ()))
        shape = instruction.shape
        if element != "-" and (element, dimensions) != (shape.element_type, shape.dimensions):
            reshaped.append(instruction.name)
    return [kernel.name for kernel in kernels if kernel.name not in outline], reshaped


def _by_hash(profile: Profile, origin: Origin, tied: list[Target]) -> list[Target]:
    """Namesakes with equal names and shapes throughout differ only in their whole HLO."""
    if len(tied) > 1 and origin in profile.protos:
        from hlodiff._timing.embedded import embedded_module

        with suppress(HloDiffError):
            wanted = embedded_module(profile, origin).hash
            return [target for target in tied if target.program.module.hash == wanted] or tied
    return tied
