"""Work that was split among the devices, and that each of them now does more of."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._cost.flops import flops
from hlodiff._cost.wire import device_count
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.sharding.collectives import operation_word
from hlodiff._explain.sharding.edited import (
    advice_to_undo,
    edit_sentence,
    lines_of,
    sharding_edit,
    with_consequences,
)
from hlodiff._explain.sharding.parameters import whole_count
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import heavy_work
from hlodiff._ledger.module import Ledger, TimeRow
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import counted

_ROUNDING = 0.1  # losing a mesh axis multiplies the flops by a whole number, up to this much of padding
_MODULE_FLOPS_FACTOR = 1.05  # with less, work only moved from one line to another
# With one of these edits, the program as a whole may do more work.
_EDITS_OF_WORK = ("shape", "loop", "repeat", "checkpoint", "operation", "barrier")


def _same_work(ledger: Ledger) -> bool:
    """Whether all devices together are asked for the same as before."""
    counts = [device_count(side.program.module) for side in (ledger.before, ledger.after)]
    if counts[0] != counts[1] or counts[0] < 2:
        return False
    if ledger.edits.known:
        return not any(edit.kind in _EDITS_OF_WORK for edit in ledger.edits.items)
    pairs = ledger.alignment.parameter_pairs().items()
    return sharding_edit(ledger) is not None and all(
        whole_count(before) == whole_count(after) for before, after in pairs
    )


def _heavy(side: PricedProgram, kernels: tuple[Kernel, ...]) -> list[tuple[Kernel, Instruction]]:
    working = (k for k in kernels if side.of([k]).flops)
    return [
        (k, i)
        for k in working
        for i in k.members()
        if heavy_work(i.form) in ("matmul", "convolution", "attention")
    ]


def _grew(ledger: Ledger, row: TimeRow) -> bool:
    """As many operations, each of them larger. A ragged matmul that became dense is another matter."""
    before, after = _heavy(ledger.before, row.group.before), _heavy(ledger.after, row.group.after)
    if not before or [k.trips for k, _ in before] != [k.trips for k, _ in after]:
        return False
    was, now = (sum(flops(i) for _, i in side) for side in (before, after))
    factor, devices = now / max(was, 1), device_count(ledger.after.program.module)
    ways = round(factor)
    return ways > 1 and devices % ways == 0 and abs(factor - ways) < _ROUNDING


def _replicated(ledger: Ledger) -> Iterator[Explanation]:
    before, after = ledger.before, ledger.after
    if after.total.flops < _MODULE_FLOPS_FACTOR * before.total.flops or not _same_work(ledger):
        return
    rows = [row for row in ledger.time_rows if row.after.flops > row.before.flops > 0 and _grew(ledger, row)]
    rows.sort(key=lambda row: row.before.ns - row.after.ns)
    if not rows:
        return
    first = rows[0]
    (_, work), (_, was) = _heavy(after, first.group.after)[0], _heavy(before, first.group.before)[0]
    factor = round(flops(work) / max(flops(was), 1))
    operands = (" and ".join(o.shape.logical for o in i.operands[:2]) for i in (work, was))
    others = f" So it is with {counted(len(rows) - 1, 'more operation')}." if len(rows) > 1 else ""
    edit = sharding_edit(ledger, first.location)
    explanation = Explanation(
        f"A {operation_word(work)} is replicated where it was sharded: each device does {factor} "
        f"times as much of it, and takes {' in place of '.join(operands)}.{others} "
        f"{edit_sentence(ledger, edit)}".strip(),
        tuple(k for row in rows for k, _ in _heavy(after, row.group.after)),
        advice=advice_to_undo(edit) if edit else "",
        kind="replicated",
        focus=work,
        further_lines=lines_of(edit),
    )
    yield with_consequences(ledger, explanation)


WORK_REPLICATED = Regression(
    "not-partitioned", "Give its result a sharding with jax.lax.with_sharding_constraint.", _replicated
)
