"""All explainers, the most specific first: where two see the same rows, the earlier one owns them."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from hlodiff._errors import HloDiffError
from hlodiff._explain import code, compiles, measured, memory, schedule, sharding, unclaimed
from hlodiff._explain.copies import copy, in_place, layout, scatter
from hlodiff._explain.explainer import Explainer, Symptom
from hlodiff._explain.fusion import duplication, root, serial_reduction, split
from hlodiff._explain.inputs import device, literals, parameters, scope
from hlodiff._explain.loops import expansion, moved, trips
from hlodiff._explain.lowering import (
    alignment,
    convolution,
    extra_work,
    fused_call,
    host_call,
    library,
    precision,
    ragged,
    recomputation,
    strided,
)
from hlodiff._explain.own import RuleFunction, name_of

CAUSES: tuple[Explainer, ...] = (
    # What the module is given, or how it is split among devices, shows in nearly all of its rows.
    device.DEVICE_CHANGED,
    host_call.HOST_CALLBACK,
    *sharding.CAUSES,
    *compiles.RESTRUCTURED,
    parameters.SHAPE_CHANGED,
    parameters.DTYPE_CHANGED,
    # Mechanisms that bring other kernels with them.
    scatter.SCATTER_OPERAND_FUSED,
    expansion.OP_EXPANDED,
    expansion.EXPANDED_LOOP,
    ragged.RAGGED_MADE_DENSE,
    fused_call.FP8_CALL_LOST,
    fused_call.ATTENTION_CALL_LOST,
    convolution.NAIVE_CONVOLUTION,
    trips.TRIP_COUNT_GREW,
    *code.MECHANISMS,
    *memory.CAUSES,
    *compiles.CAUSES,
    in_place.SELECTED_UPDATE,
    in_place.FUSED_UPDATE,
    in_place.REPLACED_UPDATE,
    serial_reduction.SERIAL_REDUCTION,
    strided.STRIDED_WINDOW,
    extra_work.MATMUL_LOST,
    precision.DTYPE_WIDENED,
    precision.PRECISION_RAISED,
    *sharding.COLLECTIVES,
    alignment.CHANNELS_UNALIGNED,
    recomputation.CLONED,
    extra_work.FLOPS_JUMPED,
    extra_work.EXTRA_OPERATION,
    scope.SCOPE_ADDED,
    *code.DEARER_KERNELS,
    # Kernels that are often a side effect of the above.
    split.FUSION_SPLIT,
    copy.COPY_INSERTED,
    layout.LAYOUT_CHANGED,
    library.LIBRARY_CALL_CHANGED,
    duplication.PRODUCER_DUPLICATED,
    moved.RUNS_MORE_OFTEN,
    expansion.ROLLED_UP,
)
# These take the rows that are left.
SYMPTOMS: tuple[Symptom, ...] = (
    *measured.SYMPTOMS,
    *memory.LATE_CAUSES,
    unclaimed.COST_GREW,
    *memory.SYMPTOMS,
)
# These only describe a change, and take no rows.
REMARKS: tuple[Explainer, ...] = (
    literals.CONSTANT_BAKED_IN,
    layout.RESULT_ORDER_CHANGED,
    root.FUSION_ROOT_CHANGED,
    schedule.SCHEDULE_CHANGED,
)
NAMES = tuple(
    sorted({explainer.rule for explainers in (CAUSES, SYMPTOMS, REMARKS) for explainer in explainers})
)
# Rules that were split off a released one, whose name still selects, ignores and accepts them.
SPLIT_FROM = {
    "cost-grew": "costlier-lowering",
    "naive-convolution": "costlier-lowering",
    "ragged-made-dense": "costlier-lowering",
    "not-partitioned": "costlier-lowering",
    "sharding-changed": "shape-changed",
}


@dataclass(frozen=True)
class RuleSet:
    """The rules to report. The built-in ones go by name, so that a worker process can be told."""

    names: Collection[str] = NAMES
    own: tuple[RuleFunction, ...] = ()

    def has(self, rule: str) -> bool:
        return rule in self.names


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
    chosen = _with_offspring(select or known) - _with_offspring(ignore)
    return RuleSet(chosen, tuple(function for name, function in functions.items() if name in chosen))


def _with_offspring(names: Collection[str]) -> frozenset[str]:
    return frozenset([*names, *(rule for rule, parent in SPLIT_FROM.items() if parent in names)])
