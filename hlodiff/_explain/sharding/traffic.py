"""More bytes between devices, and what they are sent for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from hlodiff._cost.overlap import async_start_of
from hlodiff._cost.program import Collective
from hlodiff._cost.wire import wire_bytes
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.phrases import repeats
from hlodiff._explain.sharding.collectives import (
    devices_phrase,
    feeding,
    serving_collectives,
    user_operation,
    with_starts,
)
from hlodiff._explain.sharding.dataflow import dataflow_of
from hlodiff._explain.sharding.edited import sharding_edit
from hlodiff._explain.sharding.purpose import purpose
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import base_opcode
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import size

_RISE_FACTOR = 1.1  # times the bytes; less is padding, or another way of packing
_MOST_LINES = 4  # source lines of the finding
_MOST_EFFECTS = 3  # further channels that it lists
_Channel = tuple[str, str]  # the kind of collective, and its groups of devices


def _channel(collective: Instruction) -> _Channel:
    form = collective.form
    groups = form.normalized.get("replica_groups") or form.normalized.get("source_target_pairs") or ""
    # One group is everyone, however it is spelled.
    return base_opcode(form), groups if "},{" in groups else ""


def _traffic(collectives: Iterable[Collective]) -> Counter[_Channel]:
    traffic: Counter[_Channel] = Counter()
    for _, collective, count in collectives:
        traffic[_channel(collective)] += count
    return traffic


def _on_the_wire(side: PricedProgram) -> float:
    module = side.program.module
    return sum(wire_bytes(collective, module) * kernel.trips for kernel, collective, _ in side.collectives)


def _without_equal(side: PricedProgram, other: PricedProgram) -> list[Collective]:
    """The collectives for which the other side has none of one channel and size, the costliest first."""
    equals = Counter((_channel(c.instruction), c.bytes) for c in other.collectives)
    lines = {(_channel(i), count, other.program.user_line(k)) for k, i, count in other.collectives}

    def is_on_a_new_line(c: Collective) -> bool:
        return (_channel(c.instruction), c.bytes, side.program.user_line(c.kernel)) not in lines

    found = []
    # Of several alike, those on a line where the other side has none are the ones to name.
    for collective in sorted(side.collectives, key=is_on_a_new_line):
        key = _channel(collective.instruction), collective.bytes
        equals[key] -= 1
        if equals[key] < 0:
            found.append(collective)
    return sorted(found, key=lambda c: -side.ns(c.kernel))


def _sentence(
    side: PricedProgram, largest: Collective, before: Counter[_Channel], after: Counter[_Channel]
) -> str:
    """Of the traffic in the channel of this collective."""
    channel = kind, groups = _channel(largest.instruction)
    regrouped = sum(count for (other_kind, _), count in (before - after).items() if other_kind == kind)
    if before[channel]:
        was = size(before[channel])
    else:
        was = f"{size(regrouped)} over other groups" if regrouped else "nothing"
    devices = f" {devices_phrase(side, largest.instruction)}" if groups else ""
    return (
        f"{kind}{devices} moves {size(after[channel])} a run in place of {was}; "
        f"the largest is {async_start_of(largest.kernel).name} "
        f"with {size(largest.bytes)}{repeats(largest.kernel)}."
    )


def _whole_summands(ledger: Ledger, collective: Collective) -> Iterator[Kernel]:
    """An array that is summed in one piece is also computed in one piece, by kernels that grew."""
    if base_opcode(collective.instruction.form) == "all-reduce":
        for kernel in feeding(ledger.after, collective.kernel, collective.instruction):
            count = kernel.instruction.shape.first.count
            if all(k.instruction.shape.first.count < count for k in ledger.counterparts([kernel])):
                yield kernel


def _running_sums(side: PricedProgram, collectives: Iterable[Kernel]) -> Iterator[Kernel]:
    """Cut into shards, a running sum is no longer recognised as one, and adds up each window by itself."""
    for reader in (reader for k in collectives for reader in dataflow_of(side).readers(k) if reader):
        if any(i.opcode == "reduce-window" and user_operation(i).startswith("cum") for i in reader.members()):
            yield reader


def more_traffic(ledger: Ledger) -> Iterator[Explanation]:
    before, after = ledger.before, ledger.after
    if not after.collectives or not (added := _without_equal(after, before)):
        return
    removed = _without_equal(before, after)
    bytes_before, bytes_after = _traffic(before.collectives), _traffic(after.collectives)
    bytes_removed = _traffic(removed)
    grown: dict[_Channel, list[Collective]] = {}
    for collective in added:
        channel = _channel(collective.instruction)
        # Not against the whole channel: a few large ones may be new beside many that were always there.
        if bytes_after[channel] - bytes_before[channel] > (_RISE_FACTOR - 1) * bytes_removed[channel]:
            grown.setdefault(channel, []).append(collective)
    if not grown:
        return
    if _on_the_wire(after) * _RISE_FACTOR < _on_the_wire(before):  # one kind only took over from another
        return
    by_channel = sorted(grown.values(), key=lambda collectives: -after.of(c.kernel for c in collectives).ns)
    sentence, *others = (_sentence(after, own[0], bytes_before, bytes_after) for own in by_channel)
    first = by_channel[0][0]
    kernels = after.costliest_first(c.kernel for collectives in by_channel for c in collectives)
    # One kind may only have taken over from another, so it claims what the other side sends in its place.
    replaced = [c.kernel for c in removed]
    reason, advice = purpose(ledger, first.kernel, first.instruction, [c.instruction for c in removed])
    yield Explanation(
        f"{reason} The {sentence}" if advice else f"{sentence} {reason}".strip(),
        with_starts([first.kernel, *kernels]),
        advice=advice,
        focus=first.instruction,
        kind=" ".join(sorted({kind for kind, _ in grown})),
        further_lines=tuple(filter(None, map(after.program.user_line, kernels[:_MOST_LINES]))),
        effects=tuple(others[:_MOST_EFFECTS]),
        serving=(
            *serving_collectives(after, kernels),
            *with_starts(c.kernel for c in added),
            *_whole_summands(ledger, first),
            *_running_sums(after, kernels),
        ),
        replaced=(*with_starts(replaced), *serving_collectives(before, replaced)),
    )


def _without_an_edit(ledger: Ledger) -> Iterator[Explanation]:
    return iter(()) if sharding_edit(ledger) else more_traffic(ledger)


COLLECTIVE_ADDED = Regression(
    "collective-added",
    "The compiler chose this collective. Inside jax.shard_map, only the collectives that you write run.",
    _without_an_edit,
)
