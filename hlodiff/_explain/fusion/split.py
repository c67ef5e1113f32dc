"""The work of one kernel in several, which pass values through memory or read their inputs again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cache

from hlodiff._align.matching import UNMATCHED
from hlodiff._align.model import KernelGroup
from hlodiff._cost.matmuls import library_of
from hlodiff._cost.traffic import result_bytes
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.phrases import repeats, root_name
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.updates import through_bitcasts
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import clipped, counted, listed, size

_LEAST_COVERAGE = 0.5  # of the rise: what the split itself must add
_MOST_SHAPE_CHARACTERS = 60  # a multi-output fusion has a long tuple shape
_LIBRARY_ADVICE = {
    "YNNPACK": "Keep the operation out of the library: --xla_cpu_experimental_ynn_fusion_type=-reduce (or "
    "-dot, -eltwise).",
    "XNNPACK": "Keep the operation out of the library: --xla_cpu_use_xnnpack=false.",
}


def _splits(ledger: Ledger) -> Iterator[Explanation]:
    unfused = _unfused_writers(ledger)
    for groups in _linked(ledger, unfused):
        if len(groups) == len(groups[0].after) == 1:
            continue
        before = [k for group in groups for k in group.before if k.role == "work"]
        pieces = sorted((k for group in groups for k in group.after), key=lambda k: k.index)
        after = [k for k in pieces if k.role == "work" and not ledger.after.only_moves(k)]
        own, has_more = set(pieces), len(before) < len(after)
        # These write an intermediate that another of the pieces reads back.
        inner = [k for k in after if (has_more or k in unfused) and not own.isdisjoint(k.consumers)]
        if not (before and (has_more or inner)) or any(k.role == "control" for k in pieces):
            continue
        if inner and all(_is_first_stage(ledger, k, before) for k in inner):
            continue
        if _explains_the_rise(ledger, before, pieces, _traffic_between(after, inner, own)):
            working = set(after)
            yield _split(before, after, inner, ledger.after, tuple(k for k in pieces if k not in working))


def _traffic_between(kernels: list[Kernel], inner: list[Kernel], pieces: set[Kernel]) -> float:
    """The bytes that one kernel would not move: its intermediates, and inputs that are read again."""
    stored = sum(result_bytes(k.instruction) * (1 + sum(c in pieces for c in k.consumers)) for k in inner)
    reads = Counter(through_bitcasts(o) for k in kernels for o in set(k.instruction.operands))
    reread = sum(operand.shape.bytes * (count - 1) for operand, count in reads.items())
    return (stored + reread) * kernels[0].trips


def _explains_the_rise(ledger: Ledger, before: list[Kernel], after: list[Kernel], traffic: float) -> bool:
    rise = ledger.after.of(after).minus(ledger.before.of(before))
    arithmetic_ns = _compute_bound_ns(ledger.after, after) - _compute_bound_ns(ledger.before, before)
    return traffic >= _LEAST_COVERAGE * rise.bytes > 0 and arithmetic_ns <= _LEAST_COVERAGE * max(rise.ns, 0)


def _compute_bound_ns(side: PricedProgram, kernels: list[Kernel]) -> float:
    """The time that these kernels compute for beyond what their traffic takes. A split does not add to it."""
    return sum(
        max(side.times[k.index].compute - side.times[k.index].memory, 0) * side.runs[k.index] for k in kernels
    )


def _unfused_writers(ledger: Ledger) -> dict[Kernel, list[KernelGroup]]:
    """The kernels that write a value which used to stay inside a fusion, with their readers' groups."""
    alignment, matching = ledger.alignment, ledger.alignment.matching
    if matching is None:
        return {}
    outputs_before = cache(lambda kernel: frozenset(matching.before.of_kernel[kernel].outputs))
    found = {}
    for kernel in (k for group in ledger.differing for k in group.after if k.role == "work"):
        work = matching.after.of_kernel[kernel]
        for value in set(work.outputs).intersection(work.computed):
            value_before = matching.backward[value]
            kernels = matching.before.computed_by[value_before] if value_before != UNMATCHED else []
            if kernels and not any(value_before in outputs_before(k) for k in kernels):
                readers = (alignment.group_of_after[k] for k in kernel.consumers if k.role == "work")
                found[kernel] = [group for group in readers if group.status != "same"]
                break
    return found


def _linked(ledger: Ledger, unfused: dict[Kernel, list[KernelGroup]]) -> list[list[KernelGroup]]:
    """The groups that differ, with the writer and the readers of each unfused value together."""
    linked = {ledger.alignment.group_of_after[writer] for writer in unfused}.union(*unfused.values())
    together = {g: [g] for g in ledger.differing if (g.before and g.after) or g in linked}
    for writer, readers in unfused.items():
        for reader in readers:
            small, large = sorted(
                (together[ledger.alignment.group_of_after[writer]], together[reader]), key=len
            )
            if small is not large:
                large += small
                together.update(dict.fromkeys(small, large))
    return list({id(groups): groups for groups in together.values()}.values())


def _split(
    before: list[Kernel],
    after: list[Kernel],
    inner: list[Kernel],
    side: PricedProgram,
    moves: tuple[Kernel, ...],
) -> Explanation:
    kind, how, advice = "siblings", "each reads the shared inputs again", ""
    writer = max(inner, key=lambda k: result_bytes(k.instruction), default=None)
    if writer:
        value = (
            f"{clipped(writer.instruction.shape.logical, _MOST_SHAPE_CHARACTERS)} "
            f"({size(result_bytes(writer.instruction))})"
        )
        kind, how = "intermediate", f"{value} is written to memory and read back"
    how += repeats(after[0])
    reader = next((k for k in writer.consumers if library_of(k)), None) if writer else None
    if writer and reader and library_of(reader) not in map(library_of, before):
        library = library_of(reader)
        how += (
            f", because {reader.name} is a {library} library fusion, which does not take the "
            f"{root_name(writer)}"
        )
        advice = _LIBRARY_ADVICE.get(library, "")
    elif writer and writer.root.opcode in ("transpose", "tuple") and "transpose" in side.opcodes(writer):
        how += ", because a transpose ends the fusion"
    after = [writer, *(k for k in after if k is not writer)] if writer else after
    return Explanation(
        f"The work of {listed(k.name for k in before)} lies in {counted(len(after), 'kernel')}, "
        f"{listed(k.name for k in after)}: {how}.",
        tuple(after),
        advice,
        kind,
        serving=moves,
    )


def _is_first_stage(ledger: Ledger, kernel: Kernel, before: list[Kernel]) -> bool:
    """Split-K and two-stage reductions are deliberate: a reduction follows that was not there before."""
    if ledger.after.opcodes(kernel).isdisjoint(("dot", "reduce", "reduce-window")):
        return False
    if all(ledger.after.opcodes(k).isdisjoint(("reduce", "reduce-window")) for k in kernel.consumers):
        return False
    group = ledger.alignment.group_of_after[kernel]
    # By form, since the clones of one reduction are no further stages.
    stages = [
        len({i.form.digest for k in side for i in k.members() if i.opcode.startswith("reduce")})
        for side in (before, group.after)
    ]
    return stages[1] > stages[0]


FUSION_SPLIT = Regression(
    "fusion-split",
    "Look for a new reader of the intermediate, a barrier or a disabled fusion pass; "
    "`hlodiff passes` names the pass.",
    _splits,
)
