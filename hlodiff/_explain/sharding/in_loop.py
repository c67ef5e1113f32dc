"""A collective that runs on every trip of a loop, where the other build runs it once outside."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from hlodiff._cost.wire import collective_bytes
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.neighbours import loops_around
from hlodiff._explain.sharding.collectives import (
    devices_phrase,
    feeding,
    payload,
    serving_collectives,
    with_starts,
)
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import base_opcode
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import Priced
from hlodiff._wording import counted, size

# The combiner packs collectives together, so they are judged by their bytes, which need only roughly agree.
_ROUGHLY = 0.5
_SUM_ADVICE = (
    "Let each device add up its own part: run the loop inside jax.shard_map, "
    "and call jax.lax.psum once after it."
)


def _depth(kernel: Kernel) -> int:
    return len(loops_around(kernel))


def _outside(side: Priced, kind: str, depth: int) -> list[tuple[Kernel, Instruction, int]]:
    return [c for c in side.collectives if base_opcode(c[1].form) == kind and _depth(c[0]) < depth]


def _differs(ledger: Ledger, kernel: Kernel) -> bool:
    return not ledger.time_rows[ledger.row_of[kernel]].group.is_unchanged


def _moved_in(ledger: Ledger) -> Iterator[Explanation]:
    old, new = ledger.old, ledger.new
    looped = Counter((base_opcode(i.form), payload(i).count) for k, i, _ in old.collectives if _depth(k))
    fresh: dict[tuple[str, int], list[tuple[Kernel, Instruction, int]]] = {}
    for kernel, collective, count in sorted(new.collectives, key=lambda c: -c[2]):
        key = base_opcode(collective.form), payload(collective).count
        if _depth(kernel) and (kernel.trips > 1 or not kernel.trips_known):
            looped[key] -= 1
            if looped[key] < 0:
                fresh.setdefault((key[0], _depth(kernel)), []).append((kernel, collective, count))
    for (kind, depth), moved in fresh.items():
        kernel, collective, _ = moved[0]
        olds, news = (_outside(side, kind, depth) for side in (old, new))
        saved = sum(c[2] for c in olds) - sum(c[2] for c in news)
        once, in_all = sum(collective_bytes(c[1]) for c in moved), sum(c[2] for c in moved)
        # A loop that took the place of written-out code sends what that sent.
        if saved < _ROUGHLY * once or (saved > _ROUGHLY * in_all and kernel.trips_known):
            continue
        often = counted(int(kernel.trips), "time") if kernel.trips_known else "an unknown number of times"
        kernels = [c[0] for c in moved]
        changed, left = ([c[0] for c in side if _differs(ledger, c[0])] for side in (olds, news))
        prepared = [k for c in moved for k in feeding(new, c[0], c[1]) if _differs(ledger, k)]
        yield Explanation(
            f"The {kind} of {payload(collective).logical} ({size(collective_bytes(collective))}) "
            f"{devices_phrase(new, collective)} moved into a loop: it runs on every trip, {often} a run, "
            "where the other build runs it outside the loop.",
            with_starts(kernels),
            advice=_SUM_ADVICE if "reduce" in kind else "",
            kind=kind,
            focus=collective,
            serving=(*serving_collectives(new, [*kernels, *left]), *with_starts(left), *prepared),
            replaced=(*with_starts(changed), *serving_collectives(old, changed)),
        )


COLLECTIVE_IN_LOOP = Regression("collective-added", "Move it out of the loop.", _moved_in)
