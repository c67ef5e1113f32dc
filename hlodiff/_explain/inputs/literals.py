"""A small literal that differs, or that took the place of a parameter."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._align.model import Pair
from hlodiff._explain.explainer import Explanation, NeutralChange
from hlodiff._explain.inputs.parameters import changed_parameters
from hlodiff._explain.neighbours import without_none
from hlodiff._explain.phrases import MOST_NAME_CHARACTERS
from hlodiff._ledger.module import Ledger
from hlodiff._wording import clipped

_MOST_ELEMENTS = 16  # a larger literal is data, and not a setting such as a learning rate


def _is_only_an_input_change(pair: Pair) -> bool:
    """Whether it is a constant or a parameter, or else differs in no more than its trip count."""
    if pair.before and pair.after and all("trip_count" in difference.what for difference in pair.differences):
        return True
    return all(i.opcode in ("constant", "parameter") for i in (pair.before, pair.after) if i)


def _other_literals(ledger: Ledger) -> Iterator[Explanation]:
    # Other sizes and trip counts bring other literals, and have explainers of their own.
    if changed_parameters(ledger, lambda *_: True):
        return
    if any(pair.before_trips != pair.after_trips for pair in ledger.loop_pairs()):
        return
    only_inputs = all(map(_is_only_an_input_change, ledger.changed_values))
    for before, after, kernel in ledger.alignment.swapped_constants():
        if after.opcode != "constant" or after.shape.count > _MOST_ELEMENTS:
            continue
        was, value = (clipped(i.form.argument, MOST_NAME_CHARACTERS) for i in (before, after))
        if before.opcode == "parameter":
            message = (
                f"The value {value} is baked in as {after.name}, "
                f"where the other build takes parameter {before.form.argument}."
            )
        elif only_inputs:
            message = f"The literal of {after.name} is {value} in place of {was}."
        else:
            continue
        yield Explanation(
            message, without_none(kernel), focus=after, kind=f"{before.form.literal} -> {after.form.literal}"
        )


CONSTANT_BAKED_IN = NeutralChange(
    "constant-baked-in",
    "Each new value compiles anew. "
    "Pass it as an array argument, not as a static or closed-over Python value.",
    _other_literals,
)
