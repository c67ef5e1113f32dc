"""The same buffers, live at the same time although they used to take turns."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Literal, NamedTuple

from hlodiff._cost.memory.estimate import summed
from hlodiff._cost.memory.model import Buffer
from hlodiff._cost.memory.residuals import phase_of
from hlodiff._explain.memory.rise import GrownRow, MemoryCause, PeakRise, added_bytes, memory_symptom
from hlodiff._explain.phrases import at_line
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.opcodes import COLLECTIVES, FREE, MOVEMENT, base_opcode
from hlodiff._ledger.module import RowSet
from hlodiff._wording import counted, listed, size

_SCHEDULER_ADVICE = {
    "cpu": "--xla_cpu_enable_concurrency_optimized_scheduler=false orders for memory.",
    "gpu": "Turn --xla_gpu_enable_latency_hiding_scheduler off, if it is on.",
}
_BARRIER_ADVICE = "jax.lax.optimization_barrier can force one part to finish before the next starts."
_MOST_COMPARED = 64  # the largest buffers, with which each of the others is compared
_MOST_CALLS = 3  # that a finding names
# In a program that changed, some buffers always meet anew. So only this share of their bytes counts.
_DISCOUNT = 0.5

_Reason = Literal["order", "fused", "fused reader", "reader", "waiting", "output"]


class _FormerTemporary(NamedTuple):
    row: GrownRow  # with all of its bytes, even if it was live at the peak before too
    before: Buffer
    start: int  # of its live range in the schedule before
    end: int


def _outputs(kernel: Kernel | None) -> int:
    return len(kernel.instruction.shape.elements) if kernel and is_fusion(kernel.instruction) else 0


def _former_temporaries(rise: PeakRise) -> list[_FormerTemporary]:
    """The buffers at the peak that were temporaries before, and no smaller. The largest first."""
    found = []
    for number, row in enumerate(rise.ledger.memory_rows):
        before, after = row.before, row.after
        if not (before and before.storage and after and row.after_bytes):
            continue
        if before.kind == "temporary" and after.shape.bytes <= before.shape.bytes:
            whole = GrownRow(number, before, after, row.after_bytes)
            found.append(_FormerTemporary(whole, before, before.storage.start, before.storage.end))
    return sorted(found, key=lambda each: -each.row.change)


def _has_more_outputs(before: Kernel | None, after: Kernel | None) -> bool:
    """Whether it has become a multi-output fusion, or a larger one."""
    return _outputs(after) > max(_outputs(before), 1)


def _awaited(rise: PeakRise, reader: Kernel) -> Kernel | None:
    """The new kernel that a reader waits for last, such as a norm that scales every gradient."""
    last = max(reader.producers, key=lambda kernel: kernel.index, default=None)
    if last is None or rise.ledger.alignment.group_of_after[last].status != "added":
        return None
    return None if rise.ledger.after.opcodes(last) <= MOVEMENT | FREE else last


def _why_later(rise: PeakRise, temporary: _FormerTemporary) -> _Reason:
    before, after = temporary.before, temporary.row.after
    if after.kind == "output":
        return "output"
    if not (after.last_reader and before.last_reader and before.value):
        return "order"
    readers = {before.last_reader, *map(rise.program_before.kernel_of.get, before.value.readers)}
    if readers.isdisjoint(rise.ledger.alignment.group_of_after[after.last_reader].before):
        return "reader"
    if _awaited(rise, after.last_reader):
        return "waiting"
    return "fused reader" if _has_more_outputs(before.last_reader, after.last_reader) else "order"


def _blamed(
    rise: PeakRise, temporary: _FormerTemporary, others: list[_FormerTemporary]
) -> tuple[_Reason, _FormerTemporary]:
    """Two live ranges now overlap because the first ends later, or the second starts earlier."""
    other = next((o for o in others if o.end < temporary.start or temporary.end < o.start), None)
    if other is None:
        return "order", temporary
    first, second = (other, temporary) if other.end < temporary.start else (temporary, other)
    if (reason := _why_later(rise, first)) != "order":
        return reason, first
    if _has_more_outputs(second.before.writer, second.row.after.writer):
        return "fused", second
    return "order", temporary


def _lives_overlap(rise: PeakRise) -> MemoryCause | None:
    temporaries = _former_temporaries(rise)
    if not temporaries or not rise.before.curve.instructions:
        return None
    # Find the moment at which most of these were live before. Those that were not live then make the rise.
    together = summed(
        ((t.start, t.end, t.row.change) for t in temporaries), len(rise.before.curve.instructions)
    )
    moment, unclaimed = together.index(max(together)), set(rise.unclaimed)
    live_then = [t for t in temporaries if t.start <= moment <= t.end][:_MOST_COMPARED]
    amounts = Counter[_Reason]()
    blamed = defaultdict[_Reason, dict[GrownRow, None]](dict)
    for each in temporaries:
        if each.row.number in unclaimed and not each.start <= moment <= each.end:
            reason, culprit = _blamed(rise, each, live_then)
            amounts[reason] += each.row.change
            blamed[reason][culprit.row] = None
    if not amounts or not rise.accounts_for(_DISCOUNT * max(amounts.values())):
        return None
    reason = amounts.most_common(1)[0][0]
    rows = list(blamed[reason])
    cause = _reordered(rise, rows) if reason == "order" else _live_longer(rise, rows, reason)
    moved = (row.number for row in rise.rows if row.growth <= 1 and row.after.kind == "temporary")
    return cause._replace(further_rows=RowSet(memory=frozenset(moved)))


def _live_longer(rise: PeakRise, rows: list[GrownRow], reason: _Reason) -> MemoryCause:
    first, amount, what = rows[0].after, size(added_bytes(rows)), rise.largest_part(rows)
    kernel = first.writer if reason == "fused" else first.last_reader
    if reason == "output" or kernel is None:
        message = f"{amount} that was a temporary is returned, so it stays live to the end{what}."
        return MemoryCause(message, rows, "Reduce it inside the function if only a summary is needed.")
    if reason == "waiting" and (awaited := _awaited(rise, kernel)):
        where = at_line(rise.program_after.user_line(awaited))
        why = f"since {kernel.name} must wait for the new {awaited.name}{where}"
        message = f"{amount} stays live longer, {why}{what}."
        advice = (
            "If that result depends on all of them, as a global norm does, use a local or an earlier one."
        )
        return MemoryCause(message, rows, advice, kernels=(awaited, kernel))
    if reason == "reader":
        where = at_line(rise.program_after.user_line(kernel))
        message = f"{amount} stays live longer, for a new last reader, {kernel.name}{where}{what}."
        advice = "Make that use earlier, or compute what it needs from the value right away."
        return MemoryCause(message, rows, advice, kernels=(kernel,))
    effect = "makes its results at once" if reason == "fused" else "needs all of its inputs at once"
    return MemoryCause(
        f"{kernel.name}, a fusion with {counted(_outputs(kernel), 'output')}, {effect}, "
        f"so {amount} more is live together{what}.",
        rows,
        "Keep the parts apart with jax.lax.optimization_barrier, so that they are not fused.",
        kernels=(kernel,),
    )


def _reordered(rise: PeakRise, rows: list[GrownRow]) -> MemoryCause:
    writers = [row.after.writer for row in rows if row.after.writer]
    effects = []
    fetched = added_bytes(row for row in rows if base_opcode(row.after.origin.form) in COLLECTIVES)
    if rise.accounts_for(fetched):
        effects.append(
            f"{size(fetched)} of it comes from collectives, which start early so as to overlap other work."
        )
    again = added_bytes(
        row for row in rows if row.after.writer and phase_of(row.after.writer) == "recomputation"
    )
    if rise.accounts_for(again):
        effects.append(f"{size(again)} of it is recomputation, which saves nothing if it runs early.")
    # A call around one kernel is what a profile shows.
    calls = tuple(k.parent for k in writers if k.parent and k.parent.role == "wrapper")
    return MemoryCause(
        f"The schedule runs {listed(k.name for k in writers) or 'the kernels'} in another order, so "
        f"{size(added_bytes(rows))} is live together with buffers that it took turns "
        f"with{rise.largest_part(rows)}.",
        rows,
        f"{_SCHEDULER_ADVICE.get(rise.program_after.backend, '')} {_BARRIER_ADVICE}".strip(),
        tuple(effects),
        calls[:_MOST_CALLS],
    )


LIVES_OVERLAP = memory_symptom(_lives_overlap)
