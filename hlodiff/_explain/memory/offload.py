"""Arrays that lay in host memory, and now lie on the device."""

from __future__ import annotations

from collections import Counter

from hlodiff._cost.memory.model import Memory
from hlodiff._cost.memory.residuals import is_residual
from hlodiff._explain.memory.residuals import scan_of
from hlodiff._explain.memory.rise import (
    GrownRow,
    MemoryCause,
    PeakRise,
    added_bytes,
    buffers_phrase,
    memory_regression,
)
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.shape import HOST_MEMORY, memory_space
from hlodiff._ledger.module import RowSet
from hlodiff._wording import size

_RESIDUAL_ADVICE = (
    "Check that the checkpoint's policy offloads this value by its name (checkpoint_name), "
    "and that the name is on a value that the backward pass reads."
)
_ADVICE = "Check the memory_kind of its sharding, and any jax.device_put that moved it to pinned_host."


def _on_host(memory: Memory) -> Counter[int]:
    """How many arrays of each size. A stack on the host pairs poorly: other kernels write it."""
    return Counter(s.values[-1].shape.bytes for s, home in memory.placements.items() if home.space == "host")


def _was_on_host(rise: PeakRise, row: GrownRow) -> bool:
    home = rise.before.placement(row.before)
    return home is not None and home.space == "host"


def _touches_host(kernel: Kernel) -> bool:
    instruction = kernel.instruction
    shapes = (leaf for i in (instruction, *instruction.operands) for _, leaf in i.shape.leaves())
    return kernel.role != "control" and any(memory_space(shape) == HOST_MEMORY for shape in shapes)


def _back_on_device(rise: PeakRise) -> MemoryCause | None:
    if not rise.accounts_for(rise.before.host_bytes - rise.after.host_bytes):
        return None
    left_the_host, rows = _on_host(rise.before) - _on_host(rise.after), []
    for row in sorted(rise.rows, key=lambda row: not _was_on_host(rise, row)):
        if left_the_host[row.after.shape.bytes] > 0:
            left_the_host[row.after.shape.bytes] -= 1
            rows.append(row)
    if not rise.is_explained_by(rows):
        return None
    ledger, largest = rise.ledger, rise.largest(rows)
    transfers = filter(_touches_host, rise.program_before.kernels)
    return MemoryCause(
        f"{size(added_bytes(rows))} is in device memory in place of host memory, so it is not offloaded: "
        f"{buffers_phrase(largest)}.",
        rows,
        _RESIDUAL_ADVICE if is_residual(largest.buffers[0], rise.program_after) else _ADVICE,
        (f"Host memory goes from {size(rise.before.host_bytes)} to {size(rise.after.host_bytes)}.",),
        kernels=scan_of(rise, rows),
        further_rows=RowSet(frozenset(ledger.row_of[kernel] for kernel in transfers)),
    )


OFFLOAD_LOST = memory_regression(_back_on_device)
