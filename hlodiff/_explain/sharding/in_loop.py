"""A collective that runs on every trip of a loop, where the other build runs it once outside."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from hlodiff._cost.program import Collective
from hlodiff._cost.wire import collective_bytes
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.neighbours import loop_depth
from hlodiff._explain.sharding.collectives import (
    devices_phrase,
    feeding,
    payload,
    serving_collectives,
    with_starts,
)
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.opcodes import base_opcode
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import counted, size

# The combiner packs collectives together, so they are judged by their bytes, which need only roughly agree.
_LEAST_BYTES_SHARE = 0.5
_SUM_ADVICE = (
    "Let each device add up its own part: run the loop inside jax.shard_map, "
    "and call jax.lax.psum once after it."
)


def _kind_and_size(collective: Collective) -> tuple[str, int]:
    return base_opcode(collective.instruction.form), payload(collective.instruction).count


def _new_in_loops(ledger: Ledger) -> dict[tuple[str, int], list[Collective]]:
    """By kind and loop depth, those whose like no loop had before. The most bytes first."""
    unmatched = Counter(_kind_and_size(c) for c in ledger.before.collectives if loop_depth(c.kernel))
    found: dict[tuple[str, int], list[Collective]] = {}
    for collective in sorted(ledger.after.collectives, key=lambda c: -c.bytes):
        kernel = collective.kernel
        if (kernel.trips > 1 or not kernel.trips_known) and (depth := loop_depth(kernel)):
            key = kind, _ = _kind_and_size(collective)
            unmatched[key] -= 1
            if unmatched[key] < 0:
                found.setdefault((kind, depth), []).append(collective)
    return found


def _outside(side: PricedProgram, kind: str, depth: int) -> list[Collective]:
    of_kind = (c for c in side.collectives if base_opcode(c.instruction.form) == kind)
    return [c for c in of_kind if loop_depth(c.kernel) < depth]


def _changed(ledger: Ledger, kernels: Iterable[Kernel]) -> list[Kernel]:
    return [k for k in kernels if not ledger.time_rows[ledger.row_of[k]].group.is_unchanged]


def _moved_in(ledger: Ledger) -> Iterator[Explanation]:
    before, after = ledger.before, ledger.after
    for (kind, depth), moved in _new_in_loops(ledger).items():
        kernel, collective, _ = moved[0]
        outside_before, outside_after = _outside(before, kind, depth), _outside(after, kind, depth)
        saved = sum(c.bytes for c in outside_before) - sum(c.bytes for c in outside_after)
        if saved < _LEAST_BYTES_SHARE * sum(collective_bytes(c.instruction) for c in moved):
            continue
        # A loop that took the place of written-out code sends what that sent.
        if kernel.trips_known and saved > _LEAST_BYTES_SHARE * sum(c.bytes for c in moved):
            continue
        often = counted(int(kernel.trips), "time") if kernel.trips_known else "an unknown number of times"
        kernels = [c.kernel for c in moved]
        replaced = _changed(ledger, (c.kernel for c in outside_before))
        remaining = _changed(ledger, (c.kernel for c in outside_after))
        prepared = _changed(ledger, (k for c in moved for k in feeding(after, c.kernel, c.instruction)))
        yield Explanation(
            f"The {kind} of {payload(collective).logical} ({size(collective_bytes(collective))}) "
            f"{devices_phrase(after, collective)} moved into a loop: it runs on every trip, {often} a run, "
            "where the other build runs it outside the loop.",
            with_starts(kernels),
            advice=_SUM_ADVICE if "reduce" in kind else "",
            kind=kind,
            focus=collective,
            serving=(*serving_collectives(after, [*kernels, *remaining]), *with_starts(remaining), *prepared),
            replaced=(*with_starts(replaced), *serving_collectives(before, replaced)),
        )


COLLECTIVE_IN_LOOP = Regression("collective-added", "Move it out of the loop.", _moved_in)
