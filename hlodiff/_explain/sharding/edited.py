"""What a finding about sharding can say of the user's edits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from hlodiff._edits.model import Edit, SideName
from hlodiff._explain.explainer import Explanation
from hlodiff._explain.sharding.collectives import attendants, started
from hlodiff._ir.model import Instruction
from hlodiff._ir.shardings import sharding_of
from hlodiff._ir.sources import op_name
from hlodiff._ledger.module import Ledger, Rows
from hlodiff._wording import clipped

_OF_SHARDING = ("sharding", "devices")
# These leave the work as it is. A donation is lost when a result's sharding no longer fits its argument's.
_HARMLESS = ("constant", "donation")
_MOST = 0.5  # of the rise in time: a mechanism that costs this much stands for all that one edit did


def argument_name(parameter: Instruction) -> str:
    return clipped(op_name(parameter.metadata).replace("\\'", "'"), 60) or parameter.name


def whole_count(parameter: Instruction) -> int:
    """Of an argument of a partitioned module, over all devices."""
    return parameter.shape.count * math.prod(sharding_of(parameter.form).ways)


def resharded_arguments(ledger: Ledger) -> list[tuple[Instruction, Instruction]]:
    """The arguments that are spread over the devices in another way, the largest first."""
    pairs = [
        (old, new)
        for old, new in ledger.alignment.parameter_pairs().items()
        if old.form.meaning.get("sharding") != new.form.meaning.get("sharding")
        and whole_count(old) == whole_count(new)
        and (sharding_of(old.form).ways or sharding_of(new.form).ways)
    ]
    return sorted(pairs, key=lambda pair: -max(parameter.shape.bytes for parameter in pair))


def _sharding_edits(ledger: Ledger, location: str | None) -> Iterator[Edit]:
    side: SideName = "before" if ledger.mirror_of else "after"
    # A sharding spreads upstream as well, so an edit that the line is not downstream of counts too.
    yield from (
        e for e in (*ledger.edits.upstream_of(location, side), *ledger.edits.items) if e.kind in _OF_SHARDING
    )
    for old, new in () if ledger.edits.known else resharded_arguments(ledger)[:1]:
        change = f"{sharding_of(old.form)} -> {sharding_of(new.form)}"
        yield Edit("sharding", f"argument {argument_name(new)} sharding {change}")


def sharding_edit(ledger: Ledger, location: str | None = None) -> Edit | None:
    """The edit of a sharding that is nearest to a line."""
    return next(_sharding_edits(ledger, location), None)


def because_of(ledger: Ledger, edit: Edit | None) -> str:
    """The sentence that names an edit. An edit reads from before to after, so not for what was resolved."""
    if edit is None or ledger.mirror_of:
        return ""
    where = f" ({edit.location})" if edit.location else ""
    return f"It follows from an edit: {edit.message.partition('; ')[0]}{where}."


def lines_of(edit: Edit | None) -> tuple[str, ...]:
    """A finding's lines count in the newer source, which a removed line is not in."""
    return (edit.location,) if edit and edit.location and edit.side == "after" else ()


def undoing(edit: Edit) -> str:
    if edit.change == "removed":
        return "Put it back: without it the compiler chooses other shardings."
    if edit.change == "added":
        return "Take it out, or let it agree with the shardings of the arrays around it."
    return "Restore the earlier sharding, unless you changed it to save memory."


def only_resharded(ledger: Ledger) -> bool:
    """Whether the programs differ in their shardings alone, so that all else follows from those."""
    kinds = {edit.kind for edit in ledger.edits.items}
    return (
        not kinds.isdisjoint(_OF_SHARDING)
        and kinds <= {*_OF_SHARDING, *_HARMLESS}
        and not ledger.edits.other_release
    )


def everything(ledger: Ledger) -> Rows:
    changed = (n for n, row in enumerate(ledger.time_rows) if row.before != row.after)
    return Rows(frozenset(changed), frozenset(range(len(ledger.memory_rows))))


def with_consequences(ledger: Ledger, explanation: Explanation, cost_ns: float) -> Explanation:
    """One edit is one finding, so its dearest mechanism claims whatever else it changed."""
    rise = ledger.new.total.ns - ledger.old.total.ns
    return (
        replace(explanation, rows=everything(ledger))
        if only_resharded(ledger) and cost_ns >= _MOST * rise > 0
        else explanation
    )


def with_history(ledger: Ledger, explanation: Explanation) -> Explanation:
    """Adds the edit behind a defect, and claims the collectives that did its job in the other build."""
    old, new = ledger.old, ledger.new
    own = {*explanation.kernels, *explanation.serving}
    edit = sharding_edit(ledger, new.program.user_line(explanation.kernels[0], explanation.focus))
    lines = {new.program.user_line(k) for k in own} | ({edit.before_location} if edit else set())
    gone = [
        kernel
        for kernel, _, _ in old.collectives
        if not ledger.time_rows[ledger.row_of[kernel]].group.after and old.program.user_line(kernel) in lines
    ]
    told = replace(
        explanation,
        message=f"{explanation.message} {because_of(ledger, edit)}".strip(),
        replaced=(
            *(explanation.replaced or ledger.counterparts(explanation.kernels)),
            *started(gone),
            *attendants(old, gone),
        ),
    )
    return with_consequences(ledger, told, new.of(own).ns)
