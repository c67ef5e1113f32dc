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
        olds, news = ([k for k in side if k.role == "work"] for side in (group.before, group.after))
        if not olds or not news or not (is_fusion(olds[-1].instruction) and is_fusion(news[-1].instruction)):
            continue
        old, new = olds[-1], news[-1]
        shared_roots = {*map(root_name, olds)} & {*map(root_name, news)}
        if len(olds) != len(news) and {root_name(old), root_name(new)} <= shared_roots:
            continue  # a split or merge in which both roots remain
        roots = f"root {root_name(old)} -> {root_name(new)}" if root_name(old) != root_name(new) else ""
        kinds = f"kind {_kind(old)} -> {_kind(new)}" if _kind(old) != _kind(new) else ""
        if what := ", ".join(filter(None, (roots, kinds))):
            message = f"{new.name}: {what}."
            if roots and old.root.opcode != "tuple":
                message += f" The old root {_where_the_root_went(ledger, group, old, new)}."
            yield Explanation(message, (new,), replaced=(old,), kind=what)


def _where_the_root_went(ledger: Ledger, group: KernelGroup, old: Kernel, new: Kernel) -> str:
    for pair in ledger.alignment.own_pairs(group):
        if pair.before is old.root and pair.after and pair.after_kernel:
            if pair.after is new.root or pair.after.opcode != old.root.opcode:
                return "was replaced"
            return "is still inside it" if pair.after_kernel is new else f"is now in {pair.after_kernel.name}"
    for (was, _), (now, kernel) in ledger.alignment.crossings(group):
        if was is old.root:
            return f"is now {now.name}, " + (f"inside {kernel.name}" if kernel else "outside any fusion")
    return "is gone"


FUSION_ROOT_CHANGED = NeutralChange(
    "fusion-root-changed",
    "A new root or kind can select another emitter, and is usually harmless. A profile tells (--profile).",
    _changed_roots,
)
