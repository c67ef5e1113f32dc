"""Scenes: the kernel groups that one drawing shows, and what happened to each of their instructions."""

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
Fate = Literal["same", "changed", "moved", "added", "removed", "duplicate"]
STORY_GROUPS = 3
_REARRANGED = ("split", "merged", "regrouped")


@dataclass(frozen=True, slots=True)
class Mark:
    fate: Fate = "same"
    note: str = ""  # says the fate in words, since colour alone must not
    link: int | None = None  # equal for the two instructions of a pair
    travelled: bool = False  # it moved between groups, which says more than a move within a split or merge


@dataclass(frozen=True, slots=True)
class Half:
    """One side of a scene."""

    kernels: tuple[Kernel, ...]
    marks: dict[Instruction, Mark] = field(default_factory=dict)
    finals: frozenset[Kernel] = frozenset()  # the last kernel of each group
    # What crossed from or to a kernel outside the scene, and where it lies on this side.
    elsewhere: dict[Instruction, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Scene:
    before: Half
    after: Half
    pairs: tuple[Pair, ...]


def group_scene(group: Group) -> Scene:
    """Raises HloDiffError if the modules have to be read again and no longer can."""
    alignment = group.alignment()
    return scene_of(alignment, [alignment.groups[group.index]])


def finding_scene(module: ModuleDiff, finding: Finding) -> tuple[Group, Scene]:
    """Of its first occurrence, with the group that this lies in."""
    alignment = module.groups[0].alignment()
    groups = _story(alignment, finding)
    return module.groups[alignment.groups.index(groups[0])], scene_of(alignment, groups)


def scene_of(alignment: Alignment, groups: Sequence[KernelGroup]) -> Scene:
    before, after = _half([group.before for group in groups]), _half([group.after for group in groups])
    pairs: list[Pair] = []
    for group in groups:
        own = alignment.pairs(group)
        clones = alignment.clones(own)
        for link, pair in enumerate(own, len(pairs)):
            for half, instruction, move in (
                (before, pair.before, _move("to", pair.after_kernel)),
                (after, pair.after, _move("from", pair.before_kernel)),
            ):
                if instruction:
                    mark = _mark(pair, link, move, instruction in clones)
                    # Parameters come and go with any split or merge; that is no news.
                    wiring = instruction.opcode == "parameter" and group.status in _REARRANGED
                    half.marks[instruction] = (
                        replace(mark, fate="same", note="") if wiring and mark.fate != "duplicate" else mark
                    )
        pairs += own
    crossings = [c for group in groups if group.status != "same" for c in alignment.crossings(group)]
    for link, ((old, old_kernel), (new, new_kernel)) in enumerate(crossings, len(pairs)):
        before.marks[old] = Mark("moved", _move("to", new_kernel), link, True)
        after.marks[new] = Mark("moved", _move("from", old_kernel), link, True)
        if old_kernel not in before.kernels:
            before.elsewhere[old] = f"was in {clipped(old_kernel.name, 28)}" if old_kernel else "was unfused"
        if new_kernel not in after.kernels:
            after.elsewhere[new] = f"now in {clipped(new_kernel.name, 28)}" if new_kernel else "now unfused"
    return Scene(before, after, tuple(pairs))


def _half(groups: Sequence[tuple[Kernel, ...]]) -> Half:
    kernels = tuple(kernel for group in groups for kernel in group)
    return Half(kernels, {}, frozenset(group[-1] for group in groups if group))


def _story(alignment: Alignment, finding: Finding) -> list[KernelGroup]:
    """The group of a finding's first kernel, and those next to it that the finding or a crossing involves."""
    groups = [alignment.groups[index] for index in finding.groups]
    name = (finding.after or finding.before)[:1]
    named = (g for g in groups if any(k.name in name for k in (g.after if finding.after else g.before)))
    first = next(named, groups[0])
    sides = ((first.after, alignment.group_of_after), (first.before, alignment.group_of_before))
    near = {group_of[n] for kernels, group_of in sides for k in kernels for n in (*k.producers, *k.consumers)}
    for (_, old), (_, new) in alignment.crossings(first) if first.status != "same" else ():
        groups += [alignment.group_of_before[old]] if old else []
        groups += [alignment.group_of_after[new]] if new else []
    return list(dict.fromkeys([first, *(group for group in groups if group in near)]))[:STORY_GROUPS]


def _move(direction: str, kernel: Kernel | None) -> str:
    if kernel and is_fusion(kernel.instruction):
        return f"moved {direction} {clipped(kernel.name, 28)}"
    return "now unfused" if direction == "to" else "was unfused"


def _mark(pair: Pair, link: int, move: str, is_clone: bool) -> Mark:
    if not pair.before:
        return Mark("added", "+ duplicate" if is_clone else "+ new", link)
    if not pair.after:
        return Mark("duplicate", "- duplicate", link) if is_clone else Mark("removed", "- gone", link)
    if pair.crossed:
        return Mark("moved", move, link)
    what = clipped(listed((d.what.rpartition(".")[2] for d in pair.differences), 2), 30)
    return Mark("changed", f"~ {what}", link) if what else Mark("same", "", link)
