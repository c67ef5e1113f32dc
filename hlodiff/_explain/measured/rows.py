"""A ledger's rows by what was measured in them."""

from __future__ import annotations

from collections.abc import Iterable

from hlodiff._align.model import KernelGroup
from hlodiff._ir.kernels import Kernel
from hlodiff._ledger.module import Ledger
from hlodiff._timing.result import Times
from hlodiff._wording import duration

MAJORITY = 0.5  # of a measured rise: what one thing must account for to be called its cause


def took(times: Times) -> str:
    return f"{duration(times.after_ns or 0)} in place of {duration(times.before_ns or 0)}"


def name_of(group: KernelGroup) -> str:
    """An asynchronous operation goes by its start, although its end comes last."""
    last = group.after[-1]
    return (group.after[0] if last.role == "continuation" else last).name


def slowest_first(ledger: Ledger, numbers: Iterable[int]) -> list[int]:
    """By their measured change, and then by their time."""
    rows = ledger.time_rows
    return sorted(numbers, key=lambda n: (-(rows[n].measured_ns or 0), -(rows[n].times.after_ns or 0), n))


def kernels_of(ledger: Ledger, numbers: Iterable[int]) -> tuple[Kernel, ...]:
    return tuple(kernel for n in numbers for kernel in ledger.time_rows[n].group.after)
