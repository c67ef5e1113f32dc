"""Says why the compiles of one function differ, for the rule `recompiled`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from hlodiff._align.modules import plain_name
from hlodiff._errors import HloDiffError
from hlodiff._explain.compiles.retraces import kinds
from hlodiff._explain.compiles.retraces.causes import (
    RecompileCause,
    distinct_lines,
    hidden_constant,
    more_copies,
    other_header,
)
from hlodiff._explain.compiles.retraces.change import GraphChange
from hlodiff._explain.compiles.retraces.graph import graph_of_module
from hlodiff._explain.explainer import Explanation
from hlodiff._inputs.build import BuildEntry
from hlodiff._ir.model import Module
from hlodiff._ledger.module import RowSet
from hlodiff._ledger.pricing import PricedProgram

_COMPILES_COMPARED = 4  # the last ones. Each costs a parse, and a run that keeps recompiling has one reason.


def explain_compiles(side: PricedProgram, how_often: str) -> Explanation:
    module, compiles = side.program.module, sorted(side.compiles, key=lambda e: (e.number or 0, e.line))
    is_jax = not (compiles[0].frame or compiles[0].torch_hash)
    first, *others = _causes(compiles, is_jax)
    locations = first.locations or _function_lines(module)
    return Explanation(
        f"{plain_name(module.name)} is compiled {how_often}. {_sentence(first, is_jax)}",
        (),
        first.kind.advice_for(is_jax),
        kind=first.kind.rule,
        location=next(iter(locations), None),
        further_lines=locations[1:],
        effects=tuple(_sentence(cause, is_jax) for cause in others),
        rows=RowSet(compiles=True),
    )


def _sentence(cause: RecompileCause, is_jax: bool) -> str:
    return f"{cause.kind.headline_for(is_jax)} {cause.detail}".strip()


def _causes(compiles: Sequence[BuildEntry], is_jax: bool) -> list[RecompileCause]:
    """One of each kind, the latest first: a function's first compiles may only be its warm-up."""
    found: dict[kinds.CauseKind, RecompileCause] = {}
    for earlier, later in reversed(list(pairwise(compiles[-_COMPILES_COMPARED:]))):
        for cause in _between(earlier, later, is_jax):
            found.setdefault(cause.kind, cause)
    return list(found.values())


def _between(earlier: BuildEntry, later: BuildEntry, is_jax: bool) -> list[RecompileCause]:
    if earlier is later:  # several compiles gave this one module
        return [RecompileCause(kinds.SAME_TEXT, kinds.JITTED_ANEW if is_jax else "")]
    before, after = map(graph_of_module, _as_traced(earlier, later))
    causes = GraphChange(before, after).causes()
    if not causes:
        return [other_header(before, after) or hidden_constant(after) or RecompileCause(kinds.SAME_TEXT)]
    if causes[0].kind is kinds.BRANCH:
        return [more_copies(before, after, is_jax) or causes[0]]
    return causes


def _as_traced(earlier: BuildEntry, later: BuildEntry) -> tuple[Module, Module]:
    if earlier.unoptimized and later.unoptimized:
        with suppress(HloDiffError):  # the compiled modules tell nearly as much
            return earlier.unoptimized.module, later.unoptimized.module
    return earlier.module, later.module


def _function_lines(module: Module) -> tuple[str, ...]:
    """The line that calls the function, where the dump has stacks, and the line that gives its result."""
    function = plain_name(module.name).partition("_")[2].strip("_")
    for instruction in reversed(module.entry.instructions):
        if frames := module.sources.user_frames(instruction.metadata):
            names = [frame.function.rpartition(".")[2].strip("<>_") for frame in frames]
            callers = [frame for name, frame in zip(names, frames[1:]) if name == function]
            return distinct_lines(frame.location for frame in (*callers[-1:], frames[0]))
    return ()
