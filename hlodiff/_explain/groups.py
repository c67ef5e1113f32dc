"""The kernel groups of a ledger, by what happened to them."""

from __future__ import annotations

from hlodiff._align.model import KernelGroup
from hlodiff._explain.cache import cached_weakly
from hlodiff._ir.kernels import Kernel
from hlodiff._ledger.module import Ledger


@cached_weakly
def changed_groups(ledger: Ledger) -> list[KernelGroup]:
    """The groups that differ, apart from those that were added or removed."""
    return [group for group in ledger.differing if group.before and group.after]


@cached_weakly
def added_kernels(ledger: Ledger) -> list[Kernel]:
    """The new kernels without a counterpart."""
    return [kernel for group in ledger.differing if not group.before for kernel in group.after]
