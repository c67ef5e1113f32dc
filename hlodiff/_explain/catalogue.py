"""All rules, the most specific first: where two see the same kernels, the earlier one tells the story."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from hlodiff._errors import HloDiffError
from hlodiff._explain import (
    collectives,
    copies,
    fusion,
    in_place,
    libraries,
    loops,
    lowering,
    memory,
    precision,
    program,
    runtime,
)
from hlodiff._explain.context import Change, Rule
from hlodiff._explain.own import RuleFunction, as_rule, name_of

RULES = (
    program.SHAPE_CHANGED,
    program.DTYPE_CHANGED,
    in_place.SCATTER_OPERAND_FUSED,
    loops.OP_EXPANDED_TO_LOOP,
    program.GRAPH_GROWTH,
    loops.TRIP_COUNT_GREW,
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
    libraries.LIBRARY_CALL_CHANGED,
    fusion.PRODUCER_DUPLICATED,
    lowering.COSTLIER_LOWERING,
    loops.RUNS_MORE_OFTEN,
    lowering.TRAFFIC_JUMP,
    memory.PEAK_MEMORY_GREW,
    program.CONSTANT_BAKED_IN,
    copies.RESULT_ORDER_CHANGED,
    runtime.KERNEL_SLOWER,
    fusion.FUSION_ROOT_CHANGED,
    runtime.BELOW_HLO,
    runtime.SCHEDULE_CHANGED,
)
NAMES = tuple(sorted({rule.name for rule in RULES}))


@dataclass(frozen=True)
class RuleSet:
    """The rules to run. The built-in ones go by name, so that a worker process can be told."""

    names: Collection[str] = NAMES
    own: tuple[RuleFunction, ...] = ()

    def rules(self, change: Change, backwards: Change) -> list[Rule]:
        built_in = [rule for rule in RULES if rule.name in self.names]
        return built_in + [as_rule(function, change, backwards) for function in self.own]


def choose(
    select: Collection[str] = (), ignore: Collection[str] = (), own: Iterable[RuleFunction] = ()
) -> RuleSet:
    """No selection means all rules."""
    functions: dict[str, RuleFunction] = {}
    for function in [own] if callable(own) else own:
        name = name_of(function)
        if name in NAMES or functions.setdefault(name, function) is not function:
            raise HloDiffError(f"there is already a rule called {name}. Give the function another name.")
    known = (*NAMES, *functions)
    select, ignore = ([names] if isinstance(names, str) else names for names in (select, ignore))
    for name in (*select, *ignore):
        if name not in known:
            raise HloDiffError(f"there is no rule called {name}. The rules are: {', '.join(known)}.")
    chosen = frozenset(select or known) - frozenset(ignore)
    return RuleSet(chosen, tuple(function for name, function in functions.items() if name in chosen))
