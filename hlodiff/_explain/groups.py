"""Selections from the kernel groups and rows of a ledger."""

from __future__ import annotations

from collections.abc import Set

from hlodiff._align.model import KernelGroup
from hlodiff._explain.cache import cached_weakly
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ledger.module import Ledger


@cached_weakly
def changed_groups(ledger: Ledger) -> list[KernelGroup]:
    """The groups that differ, apart from those that were added or removed."""
    return [group for group in ledger.differing if group.before and group.after]


@cached_weakly
def added_kernels(ledger: Ledger) -> list[Kernel]:
    """The kernels of the build after that have no counterpart."""
    return [kernel for group in ledger.differing if not group.before for kernel in group.after]


def all_memory_rows(ledger: Ledger) -> frozenset[int]:
    return frozenset(range(len(ledger.memory_rows)))


def changed_time_rows(ledger: Ledger) -> frozenset[int]:
    return frozenset(n for n, row in enumerate(ledger.time_rows) if not row.group.is_unchanged)


def memory_rows_of(ledger: Ledger, parameters: Set[Instruction]) -> frozenset[int]:
    """The rows of these parameters of the build after."""
    rows = enumerate(ledger.memory_rows)
    return frozenset(n for n, row in rows if row.after and row.after.instruction in parameters)
