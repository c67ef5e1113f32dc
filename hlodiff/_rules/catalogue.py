"""All rules, the most specific first: where two see the same kernels, the earlier one tells the story."""

from __future__ import annotations

from collections.abc import Collection

from hlodiff._errors import HloDiffError
from hlodiff._rules import (
    collectives,
    copies,
    fusion,
    in_place,
    lowering,
    memory,
    precision,
    program,
    runtime,
)
from hlodiff._rules.context import Rule

RULES = (
    program.SHAPE_CHANGED,
    program.DTYPE_CHANGED,
    in_place.SCATTER_OPERAND_FUSED,
    lowering.OP_EXPANDED_TO_LOOP,
    program.GRAPH_GROWTH,
    lowering.TRIP_COUNT_GREW,
    memory.ALIAS_LOST,
    in_place.IN_PLACE_UPDATE_LOST,
    fusion.SERIAL_REDUCTION,
    precision.DTYPE_WIDENED,
    collectives.COLLECTIVE_ADDED,
    collectives.COLLECTIVE_MADE_SYNC,
    precision.CHANNELS_UNALIGNED,
    memory.LARGE_CONSTANT,
    lowering.REMATERIALIZATION,
    copies.COPY_INSERTED,
    copies.LAYOUT_CHANGED,
    fusion.FUSION_SPLIT,
    lowering.LIBRARY_CALL_CHANGED,
    fusion.PRODUCER_DUPLICATED,
    lowering.COSTLIER_LOWERING,
    memory.PEAK_MEMORY_GREW,
    program.CONSTANT_BAKED_IN,
    copies.RESULT_ORDER_CHANGED,
    runtime.KERNEL_SLOWER,
    fusion.FUSION_ROOT_CHANGED,
    runtime.BELOW_HLO,
    runtime.SCHEDULE_CHANGED,
)
NAMES = tuple(sorted({rule.name for rule in RULES}))


def chosen_names(select: Collection[str] = (), ignore: Collection[str] = ()) -> frozenset[str]:
    """No selection means all rules."""
    select, ignore = ([names] if isinstance(names, str) else names for names in (select, ignore))
    for name in (*select, *ignore):
        if name not in NAMES:
            raise HloDiffError(f"there is no rule called {name}. The rules are: {', '.join(NAMES)}.")
    return frozenset(select or NAMES) - frozenset(ignore)


def rules_named(names: Collection[str]) -> list[Rule]:
    return [rule for rule in RULES if rule.name in names]
