"""The module and kernel that `show` and `extract` are asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hlodiff._cli import output

if TYPE_CHECKING:
    from hlodiff._inputs.build import BuildEntry, Stage, Wanted


def chosen_entry(
    source: str, stage: Stage | None, module: Wanted, kernel: str | None
) -> tuple[BuildEntry, list[str]]:
    """The one module that is meant, and the notes on reading it, which are also printed."""
    from hlodiff._compare.inputs import load_any

    build = load_any(source, stage)
    by_kernel = kernel is not None and module is None
    # A search by kernel reads every module. If none can be read, the search itself raises that.
    unread = build.errors if by_kernel and build.parsed[0] else build.unread
    # Printed before the search, because they may be why it fails.
    notes = [*build.notes, *(f"not searched: {error}" for error in unread)]
    output.tell(notes)
    entry = build.holding(kernel) if kernel and by_kernel else build.one(module)
    own = [*entry.reading_notes, *(f"{entry.source} is partial: {cause}." for cause in entry.module.damage)]
    output.tell(own)
    return entry, notes + own
