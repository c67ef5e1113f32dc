"""A fusion with another root or kind."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._align.model import KernelGroup
from hlodiff._explain.explainer import Explanation, NeutralChange
from hlodiff._explain.groups import changed_groups
from hlodiff._explain.phrases import root_name
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ledger.module import Ledger


def _kind(kernel: Kernel) -> str:
    return kernel.instruction.form.string("kind")


def _changed_roots(ledger: Ledger) -> Iterator[Explanation]:
    for group in changed_groups(ledger):
        kernels_before, kernels_after = (
            [k for k in side if k.role == "work"] for side in (group.before, group.after)
        )
        if not all(side and is_fusion(side[-1].instruction) for side in (kernels_before, kernels_after)):
            continue
        before, after = kernels_before[-1], kernels_after[-1]
        shared_roots = {*map(root_name, kernels_before)} & {*map(root_name, kernels_after)}
        is_split_or_merge = len(kernels_before) != len(kernels_after)
        if is_split_or_merge and {root_name(before), root_name(after)} <= shared_roots:
            continue
        roots = (
            f"root {root_name(before)} -> {root_name(after)}" if root_name(before) != root_name(after) else ""
        )
        kinds = f"kind {_kind(before)} -> {_kind(after)}" if _kind(before) != _kind(after) else ""
        if what := ", ".join(filter(None, (roots, kinds))):
            message = f"{after.name}: {what}."
            if roots and before.root.opcode != "tuple":
                message += f" The old root {_where_the_root_went(ledger, group, before, after)}."
            yield Explanation(message, (after,), replaced=(before,), kind=what)


def _where_the_root_went(ledger: Ledger, group: KernelGroup, before: Kernel, after: Kernel) -> str:
    for pair in ledger.alignment.own_pairs(group):
        if pair.before is before.root and pair.after and pair.after_kernel:
            if pair.after is after.root or pair.after.opcode != before.root.opcode:
                return "was replaced"
            return (
                "is still inside it" if pair.after_kernel is after else f"is now in {pair.after_kernel.name}"
            )
    for (was, _), (now, kernel) in ledger.alignment.crossings(group):
        if was is before.root:
            return f"is now {now.name}, " + (f"inside {kernel.name}" if kernel else "outside any fusion")
    return "is gone"


FUSION_ROOT_CHANGED = NeutralChange(
    "fusion-root-changed",
    "A new root or kind can select another emitter, and is usually harmless. A profile tells (--profile).",
    _changed_roots,
)
