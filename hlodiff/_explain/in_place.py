"""Scatters and dynamic-update-slices that no longer update their buffer in place."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.context import Change, Costed, Lead, Rule, repeats
from hlodiff._explain.fusion import root_name
from hlodiff._ir.kernels import is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.updates import destinations, through_bitcasts, updates_in_place
from hlodiff._wording import size

_UPDATES = frozenset({"scatter", "dynamic-update-slice"})


def _is_fill(instruction: Instruction) -> bool:
    """A constant fill had to be written anyway."""
    while (
        instruction.opcode in ("bitcast", "broadcast", "reshape", "convert", "copy") and instruction.operands
    ):
        instruction = instruction.operands[0]
    return instruction.opcode == "constant" and instruction.shape.count == 1


def _fused_scatter_destinations(side: Costed) -> Iterator[Lead]:
    if side.program.backend not in ("gpu", "unknown"):
        return
    for kernel, scatter in side.instructions("scatter"):
        for number, target in enumerate(destinations(scatter) if is_fusion(kernel.instruction) else ()):
            if target.opcode in ("parameter", "missing") or _is_fill(target):
                continue
            source = through_bitcasts(target)
            what = target.name if target.opcode in target.name else f"{target.name} ({target.opcode})"
            if source is not target and source.opcode != "parameter":
                what += f" of {source.name}"
            yield Lead(
                f"{what} is fused into operand {number} of {scatter.name}, so the scatter cannot update "
                f"{target.shape.logical} in place: "
                f"a separate pass first writes all {size(target.shape.bytes)}{repeats(kernel)}.",
                (kernel,),
                int(2 * target.shape.bytes * kernel.trips),
                "warning",
                focus=scatter,
                kind=f"{target.opcode} {target.shape.logical}",
                slot=str(number),
            )


def _how_it_got_there(change: Change, lead: Lead) -> Iterator[str]:
    group = change.alignment.group_of_after[lead.new[0]]
    assert lead.focus is not None
    target = lead.focus.operands[int(lead.slot)]
    chain = [target]
    while chain[-1].opcode == "bitcast" and chain[-1].operands:
        chain.append(chain[-1].operands[0])
    moves = [(old, new) for old, new in change.alignment.crossings(group) if new[0] in chain]
    moves += [
        ((p.before, p.before_kernel), (p.after, p.after_kernel))
        for p in change.alignment.pairs(group)
        if p.crossed and p.before and p.after in chain[:1]
    ]
    for (old, home), _ in moves[:1]:
        if home is None:
            yield f"The {old.opcode} used to lie outside the fusion, where it was free."
            continue
        was_root = old is home.root or (home.root.opcode == "tuple" and old in home.root.operands)
        successors = change.alignment.group_of_before[home].after
        if not was_root:
            yield f"The {old.opcode} used to lie in {home.name}."
        elif successors and lead.new[0] not in successors:
            roots = f"{root_name(home)} -> {root_name(successors[-1])}"
            producer = successors[-1].name
            yield f"The {old.opcode} used to be the root of the producer: {producer}, root {roots}."
        else:
            yield f"The {old.opcode} used to be the root of the producer {home.name}, which is now merged in."


def _whole_buffer_updates(side: Costed) -> Iterator[Lead]:
    if side.program.backend == "tpu":
        return
    for kernel, update in side.instructions("dynamic-update-slice"):
        if not is_fusion(kernel.instruction) or len(update.operands) < 2:
            continue
        body, (target, patch) = kernel.instruction.callees[0], update.operands[:2]
        users = body.users.get(update)
        if users is None or updates_in_place(update, body) or 2 * patch.shape.bytes > update.shape.bytes:
            continue
        only_part_is_written = body.root.shape.count < update.shape.count
        if _is_fill(target) or only_part_is_written:
            continue
        if any(update in destinations(user) for user in users):  # the last update of a chain speaks for it
            continue
        blocker = next((user for user in users if user.opcode not in ("bitcast", "tuple")), None)
        why = (
            f"its result feeds {blocker.name}" if blocker else f"its destination is computed by {target.name}"
        )
        yield Lead(
            f"{update.name} rewrites all of {update.shape.logical} ({size(update.shape.bytes)}) to update "
            f"{size(patch.shape.bytes)}{repeats(kernel)}, because {why} in the same fusion.",
            (kernel,),
            int(2 * (update.shape.bytes - patch.shape.bytes) * kernel.trips),
            focus=update,
            kind=update.shape.logical,
        )


def _replaced_updates(change: Change) -> Iterator[Lead]:
    """An update in place on one side; on the other, the same buffer from a select or the like."""
    for group in change.differing:
        updates = [
            (k, i) for k in group.before for i in k.members() if len(i.operands) > len(destinations(i)) > 0
        ]
        if not updates or any(
            k.role == "control" or not _UPDATES.isdisjoint(change.new.opcodes(k)) for k in group.after
        ):
            continue
        old, update = max(updates, key=lambda found: found[1].shape.bytes)
        in_place = not is_fusion(old.instruction) or updates_in_place(update, old.instruction.callees[0])
        writers = [
            k for k in group.after if update.shape.count in (s.count for _, s in k.instruction.shape.leaves())
        ]
        extra = change.new.bytes(writers) - change.old.bytes(group.before)
        if in_place and writers and extra >= update.shape.bytes * old.trips / 2:
            yield Lead(
                f"{writers[-1].name} (root {root_name(writers[-1])}) rewrites all of {update.shape.logical} "
                f"({size(update.shape.bytes)}){repeats(writers[-1])}, "
                f"where the other build has a {update.opcode} in place.",
                tuple(writers),
                extra,
                kind=f"replaced {update.shape.logical}",
                advice="Write only the part that changes, with .at[].set() or jax.lax.dynamic_update_slice.",
                explains=tuple(
                    k for w in writers for k in (*w.producers, *w.consumers) if k.instruction.opcode == "copy"
                ),
            )


SCATTER_OPERAND_FUSED = Rule(
    "scatter-operand-fused",
    "On GPU, jaxlib 0.4.19 and later never fuse into a scatter's destination, so upgrade. "
    "Else avoid the reshape or transpose just before the update, "
    "or put an optimization barrier on that array.",
    defects=_fused_scatter_destinations,
    story=_how_it_got_there,
    explains_rules=("peak-memory-grew",),
)
IN_PLACE_UPDATE_LOST = Rule(
    "in-place-update-lost",
    "Apply the other operation to the slice before you write it, "
    "or keep the two apart with jax.lax.optimization_barrier.",
    defects=_whole_buffer_updates,
    changes=_replaced_updates,
)
