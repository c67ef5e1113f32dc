"""More bytes between devices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from hlodiff._cost.overlap import starter
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.phrases import repeats
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import base_opcode
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import Priced
from hlodiff._wording import clipped, size


def _channel(collective: Instruction) -> tuple[str, str]:
    form = collective.form
    groups = form.meaning.get("replica_groups") or form.meaning.get("source_target_pairs") or ""
    # One group is everyone, however it is spelled.
    return base_opcode(form), groups if "},{" in groups else ""


def _traffic(side: Priced) -> Counter[tuple[str, str]]:
    traffic: Counter[tuple[str, str]] = Counter()
    for _, collective, count in side.collectives:
        traffic[_channel(collective)] += count
    return traffic


def _more_traffic(ledger: Ledger) -> Iterator[Explanation]:
    olds, news = _traffic(ledger.old), _traffic(ledger.new)
    rises = {channel: count - olds[channel] for channel, count in news.items() if count > 1.1 * olds[channel]}
    sentences, kernels, largest = [], [], []
    for channel in sorted(rises, key=lambda channel: -rises[channel]):
        own = sorted((c for c in ledger.new.collectives if _channel(c[1]) == channel), key=lambda c: -c[2])
        own = [c for c in own if ledger.alignment.group_of_after[c[0]].status != "same"] or own
        kernel, collective, count = own[0]
        devices = f" over {clipped(channel[1], 40)}" if channel[1] else ""
        regrouped = sum(n for other, n in olds.items() if other[0] == channel[0] and other not in news)
        was = f"{size(regrouped)} over other groups" if regrouped else "nothing"
        sentences.append(
            f"{channel[0]}{devices} moves {size(news[channel])} a run in place of "
            f"{size(olds[channel]) if olds[channel] else was}; "
            f"the largest is {starter(kernel).name} with {size(count)}{repeats(kernel)}."
        )
        kernels += [k for c in own for k in (starter(c[0]), c[0])]
        largest.append(collective)
    if rises:
        # One kind may only have taken over from another, so it claims what the other side sends in its place.
        shrunk = (
            k
            for k, collective, _ in ledger.old.collectives
            if news[_channel(collective)] < olds[_channel(collective)]
        )
        yield Explanation(
            sentences[0],
            tuple(dict.fromkeys(kernels)),
            focus=largest[0],
            kind=" ".join(sorted({kind for kind, _ in rises})),
            effects=tuple(sentences[1:4]),
            replaced=tuple(shrunk),
        )


COLLECTIVE_ADDED = Regression(
    "collective-added", "Check the shardings of the arrays around it.", _more_traffic
)
