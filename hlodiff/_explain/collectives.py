"""Communication between devices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from hlodiff._explain.context import Change, Costed, Lead, Rule, repeats
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import base_opcode
from hlodiff._wording import clipped, counted, size


def _channel(collective: Instruction) -> tuple[str, str]:
    form = collective.form
    groups = form.meaning.get("replica_groups") or form.meaning.get("source_target_pairs") or ""
    # One group is everyone, however it is spelled.
    return base_opcode(form), groups if "},{" in groups else ""


def _traffic(side: Costed) -> Counter[tuple[str, str]]:
    traffic: Counter[tuple[str, str]] = Counter()
    for _, collective, count in side.collectives:
        traffic[_channel(collective)] += count
    return traffic


def _on_the_wire(traffic: Counter[tuple[str, str]]) -> int:
    """An all-reduce is a reduce-scatter and an all-gather, so it sends its bytes twice."""
    return sum(count * (2 if kind == "all-reduce" else 1) for (kind, _), count in traffic.items())


def _starter(kernel: Kernel) -> Kernel:
    return kernel.parent if kernel.parent and kernel.parent.instruction.opcode == "async-start" else kernel


def _more_traffic(change: Change) -> Iterator[Lead]:
    olds, news = _traffic(change.old), _traffic(change.new)
    rises = {channel: count - olds[channel] for channel, count in news.items() if count > 1.1 * olds[channel]}
    sentences, kernels, largest = [], [], []
    for channel in sorted(rises, key=lambda channel: -rises[channel]):
        own = sorted((c for c in change.new.collectives if _channel(c[1]) == channel), key=lambda c: -c[2])
        own = [c for c in own if change.alignment.group_of_after[c[0]].status != "same"] or own
        kernel, collective, count = own[0]
        devices = f" over {clipped(channel[1], 40)}" if channel[1] else ""
        regrouped = sum(n for other, n in olds.items() if other[0] == channel[0] and other not in news)
        was = f"{size(regrouped)} over other groups" if regrouped else "nothing"
        sentences.append(
            f"{channel[0]}{devices} moves {size(news[channel])} a run in place of "
            f"{size(olds[channel]) if olds[channel] else was}; "
            f"the largest is {_starter(kernel).name} with {size(count)}{repeats(kernel)}."
        )
        kernels += [k for c in own for k in (_starter(c[0]), c[0])]
        largest.append(collective)
    # One kind may only have taken over from another. Links are far slower than memory, so small rises count.
    before, net = olds.total(), max(news.total() - olds.total(), _on_the_wire(news) - _on_the_wire(olds))
    matters = net >= max(0.1 * before, 1024, change.new.total_bytes / 1000)
    if rises and net >= -0.1 * before:
        yield Lead(
            sentences[0],
            tuple(dict.fromkeys(kernels)),
            sum(rises.values()),
            "warning" if matters else "hint",
            focus=largest[0],
            kind=" ".join(sorted({kind for kind, _ in rises})),
            effects=tuple(sentences[1:4]),
        )


def _overlap(side: Costed, kernel: Kernel) -> list[Kernel]:
    """The kernels that run while this collective does."""
    start = _starter(kernel)
    marked_sync = any(k.instruction.form.setting("is_sync") for k in (start, kernel))
    if marked_sync or not start.instruction.opcode.endswith("-start"):
        return []
    end = start
    while later := [k for k in end.consumers if k.role == "continuation"]:
        end = later[0]
    between = side.program.kernels[start.index + 1 : min(end.index, start.index + 1000)]
    return [k for k in between if k.role == "work" and k is not kernel]


def _made_sync(change: Change) -> Iterator[Lead]:
    if not (change.old.program.module.scheduled and change.new.program.module.scheduled):
        return
    olds = {kernel: collective for kernel, collective, _ in change.old.collectives}
    for kernel, collective, count in change.new.collectives:
        kind = _channel(collective)[0]
        partners = [k for k in change.counterparts([kernel]) if k in olds and _channel(olds[k])[0] == kind]
        hidden = min((_overlap(change.old, k) for k in partners), key=len, default=[])
        if hidden and not _overlap(change.new, kernel):
            yield Lead(
                f"Nothing runs during the {kind} {_starter(kernel).name} ({size(count)}), "
                f"where the other build overlaps it with {counted(len(hidden), 'kernel')}.",
                (_starter(kernel),),
                min(count, change.old.bytes(hidden)),
                focus=collective,
                kind=kind,
            )


COLLECTIVE_ADDED = Rule(
    "collective-added",
    "Check the shardings of the arrays around it, and pin them with jax.lax.with_sharding_constraint.",
    changes=_more_traffic,
)
COLLECTIVE_MADE_SYNC = Rule(
    "collective-made-sync",
    "Check --xla_gpu_enable_latency_hiding_scheduler and the async collective flags, "
    "and look for a new dependency on its result.",
    changes=_made_sync,
)
