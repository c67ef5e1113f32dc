"""An operation that the partitioner cannot split: every device runs all of it, and keeps its own part."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from hlodiff._cost.wire import is_collective
from hlodiff._explain.explainer import Defect, Explanation
from hlodiff._explain.phrases import repeats
from hlodiff._explain.sharding.collectives import attendants, over, started, work_word
from hlodiff._explain.sharding.edited import with_history
from hlodiff._explain.sharding.flow import flow_of
from hlodiff._explain.sharding.random_bits import RANDOM_ADVICE, is_random
from hlodiff._ir.model import Instruction
from hlodiff._ledger.pricing import Priced
from hlodiff._wording import clipped

_ADVICE = (
    "If it treats the shards independently, call it inside jax.shard_map. "
    "Otherwise shard its operand along another dimension."
)


def _subject(work: Instruction) -> str:
    if is_random(work):
        target = work.form.string("custom_call_target")
        return f"The random bits{f' ({clipped(target, 40)})' if target else ''} are"
    grouped = "feature_group_count" in work.form.meaning or "batch_group_count" in work.form.meaning
    return f"The {'grouped ' if grouped else ''}{work_word(work)} is"


def _run_whole(side: Priced, gathered: bool) -> Iterator[Explanation]:
    flow, told = flow_of(side), set()
    for cut in flow.cuts:
        sent = any(map(is_collective, cut.sources))
        random = [] if sent else list(filter(is_random, cut.sources))
        works = cut.heavy or random if cut.by_device else []
        found = [(k, work) for work in works if (k := flow.kernel_of(work)) and k in flow.only_cut]
        if not found:
            continue
        kernel, work = max(found, key=lambda pair: side.ns(pair[0]))
        gathers = [
            (k, gather) for gather in cut.gathers if (k := flow.kernel_of(gather)) and k in flow.only_cut
        ]
        if kernel in told or bool(gathers) != gathered:
            continue
        told.add(kernel)
        fed = f" Its operand is gathered {over(side, gathers[0][1])} for that." if gathers else ""
        yield Explanation(
            f"{_subject(work)} not partitioned: every device computes all of "
            f"{cut.instruction.operands[0].shape.logical} "
            f"and keeps 1/{cut.parts} of it{repeats(kernel)}.{fed}",
            (kernel, *started(k for k, _ in gathers)),
            advice=RANDOM_ADVICE if is_random(work) else "",
            kind="all-gather" if gathers else "random" if is_random(work) else "",
            focus=gathers[0][1] if gathers else work,
            location=side.program.user_line(kernel, work) if gathers else None,
            serving=(*flow.serving(cut), *attendants(side, [k for k, _ in gathers])),
            common=True,
        )


GATHERED_FOR_ONE_OPERATION = Defect(
    "collective-added", _ADVICE, partial(_run_whole, gathered=True), with_history
)
NOT_PARTITIONED = Defect("not-partitioned", _ADVICE, partial(_run_whole, gathered=False), with_history)
