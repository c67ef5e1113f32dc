"""More bytes between devices, and what they are sent for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from hlodiff._cost.overlap import starter
from hlodiff._cost.wire import wire_bytes
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.phrases import repeats
from hlodiff._explain.sharding.collectives import (
    devices_phrase,
    feeding,
    primitive,
    serving_collectives,
    with_starts,
)
from hlodiff._explain.sharding.dataflow import dataflow_of
from hlodiff._explain.sharding.edited import (
    sharding_edit,
)
from hlodiff._explain.sharding.purpose import purpose
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import base_opcode
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import Priced
from hlodiff._wording import size

_RISE = 1.1  # less is padding, or another way of packing
_MOST_LINES = 4
_Channel = tuple[str, str]  # the kind of collective, and its groups of devices
_Sent = tuple[Kernel, Instruction, int]


def _channel(collective: Instruction) -> _Channel:
    form = collective.form
    groups = form.meaning.get("replica_groups") or form.meaning.get("source_target_pairs") or ""
    # One group is everyone, however it is spelled.
    return base_opcode(form), groups if "},{" in groups else ""


def _traffic(side: Priced) -> Counter[_Channel]:
    traffic: Counter[_Channel] = Counter()
    for _, collective, count in side.collectives:
        traffic[_channel(collective)] += count
    return traffic


def _on_the_wire(side: Priced) -> float:
    module = side.program.module
    return sum(wire_bytes(collective, module) * kernel.trips for kernel, collective, _ in side.collectives)


def _without_twins(side: Priced, other: Priced) -> list[_Sent]:
    """The collectives that the other side has no equal of, the dearest first."""
    twins = Counter((_channel(collective), count) for _, collective, count in other.collectives)
    found = []
    lines = Counter((_channel(i), count, other.program.user_line(k)) for k, i, count in other.collectives)
    # Of several alike, those on a line where the other side has none are the ones to name.
    for sent in sorted(
        side.collectives, key=lambda c: not lines[_channel(c[1]), c[2], side.program.user_line(c[0])]
    ):
        key = _channel(sent[1]), sent[2]
        twins[key] -= 1
        if twins[key] < 0:
            found.append(sent)
    return sorted(found, key=lambda sent: -side.ns(sent[0]))


def _grew(ledger: Ledger, kernel: Kernel) -> bool:
    shapes = [old.instruction.shape.first for old in ledger.counterparts([kernel])]
    return all(shape.count < kernel.instruction.shape.first.count for shape in shapes)


def more_traffic(ledger: Ledger) -> Iterator[Explanation]:
    old, new = ledger.old, ledger.new
    if not new.collectives:
        return
    olds, news = _traffic(old), _traffic(new)
    if _on_the_wire(new) * _RISE < _on_the_wire(old):  # one kind only took over from another
        return
    fresh, gone = _without_twins(new, old), _without_twins(old, new)
    rises: dict[_Channel, list[_Sent]] = {}
    for sent in fresh:
        channel = _channel(sent[1])
        # A few large collectives may be new beside many that were always there.
        if news[channel] - olds[channel] > (_RISE - 1) * sum(c for _, i, c in gone if _channel(i) == channel):
            rises.setdefault(channel, []).append(sent)
    if not rises:
        return
    channels = sorted(rises, key=lambda channel: -new.of(k for k, _, _ in rises[channel]).ns)
    sentences = []
    for channel in channels:
        kernel, collective, count = rises[channel][0]
        regrouped = sum(n for other, n in (olds - news).items() if other[0] == channel[0])
        was = (
            size(olds[channel])
            if olds[channel]
            else f"{size(regrouped)} over other groups"
            if regrouped
            else "nothing"
        )
        devices = f" {devices_phrase(new, collective)}" if channel[1] else ""
        sentences.append(
            f"{channel[0]}{devices} moves {size(news[channel])} a run in place of {was}; "
            f"the largest is {starter(kernel).name} with {size(count)}{repeats(kernel)}."
        )
    kernel, collective, _ = rises[channels[0]][0]
    kernels = list(new.dearest_first(k for channel in channels for k, _, _ in rises[channel]))
    # One kind may only have taken over from another, so it claims what the other side sends in its place.
    replaced = [k for k, _, _ in gone]
    reason, advice = purpose(ledger, kernel, collective, [i for _, i, _ in gone])
    # An array that is summed in one piece is also made in one piece.
    summed = base_opcode(collective.form) == "all-reduce"
    made = [k for k in feeding(new, kernel, collective) if summed and _grew(ledger, k)]
    # Cut into shards, a running sum is no longer recognised as one, and adds up each window by itself.
    readers = (reader for k in kernels for reader in dataflow_of(new).readers(k) if reader)
    made += (
        k
        for k in readers
        if any(i.opcode == "reduce-window" and primitive(i).startswith("cum") for i in k.members())
    )
    yield Explanation(
        f"{reason} The {sentences[0]}" if advice else f"{sentences[0]} {reason}".strip(),
        with_starts([kernel, *kernels]),
        advice=advice,
        focus=collective,
        kind=" ".join(sorted({kind for kind, _ in rises})),
        further_lines=tuple(filter(None, map(new.program.user_line, kernels[:_MOST_LINES]))),
        effects=tuple(sentences[1:4]),
        serving=(*serving_collectives(new, kernels), *with_starts(k for k, _, _ in fresh), *made),
        replaced=(*with_starts(replaced), *serving_collectives(old, replaced)),
    )


def _unasked(ledger: Ledger) -> Iterator[Explanation]:
    return iter(()) if sharding_edit(ledger) else more_traffic(ledger)


COLLECTIVE_ADDED = Regression(
    "collective-added",
    "The compiler chose this collective. Inside jax.shard_map, only the collectives that you write run.",
    _unasked,
)
