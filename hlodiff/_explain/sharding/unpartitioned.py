"""An operation that the partitioner cannot split: every device runs all of it, and keeps its own part."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from hlodiff._cost.wire import is_collective
from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.phrases import call_target, repeats
from hlodiff._explain.sharding.collectives import (
    devices_phrase,
    operation_word,
    serving_collectives,
    with_starts,
)
from hlodiff._explain.sharding.dataflow import SmallSlice, dataflow_of
from hlodiff._explain.sharding.edited import with_history
from hlodiff._explain.sharding.random_bits import RANDOM_ADVICE, is_random
from hlodiff._ir.model import Instruction
from hlodiff._ledger.pricing import PricedProgram

_ADVICE = (
    "If it treats the shards independently, call it inside jax.shard_map. "
    "Otherwise shard its operand along another dimension."
)


def _subject(work: Instruction) -> str:
    if is_random(work):
        target = call_target(work)
        return f"The random bits{f' ({target})' if target else ''} are"
    grouped = "feature_group_count" in work.form.normalized or "batch_group_count" in work.form.normalized
    return f"The {'grouped ' if grouped else ''}{operation_word(work)} is"


def _costly_sources(small_slice: SmallSlice) -> list[Instruction]:
    """Heavy operations; or else random bits, unless those were made in shards and then gathered."""
    if small_slice.heavy or any(map(is_collective, small_slice.sources)):
        return small_slice.heavy
    return list(filter(is_random, small_slice.sources))


def _run_whole(side: PricedProgram, gathered: bool) -> Iterator[Explanation]:
    dataflow, reported = dataflow_of(side), set()
    for small_slice in dataflow.small_slices:
        found = dataflow.wasted(_costly_sources(small_slice)) if small_slice.by_device else []
        if not found:
            continue
        kernel, work = max(found, key=lambda pair: side.ns(pair[0]))
        gathers = dataflow.wasted(small_slice.gathers)
        if kernel in reported or bool(gathers) != gathered:
            continue
        reported.add(kernel)
        fed = f" Its operand is gathered {devices_phrase(side, gathers[0][1])} for that." if gathers else ""
        yield Explanation(
            f"{_subject(work)} not partitioned: every device computes all of "
            f"{small_slice.instruction.operands[0].shape.logical} "
            f"and keeps 1/{small_slice.parts} of it{repeats(kernel)}.{fed}",
            (kernel, *with_starts(k for k, _ in gathers)),
            advice=RANDOM_ADVICE if is_random(work) else "",
            kind="all-gather" if gathers else "random" if is_random(work) else "",
            focus=gathers[0][1] if gathers else work,
            location=side.program.user_line(kernel, work) if gathers else None,
            serving=(*dataflow.serving(small_slice), *serving_collectives(side, [k for k, _ in gathers])),
            common=True,
        )


GATHERED_FOR_ONE_OPERATION = Defect(
    "collective-added", _ADVICE, partial(_run_whole, gathered=True), with_history
)
NOT_PARTITIONED = Defect("not-partitioned", _ADVICE, partial(_run_whole, gathered=False), with_history)
