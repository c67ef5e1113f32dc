"""A small literal that differs, or that took the place of a parameter."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, NeutralChange
from hlodiff._explain.inputs.parameters import changed_parameters
from hlodiff._explain.neighbours import without_none
from hlodiff._ledger.module import Ledger
from hlodiff._wording import clipped

_SMALL_LITERAL = 16  # elements


def _other_literals(ledger: Ledger) -> Iterator[Explanation]:
    # Other sizes and trip counts bring other literals, and have explainers of their own.
    if changed_parameters(ledger, lambda *_: True) or any(
        p.old_trips != p.new_trips for p in ledger.loop_pairs()
    ):
        return
    leaf = ("constant", "parameter")
    pairs = ledger.changed_values
    only_leaves = all(
        (p.before and p.after and not [d for d in p.differences if "trip_count" not in d.what])
        or all(i.opcode in leaf for i in (p.before, p.after) if i)
        for p in pairs
    )
    for old, new, kernel in ledger.alignment.swapped_constants():
        if new.opcode != "constant" or new.shape.count > _SMALL_LITERAL:
            continue
        value = clipped(new.form.argument, 40)
        if old.opcode == "parameter":
            message = (
                f"The value {value} is baked in as {new.name}, "
                f"where the other build takes parameter {old.form.argument}."
            )
        elif only_leaves:
            message = f"The literal of {new.name} is {value} in place of {clipped(old.form.argument, 40)}."
        else:
            continue
        yield Explanation(
            message, without_none(kernel), focus=new, kind=f"{old.form.literal} -> {new.form.literal}"
        )


CONSTANT_BAKED_IN = NeutralChange(
    "constant-baked-in",
    "Each new value compiles anew. "
    "Pass it as an array argument, not as a static or closed-over Python value.",
    _other_literals,
)
