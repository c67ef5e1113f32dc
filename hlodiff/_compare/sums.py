"""Sums over a diff's modules, groups and buffers, so that every report shows the same figures."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hlodiff._compare.memory import BufferRow, LiveBuffer, MemoryUse
from hlodiff._compare.result import Diff, Group, ModuleDiff, Verdict
from hlodiff._ledger.sums import Amount, Subtotal


class AlikeBuffers(NamedTuple):
    """Buffers of one shape from one line, such as an activation that each layer saves."""

    first: LiveBuffer | None  # None for the bytes that are allocated, but not live
    number: int
    before_bytes: int
    after_bytes: int
    rows: Sequence[int]  # indices into the module's memory rows


def main_modules(diff: Diff, verdict: Verdict | None = None) -> list[ModuleDiff]:
    return [m for m in diff.modules if m.role == "main" and (verdict is None or m.model == verdict.model)]


def unowned_lines(modules: Iterable[ModuleDiff]) -> set[str | None]:
    """The source lines with a change in time that no finding owns."""
    lines: set[str | None] = set()
    for module in modules:
        owned = {n for finding in module.findings if finding.estimated_ns is not None for n in finding.groups}
        lines.update(
            group.location
            for group in module.groups
            if group.index not in owned and round(group.after_estimated_ns - group.before_estimated_ns)
        )
    return lines


def estimated_ns(groups: Sequence[Group]) -> tuple[float, float]:
    """Before and after."""
    return sum(g.before_estimated_ns for g in groups), sum(g.after_estimated_ns for g in groups)


def total_amount(subtotals: Sequence[Subtotal]) -> Amount:
    amounts = [subtotal.amount for subtotal in subtotals]
    return Amount._make(sum(filter(None, column)) for column in zip(Amount(0, 0, 0, 0, 0), *amounts))


def peak_buffers(module: ModuleDiff) -> list[AlikeBuffers]:
    """They add up to the two peaks. The greatest change comes first, and among equal changes the largest."""
    alike: dict[object, list[tuple[int, BufferRow]]] = {}
    for number, row in enumerate(module.memory_rows):
        buffer = row.after or row.before
        change = row.after_bytes - row.before_bytes
        key = buffer and (buffer.shape, buffer.location, buffer.kind, change)
        alike.setdefault(key, []).append((number, row))
    found = [
        AlikeBuffers(
            rows[0][1].after or rows[0][1].before,
            len(rows),
            sum(row.before_bytes for _, row in rows),
            sum(row.after_bytes for _, row in rows),
            [number for number, _ in rows],
        )
        for rows in alike.values()
    ]
    found = [buffers for buffers in found if buffers.before_bytes or buffers.after_bytes]
    return sorted(found, key=lambda b: (-abs(b.after_bytes - b.before_bytes), -b.after_bytes))


def unused_bytes(memory: MemoryUse) -> int:
    """What no line holds at the peak."""
    return memory.peak - sum(held.bytes for held in memory.lines)


def total_bytes(buffers: Sequence[AlikeBuffers]) -> tuple[int, int]:
    """Before and after."""
    return sum(b.before_bytes for b in buffers), sum(b.after_bytes for b in buffers)
