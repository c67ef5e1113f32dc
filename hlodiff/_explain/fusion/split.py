"""The work of one kernel in several, which pass values through memory or read their inputs again."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from hlodiff._align.matching import UNMATCHED
from hlodiff._align.model import KernelGroup
from hlodiff._cost.matmuls import library_of
from hlodiff._cost.traffic import result_bytes
from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.phrases import repeats, root_name
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.updates import through_bitcasts
from hlodiff._ledger.module import Ledger
from hlodiff._wording import counted, listed, size

_LEAST_COVERAGE = 0.5  # of the rise in traffic: what the split itself must add
_LIBRARY_ADVICE = {
    "YNNPACK": "Keep the operation out of the library: --xla_cpu_experimental_ynn_fusion_type=-reduce (or "
    "-dot, -eltwise).",
    "XNNPACK": "Keep the operation out of the library: --xla_cpu_use_xnnpack=false.",
}


def _splits(ledger: Ledger) -> Iterator[Explanation]:
    strays = _strays(ledger)
    for group in ledger.differing:
        olds = [k for k in group.before if k.role == "work"]
        pieces = sorted(
            (k for k in (*group.after, *strays.get(group, ())) if k.role == "work"), key=lambda k: k.index
        )
        news = [k for k in pieces if not ledger.new.only_moves(k)]
        if not 0 < len(olds) < len(news) or any(k.role == "control" for k in group.after):
            continue
        own = set(pieces)
        inner = [k for k in news if not own.isdisjoint(k.consumers)]
        if inner and all(_is_first_stage(ledger, k, olds) for k in inner):
            continue
        stored = sum(result_bytes(k.instruction) * (1 + sum(c in own for c in k.consumers)) for k in inner)
        reads = Counter(through_bitcasts(o) for k in news for o in set(k.instruction.operands))
        reread = sum(operand.shape.bytes * (count - 1) for operand, count in reads.items())
        rise = ledger.new.of(pieces).bytes - ledger.old.of(olds).bytes
        if rise > 0 and (stored + reread) * news[0].trips >= _LEAST_COVERAGE * rise:
            yield _split(ledger, olds, news, inner, tuple(k for k in pieces if k not in news))


def _strays(ledger: Ledger) -> dict[KernelGroup, list[Kernel]]:
    """New kernels without a group, each with the group whose old kernel worked out what it writes."""
    alignment, matching, found = ledger.alignment, ledger.alignment.matching, defaultdict(list)
    if matching is None:
        return {}
    for kernel in (k for group in ledger.differing if not group.before for k in group.after):
        values = (matching.backward[value] for value in matching.after.work[kernel].computed)
        homes = {
            alignment.group_of_before[k] for v in values if v != UNMATCHED for k in matching.before.holders[v]
        }
        readers = (alignment.group_of_after[k] for k in kernel.consumers)
        if home := next((reader for reader in readers if reader in homes), None):
            found[home].append(kernel)
    return found


def _split(
    ledger: Ledger, olds: list[Kernel], news: list[Kernel], inner: list[Kernel], moves: tuple[Kernel, ...]
) -> Explanation:
    kind, how, advice = "siblings", "each reads the shared inputs again", ""
    writer = max(inner, key=lambda k: result_bytes(k.instruction), default=None)
    if writer:
        value = f"{writer.instruction.shape.logical} ({size(result_bytes(writer.instruction))})"
        kind, how = "intermediate", f"{value} is written to memory and read back"
    how += repeats(news[0])
    reader = next((k for k in writer.consumers if library_of(k)), None) if writer else None
    if writer and reader and library_of(reader) not in map(library_of, olds):
        library = library_of(reader)
        how += (
            f", because {reader.name} is a {library} library fusion, which does not take the "
            f"{root_name(writer)}"
        )
        advice = _LIBRARY_ADVICE.get(library, "")
    elif (
        writer and writer.root.opcode in ("transpose", "tuple") and "transpose" in ledger.new.opcodes(writer)
    ):
        how += ", because a transpose ends the fusion"
    return Explanation(
        f"The work of {listed(k.name for k in olds)} lies in {counted(len(news), 'kernel')}, "
        f"{listed(k.name for k in news)}: {how}.",
        tuple(news),
        advice,
        kind,
        serving=moves,
    )


def _is_first_stage(ledger: Ledger, kernel: Kernel, olds: list[Kernel]) -> bool:
    """Split-K and two-stage reductions are deliberate: a reduction follows that was not there before."""
    if ledger.new.opcodes(kernel).isdisjoint(("dot", "reduce", "reduce-window")):
        return False
    if all(ledger.new.opcodes(k).isdisjoint(("reduce", "reduce-window")) for k in kernel.consumers):
        return False
    group = ledger.alignment.group_of_after[kernel]
    # By form, since the clones of one reduction are no further stages.
    stages = [
        len({i.form.digest for k in side for i in k.members() if i.opcode.startswith("reduce")})
        for side in (olds, group.after)
    ]
    return stages[1] > stages[0]


FUSION_SPLIT = Regression(
    "fusion-split",
    "Look for a new reader of the intermediate, a barrier or a disabled fusion pass; "
    "`hlodiff passes` names the pass.",
    _splits,
)
