"""What a finding about sharding can say of the user's edits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from hlodiff._edits.model import Edit, SideName
from hlodiff._explain.explainer import Explanation
from hlodiff._explain.groups import all_memory_rows
from hlodiff._explain.sharding.collectives import serving_collectives, with_starts
from hlodiff._explain.sharding.parameters import argument_name, resharded_arguments
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.shardings import sharding_of
from hlodiff._ledger.module import Ledger, RowSet
from hlodiff._ledger.pricing import PricedProgram

_SHARDING_EDITS = ("sharding", "devices")
# These leave the work as it is. A donation is lost when a result's sharding no longer fits its argument's.
_HARMLESS_EDITS = ("constant", "donation")
# Of the rise at the peak, for a cause to own the allocator's slack too. Occurrences share a rise.
_LEAST_PEAK_SHARE = 0.25


def _sharding_edits(ledger: Ledger, location: str | None) -> Iterator[Edit]:
    side: SideName = "before" if ledger.mirror_of else "after"
    # A sharding spreads upstream as well, so an edit that the line is not downstream of counts too.
    yield from (
        e
        for e in (*ledger.edits.upstream_of(location, side), *ledger.edits.items)
        if e.kind in _SHARDING_EDITS
    )
    for before, after in () if ledger.edits.known else resharded_arguments(ledger)[:1]:
        change = f"{sharding_of(before.form)} -> {sharding_of(after.form)}"
        yield Edit("sharding", f"argument {argument_name(after)} sharding {change}")


def sharding_edit(ledger: Ledger, location: str | None = None) -> Edit | None:
    """The edit of a sharding that is nearest to a line."""
    return next(_sharding_edits(ledger, location), None)


def edit_sentence(ledger: Ledger, edit: Edit | None) -> str:
    """The sentence that names an edit. An edit reads from before to after, so not for what was resolved."""
    if edit is None or ledger.mirror_of:
        return ""
    where = f" ({edit.location})" if edit.location else ""
    return f"It follows from an edit: {edit.message.partition('; ')[0]}{where}."


def lines_of(edit: Edit | None) -> tuple[str, ...]:
    """A finding's lines refer to the source after the edit, which a removed line is not in."""
    return (edit.location,) if edit and edit.location and edit.side == "after" else ()


def advice_to_undo(edit: Edit) -> str:
    if edit.change == "removed":
        return "Put back what the edit removed: without it the compiler chooses other shardings."
    if edit.change == "added":
        return "Take out what the edit added, or let it agree with the shardings of the arrays around it."
    return "Restore the earlier sharding, unless you changed it to save memory."


def only_resharded(ledger: Ledger) -> bool:
    """Whether the programs differ in their shardings alone, so that all else follows from those."""
    kinds = {edit.kind for edit in ledger.edits.items}
    return (
        not kinds.isdisjoint(_SHARDING_EDITS)
        and kinds <= {*_SHARDING_EDITS, *_HARMLESS_EDITS}
        and not ledger.edits.other_release
    )


def all_changed_rows(ledger: Ledger) -> RowSet:
    changed = (n for n, row in enumerate(ledger.time_rows) if row.before != row.after)
    return RowSet(frozenset(changed), all_memory_rows(ledger))


def with_consequences(ledger: Ledger, explanation: Explanation) -> Explanation:
    """Claims all else that an edit of shardings changed, or else a peak that is largely its own."""
    if only_resharded(ledger) and ledger.after.total.ns > ledger.before.total.ns:
        return replace(explanation, rows=all_changed_rows(ledger))
    own, rows = {*explanation.kernels, *explanation.serving}, ledger.memory_rows
    made = sum(row.change for row in rows if row.after and row.after.writer in own)
    if made >= _LEAST_PEAK_SHARE * sum(row.change for row in rows) > 0:
        slack = (n for n, row in enumerate(rows) if not (row.before or row.after))
        return replace(explanation, rows=RowSet(memory=frozenset(slack)))
    return explanation


def _unmatched(ledger: Ledger, side: PricedProgram, lines: set[str | None]) -> list[Kernel]:
    """The collectives on these lines that the other build has nothing for."""
    groups = ((k, ledger.time_rows[ledger.row_of[k]].group) for k, _, _ in side.collectives)
    return [
        k for k, group in groups if not (group.before and group.after) and side.program.user_line(k) in lines
    ]


def with_history(ledger: Ledger, explanation: Explanation) -> Explanation:
    """Adds the edit behind a defect, and claims the collectives that came and went on its lines."""
    before, after = ledger.before, ledger.after
    edit = sharding_edit(ledger, after.program.user_line(explanation.kernels[0], explanation.focus))
    lines = {after.program.user_line(k) for k in explanation.kernels} - {None}
    removed, added = _unmatched(ledger, before, lines), _unmatched(ledger, after, lines)
    replaced = explanation.replaced or ledger.counterparts(explanation.kernels)
    with_edit = replace(
        explanation,
        message=f"{explanation.message} {edit_sentence(ledger, edit)}".strip(),
        further_lines=(*lines_of(edit), *explanation.further_lines),
        serving=(*explanation.serving, *with_starts(added), *serving_collectives(after, added)),
        replaced=(*replaced, *with_starts(removed), *serving_collectives(before, removed)),
    )
    return with_consequences(ledger, with_edit)
