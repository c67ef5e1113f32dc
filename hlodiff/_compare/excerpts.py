"""Excerpts: the kernel groups that one drawing shows, and what happened to each of their instructions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from hlodiff._align.alignment import Alignment
from hlodiff._align.model import KernelGroup, Pair
from hlodiff._compare.result import Group, ModuleDiff
from hlodiff._explain.finding import Finding
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._wording import clipped, listed

# A `duplicate` is gone too, but its work is still done by a copy of it.
InstructionStatus = Literal["same", "changed", "moved", "added", "removed", "duplicate"]
MOST_GROUPS_DRAWN = 3  # for one finding; more no longer fit side by side
_NAME_WIDTH, _NOTE_WIDTH = 28, 30  # characters that fit into a box of a drawing
_REARRANGED = ("split", "merged", "regrouped")


@dataclass(frozen=True, slots=True)
class InstructionMark:
    status: InstructionStatus = "same"
    note: str = ""  # says the status in words, since colour alone must not
    link: int | None = None  # equal for the two instructions of a pair
    between_groups: bool = False  # whether it moved to another group, and not just within a split or merge


@dataclass(frozen=True, slots=True)
class ExcerptSide:
    """One side of an excerpt."""

    kernels: tuple[Kernel, ...]
    marks: dict[Instruction, InstructionMark] = field(default_factory=dict)
    last_kernels: frozenset[Kernel] = frozenset()  # the last kernel of each group
    # What crossed from or to a kernel outside the excerpt, and where it lies on this side.
    elsewhere: dict[Instruction, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Excerpt:
    before: ExcerptSide
    after: ExcerptSide
    pairs: tuple[Pair, ...]


def group_excerpt(group: Group) -> Excerpt:
    """Raises HloDiffError if the modules have to be read again and no longer can."""
    alignment = group.alignment()
    return excerpt_of(alignment, [alignment.groups[group.index]])


def finding_excerpt(module: ModuleDiff, finding: Finding) -> tuple[Group, Excerpt]:
    """The finding's first occurrence, and the group in which it lies."""
    alignment = module.groups[0].alignment()
    groups = _groups_to_draw(alignment, finding)
    return module.groups[alignment.groups.index(groups[0])], excerpt_of(alignment, groups)


def excerpt_of(alignment: Alignment, groups: Sequence[KernelGroup]) -> Excerpt:
    before, after = _side([group.before for group in groups]), _side([group.after for group in groups])
    pairs: list[Pair] = []
    for group in groups:
        own = alignment.pairs(group)
        clones = alignment.clones(own)
        for link, pair in enumerate(own, len(pairs)):
            for side, instruction, move in (
                (before, pair.before, _move("to", pair.after_kernel)),
                (after, pair.after, _move("from", pair.before_kernel)),
            ):
                if instruction:
                    mark = _mark(pair, link, move, instruction in clones)
                    side.marks[instruction] = _unmarked(mark) if _is_rewired(instruction, group) else mark
        pairs += own
    crossings = [c for group in groups if group.status != "same" for c in alignment.crossings(group)]
    for link, ((origin, from_kernel), (moved, to_kernel)) in enumerate(crossings, len(pairs)):
        before.marks[origin] = InstructionMark("moved", _move("to", to_kernel), link, True)
        after.marks[moved] = InstructionMark("moved", _move("from", from_kernel), link, True)
        if from_kernel not in before.kernels:
            before.elsewhere[origin] = f"was in {_name(from_kernel)}" if from_kernel else "was unfused"
        if to_kernel not in after.kernels:
            after.elsewhere[moved] = f"now in {_name(to_kernel)}" if to_kernel else "now unfused"
    return Excerpt(before, after, tuple(pairs))


def _is_rewired(instruction: Instruction, group: KernelGroup) -> bool:
    """Parameters come and go with any split or merge, so they are not marked there."""
    return instruction.opcode == "parameter" and group.status in _REARRANGED


def _unmarked(mark: InstructionMark) -> InstructionMark:
    return mark if mark.status == "duplicate" else replace(mark, status="same", note="")


def _side(groups: Sequence[tuple[Kernel, ...]]) -> ExcerptSide:
    kernels = tuple(kernel for group in groups for kernel in group)
    return ExcerptSide(kernels, {}, frozenset(group[-1] for group in groups if group))


def _groups_to_draw(alignment: Alignment, finding: Finding) -> list[KernelGroup]:
    """The group of a finding's first kernel, and those next to it that the finding or a crossing involves."""
    groups = [alignment.groups[index] for index in finding.groups]
    name = (finding.after or finding.before)[:1]
    named = (g for g in groups if any(k.name in name for k in (g.after if finding.after else g.before)))
    first = next(named, groups[0])
    sides = ((first.after, alignment.group_of_after), (first.before, alignment.group_of_before))
    near = {group_of[n] for kernels, group_of in sides for k in kernels for n in (*k.producers, *k.consumers)}
    for (_, before), (_, after) in alignment.crossings(first) if first.status != "same" else ():
        groups += [alignment.group_of_before[before]] if before else []
        groups += [alignment.group_of_after[after]] if after else []
    return list(dict.fromkeys([first, *(group for group in groups if group in near)]))[:MOST_GROUPS_DRAWN]


def _name(kernel: Kernel) -> str:
    return clipped(kernel.name, _NAME_WIDTH)


def _move(direction: str, kernel: Kernel | None) -> str:
    if kernel and is_fusion(kernel.instruction):
        return f"moved {direction} {_name(kernel)}"
    return "now unfused" if direction == "to" else "was unfused"


def _mark(pair: Pair, link: int, move: str, is_clone: bool) -> InstructionMark:
    if not pair.before:
        return InstructionMark("added", "+ duplicate" if is_clone else "+ new", link)
    if not pair.after and is_clone:
        return InstructionMark("duplicate", "- duplicate", link)
    if not pair.after:
        return InstructionMark("removed", "- gone", link)
    if pair.crossed:
        return InstructionMark("moved", move, link)
    what = clipped(listed((d.what.rpartition(".")[2] for d in pair.differences), 2), _NOTE_WIDTH)
    return InstructionMark("changed", f"~ {what}", link) if what else InstructionMark("same", "", link)
