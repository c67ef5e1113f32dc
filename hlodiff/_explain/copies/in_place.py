"""An update of a part that rewrites the whole buffer."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.traffic import updates_of
from hlodiff._explain.explainer import Defect, Explanation, Regression
from hlodiff._explain.groups import changed_groups
from hlodiff._explain.neighbours import loops_around
from hlodiff._explain.phrases import repeats, root_name
from hlodiff._ir.kernels import is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import heavy_work
from hlodiff._ir.updates import destinations, is_fill, through_bitcasts, updates_in_place
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import size

_UPDATES = frozenset({"scatter", "dynamic-update-slice"})
# Of a buffer. For a larger update, writing all of it costs little more than working in place.
_MOST_UPDATED_SHARE = 0.5
_LEAST_EXTRA_SHARE = 0.5  # of a buffer, in further traffic, for the buffer to count as rewritten
_VIEWS = ("bitcast", "broadcast", "reshape", "copy")


def _whole_buffer_updates(side: PricedProgram) -> Iterator[Explanation]:
    if side.program.backend == "tpu":
        return
    for kernel, update in side.instructions("dynamic-update-slice"):
        if not is_fusion(kernel.instruction) or len(update.operands) < 2:
            continue
        body, (target, patch) = kernel.instruction.callees[0], update.operands[:2]
        users = body.users.get(update)
        is_small = patch.shape.bytes <= _MOST_UPDATED_SHARE * update.shape.bytes
        if users is None or not is_small or updates_in_place(update, body):
            continue
        only_part_is_written = body.root.shape.count < update.shape.count
        if is_fill(target) or only_part_is_written:
            continue
        # Of a chain of updates, only the last is reported.
        if any(update in destinations(user) for user in users):
            continue
        blocker = next((user for user in users if user.opcode not in ("bitcast", "tuple")), None)
        why = (
            f"its result feeds {blocker.name}" if blocker else f"its destination is computed by {target.name}"
        )
        yield Explanation(
            f"{update.name} rewrites all of {update.shape.logical} ({size(update.shape.bytes)}) to update "
            f"{size(patch.shape.bytes)}{repeats(kernel)}, because {why} in the same fusion.",
            (kernel,),
            focus=update,
            kind=update.shape.logical,
        )


def _may_read_loop_state(select: Instruction) -> bool:
    return any(through_bitcasts(o).opcode in ("parameter", "get-tuple-element") for o in select.operands[1:])


def _selects_of_loop_state(side: PricedProgram) -> Iterator[Explanation]:
    """Under `vmap`, a loop or a cond keeps or replaces each array as a whole."""
    for kernel, select in side.instructions("select"):
        if len(select.operands) != 3 or not _may_read_loop_state(select) or not loops_around(kernel):
            continue
        predicate = select.operands[0]
        while predicate.opcode in _VIEWS and predicate.operands:
            predicate = predicate.operands[0]
        candidates = (kernel, *kernel.producers)
        updates = [i for k in candidates for i in k.members() if destinations(i) and len(i.operands) > 1]
        update = next((u for u in updates if u.shape.count == select.shape.count), None)
        if update is None:
            continue
        patch = updates_of(update)[0].shape
        if max(patch.count, predicate.shape.count) > _MOST_UPDATED_SHARE * select.shape.count:
            continue
        copies = (k for near in (*candidates, *kernel.consumers) for k in (near, *near.producers))
        yield Explanation(
            f"{kernel.name} selects between the whole old and new {select.shape.logical} "
            f"({size(select.shape.bytes)}){repeats(kernel)}, so the update of {size(patch.bytes)} is not in "
            "place.",
            (kernel,),
            "Under jax.vmap, a while_loop or cond whose predicate is batched does this. Make the predicate "
            "the same for the batch (a fixed number of trips, or jnp.any), and mask the update itself.",
            kind=f"replaced {select.shape.logical}",
            focus=select,
            serving=(*kernel.producers, *(k for k in copies if k.instruction.opcode == "copy")),
        )


def _replaced_updates(ledger: Ledger) -> Iterator[Explanation]:
    """An update in place on one side; on the other, the same buffer from a select or the like."""
    if not ledger.before.kernels_with(*_UPDATES):
        return
    for group in changed_groups(ledger):
        updating = (k for k in group.before if not _UPDATES.isdisjoint(ledger.before.opcodes(k)))
        updates = [
            (k, i) for k in updating for i in k.members() if len(i.operands) > len(destinations(i)) > 0
        ]
        may_update = (k.role == "control" or _UPDATES & ledger.after.opcodes(k) for k in group.after)
        if not updates or any(may_update):
            continue
        before, update = max(updates, key=lambda found: found[1].shape.bytes)
        in_place = not is_fusion(before.instruction) or updates_in_place(
            update, before.instruction.callees[0]
        )
        writers = [
            k for k in group.after if update.shape.count in (s.count for _, s in k.instruction.shape.leaves())
        ]
        extra = ledger.after.of(writers).bytes - ledger.before.of(group.before).bytes
        # A matmul that stands in for the update costs by its arithmetic, not by what it writes.
        computes = any(heavy_work(i.form) in ("matmul", "convolution") for k in writers for i in k.members())
        is_rewritten = extra >= _LEAST_EXTRA_SHARE * update.shape.bytes * before.trips
        if in_place and writers and is_rewritten and not computes:
            yield Explanation(
                f"{writers[-1].name} (root {root_name(writers[-1])}) rewrites all of {update.shape.logical} "
                f"({size(update.shape.bytes)}){repeats(writers[-1])}, "
                f"where the other build has a {update.opcode} in place.",
                tuple(writers),
                kind=f"replaced {update.shape.logical}",
                advice="Write only the part that changes, with .at[].set() or jax.lax.dynamic_update_slice.",
                serving=tuple(
                    k for w in writers for k in (*w.producers, *w.consumers) if k.instruction.opcode == "copy"
                ),
            )


_ADVICE = (
    "Apply the other operation to the slice before you write it, "
    "or keep the two apart with jax.lax.optimization_barrier."
)
FUSED_UPDATE = Defect(
    "in-place-update-lost", _ADVICE, _whole_buffer_updates, opcodes=("dynamic-update-slice",)
)
SELECTED_UPDATE = Defect("in-place-update-lost", _ADVICE, _selects_of_loop_state, opcodes=("while",))
REPLACED_UPDATE = Regression("in-place-update-lost", _ADVICE, _replaced_updates)
