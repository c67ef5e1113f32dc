"""All explainers, the most specific first: where two see the same rows, the earlier one owns them.

Explainers that need one of the `Features` are imported only for a module that has it, which shortens
start-up.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from hlodiff._errors import HloDiffError
from hlodiff._explain import schedule, unclaimed
from hlodiff._explain.code import dispatch
from hlodiff._explain.compiles import constant, growth, recompile, unrolling
from hlodiff._explain.copies import copy, in_place, layout, scatter
from hlodiff._explain.explainer import Defect, Explainer, Symptom
from hlodiff._explain.features import Features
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
from hlodiff._explain.memory import capacity, checkpoint, donation
from hlodiff._explain.user_rules import RuleFunction, name_of


class Catalogue(NamedTuple):
    causes: tuple[Explainer, ...]
    symptoms: tuple[Symptom, ...]  # these take the rows that the causes leave
    remarks: tuple[Explainer, ...]  # these only describe a change, and take no rows
    defects: tuple[Defect, ...]  # those among the causes


@cache
def catalogue(has: Features) -> Catalogue:
    remarks = (
        literals.CONSTANT_BAKED_IN,
        layout.RESULT_ORDER_CHANGED,
        root.FUSION_ROOT_CHANGED,
        schedule.SCHEDULE_CHANGED,
    )
    causes = (*_whole_module(has), *_mechanisms(has), *_single_operations(has), *_frequent_side_effects())
    defects = tuple(cause for cause in causes if isinstance(cause, Defect))
    return Catalogue(causes, tuple(_symptoms(has)), remarks, defects)


def _whole_module(has: Features) -> Iterator[Explainer]:
    """What a module is given, or how it is split among devices, shows in nearly all of its rows."""
    yield device.DEVICE_CHANGED
    yield host_call.HOST_CALLBACK
    if has.several_devices:
        from hlodiff._explain.sharding import arguments, in_loop, replicated, resharded

        # These change the shapes that a device sees, so they precede any cause that compares shapes.
        yield resharded.ONLY_RESHARDED
        yield from resharded.DEFECTS
        yield in_loop.COLLECTIVE_IN_LOOP
        yield replicated.WORK_REPLICATED
        yield resharded.RESHARDING_ADDED
        yield arguments.SHARDING_CHANGED
    # Unrolling takes stacked parameters apart and rebuilds the peak, so it precedes the causes of both.
    yield unrolling.LOOP_UNROLLED
    yield unrolling.UNROLLED_FURTHER
    yield parameters.SHAPE_CHANGED
    yield parameters.DTYPE_CHANGED


def _mechanisms(has: Features) -> Iterator[Explainer]:
    """These bring other changed kernels with them, which would otherwise pass for causes of their own."""
    yield scatter.SCATTER_OPERAND_FUSED
    yield expansion.OP_EXPANDED
    yield expansion.EXPANDED_LOOP
    yield ragged.RAGGED_MADE_DENSE
    yield fused_call.FP8_CALL_LOST
    yield fused_call.ATTENTION_CALL_LOST
    yield convolution.NAIVE_CONVOLUTION
    yield trips.TRIP_COUNT_GREW
    if has.emitted_code:
        from hlodiff._explain.code.recomputation import CODE_RECOMPUTES
        from hlodiff._explain.code.whole_buffer import UPDATE_REWRITES_BUFFER

        yield UPDATE_REWRITES_BUFFER
        yield CODE_RECOMPUTES
    yield dispatch.KERNELS_DISPATCHED
    yield donation.ALIAS_LOST
    if has.peak_changed:
        from hlodiff._explain.memory import offload

        yield offload.OFFLOAD_LOST
        yield checkpoint.SAVED_INSTEAD
    yield checkpoint.RECOMPUTED_INSTEAD
    if has.peak_changed:
        from hlodiff._explain.memory import loops, padding

        yield padding.TILE_PADDING
        yield loops.FEWER_TRIPS
    yield recompile.RECOMPILED
    yield recompile.KEEPS_COMPILING
    yield constant.LARGE_CONSTANT
    yield growth.GRAPH_GROWTH


def _single_operations(has: Features) -> Iterator[Explainer]:
    yield in_place.SELECTED_UPDATE
    yield in_place.FUSED_UPDATE
    yield in_place.REPLACED_UPDATE
    yield serial_reduction.SERIAL_REDUCTION
    yield strided.STRIDED_WINDOW
    yield extra_work.MATMUL_LOST
    yield precision.DTYPE_WIDENED
    yield precision.PRECISION_RAISED
    if has.several_devices:
        from hlodiff._explain.sharding import overlap, traffic

        yield traffic.COLLECTIVE_ADDED
        yield overlap.COLLECTIVE_MADE_SYNC
    yield alignment.CHANNELS_UNALIGNED
    yield recomputation.CLONED
    yield extra_work.FLOPS_JUMPED
    yield extra_work.EXTRA_OPERATION
    yield scope.SCOPE_ADDED
    if has.emitted_code:
        from hlodiff._explain.code import launches, local_memory, scalar_loops, slower_code

        # Slower code may follow from any of the HLO changes above, which is then the better explanation.
        yield scalar_loops.VECTORS_LOST
        yield scalar_loops.SCALAR_LOOP
        yield local_memory.LOCAL_MEMORY
        yield slower_code.SLOWER_CODE
        yield launches.MORE_LAUNCHES


def _frequent_side_effects() -> Iterator[Explainer]:
    yield split.FUSION_SPLIT
    yield copy.COPY_INSERTED
    yield layout.LAYOUT_CHANGED
    yield library.LIBRARY_CALL_CHANGED
    yield duplication.PRODUCER_DUPLICATED
    yield moved.RUNS_MORE_OFTEN
    yield expansion.ROLLED_UP


def _symptoms(has: Features) -> Iterator[Symptom]:
    if has.traces:
        from hlodiff._explain.measured import slower, waiting

        yield waiting.WAITING_GREW
        yield slower.BELOW_HLO
        yield slower.KERNEL_SLOWER
    if has.peak_changed:
        from hlodiff._explain.memory import interface, larger, loops, residuals, reuse

        yield interface.MORE_OUTPUTS
        yield interface.MORE_ARGUMENTS
        yield reuse.ARGUMENT_STILL_READ
        yield reuse.ARGUMENT_NOT_REUSED
        yield loops.HOISTED
        yield loops.STACKED
        yield larger.LARGER_BUFFERS
        yield residuals.MORE_RESIDUALS
    yield unclaimed.COST_GREW
    if has.peak_changed:
        from hlodiff._explain.memory import overlap, packing, peak

        yield overlap.LIVES_OVERLAP
        yield packing.WORSE_PACKING
        yield peak.PEAK_MEMORY_GREW
    yield capacity.OUT_OF_MEMORY


# Written out, since collecting them would import every explainer. A test checks the list.
NAMES = (
    "alias-lost",
    "below-hlo",
    "code-recomputes",
    "collective-added",
    "collective-made-sync",
    "constant-baked-in",
    "conv-channels-unaligned",
    "copy-inserted",
    "cost-grew",
    "costlier-lowering",
    "device-changed",
    "dtype-changed",
    "dtype-widened",
    "fusion-root-changed",
    "fusion-split",
    "graph-growth",
    "host-callback",
    "in-place-update-lost",
    "kernel-slower",
    "kernels-dispatched",
    "large-constant",
    "layout-changed",
    "library-call-changed",
    "local-memory",
    "more-launches",
    "naive-convolution",
    "not-partitioned",
    "not-vectorized",
    "op-expanded-to-loop",
    "out-of-memory",
    "peak-memory-grew",
    "precision-raised",
    "producer-duplicated",
    "ragged-made-dense",
    "recompiled",
    "rematerialization",
    "scatter-operand-fused",
    "schedule-changed",
    "scope-added",
    "shape-changed",
    "sharding-changed",
    "slower-code",
    "strided-window",
    "trip-count-grew",
    "update-rewrites-buffer",
    "waiting-grew",
)
# Each of these was split off a released rule, whose name still selects, ignores and accepts it.
SPLIT_FROM = {
    "cost-grew": "costlier-lowering",
    "naive-convolution": "costlier-lowering",
    "ragged-made-dense": "costlier-lowering",
    "not-partitioned": "costlier-lowering",
    "sharding-changed": "shape-changed",
}


class RuleSet(NamedTuple):
    """The rules to report. The built-in ones go by name, so that the set can be sent to a worker process."""

    names: Collection[str] = NAMES
    user_rules: tuple[RuleFunction, ...] = ()

    def has(self, rule: str) -> bool:
        return rule in self.names


def choose(
    select: Collection[str] = (), ignore: Collection[str] = (), user_rules: Iterable[RuleFunction] = ()
) -> RuleSet:
    """No selection means all rules."""
    functions: dict[str, RuleFunction] = {}
    for function in [user_rules] if callable(user_rules) else user_rules:
        name = name_of(function)
        if name in NAMES or functions.setdefault(name, function) is not function:
            raise HloDiffError(f"there is already a rule called {name}. Give the function another name.")
    known = (*NAMES, *functions)
    select, ignore = ([names] if isinstance(names, str) else names for names in (select, ignore))
    for name in (*select, *ignore):
        if name not in known:
            raise HloDiffError(f"there is no rule called {name}. The rules are: {', '.join(known)}.")
    chosen = _with_split_rules(select or known) - _with_split_rules(ignore)
    return RuleSet(chosen, tuple(function for name, function in functions.items() if name in chosen))


def _with_split_rules(names: Collection[str]) -> frozenset[str]:
    return frozenset([*names, *(rule for rule, parent in SPLIT_FROM.items() if parent in names)])
