"""Changes in how operations are fused."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from hlodiff._align.matching import UNMATCHED
from hlodiff._align.model import KernelGroup
from hlodiff._align.values import Values
from hlodiff._cost.work import result_bytes
from hlodiff._explain.context import Change, Lead, Rule, repeats
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import FREE, MOVEMENT, TRANSCENDENTAL
from hlodiff._ir.updates import outputs, through_bitcasts
from hlodiff._wording import counted, listed, size

_LONG_REDUCTION = 1024  # elements for each result; below this, one thread a result is no loss
_COSTLY = TRANSCENDENTAL | {"divide", "remainder"}
_MANY_OPERATIONS = 32


def root_name(kernel: Kernel) -> str:
    root = kernel.root
    if root.opcode != "tuple":
        return root.opcode
    counts = sorted(Counter(operand.opcode for operand in root.operands).items())
    return f"tuple({listed((f'{n} {opcode}' if n > 1 else opcode for opcode, n in counts), 4)})"


def _kind(kernel: Kernel) -> str:
    return kernel.instruction.form.string("kind")


def _changed_roots(change: Change) -> Iterator[Lead]:
    for group in change.differing:
        olds, news = ([k for k in side if k.role == "work"] for side in (group.before, group.after))
        if not olds or not news or not (is_fusion(olds[-1].instruction) and is_fusion(news[-1].instruction)):
            continue
        old, new = olds[-1], news[-1]
        lasting = {*map(root_name, olds)} & {*map(root_name, news)}
        if len(olds) != len(news) and {root_name(old), root_name(new)} <= lasting:
            continue  # a split or merge in which both roots live on
        roots = f"root {root_name(old)} -> {root_name(new)}" if root_name(old) != root_name(new) else ""
        kinds = f"kind {_kind(old)} -> {_kind(new)}" if _kind(old) != _kind(new) else ""
        if what := ", ".join(filter(None, (roots, kinds))):
            message = f"{new.name}: {what}."
            if roots and old.root.opcode != "tuple":
                message += f" The old root {_fate(change, group, old, new)}."
            cost = abs(change.new.bytes(group.after) - change.old.bytes(group.before))
            yield Lead(message, (new,), cost, "hint", old=(old,), kind=what)


def _fate(change: Change, group: KernelGroup, old: Kernel, new: Kernel) -> str:
    for pair in change.alignment.own_pairs(group):
        if pair.before is old.root and pair.after and pair.after_kernel:
            if pair.after is new.root or pair.after.opcode != old.root.opcode:
                return "was replaced"
            return "is still inside it" if pair.after_kernel is new else f"is now in {pair.after_kernel.name}"
    for (was, _), (now, home) in change.alignment.crossings(group):
        if was is old.root:
            return f"is now {now.name}, " + (f"inside {home.name}" if home else "outside any fusion")
    return "is gone"


def _serial_reductions(change: Change) -> Iterator[Lead]:
    if change.new.program.backend in ("cpu", "tpu"):
        return
    for group in change.differing:
        parallel = [
            root.operands[0].shape.count
            for kernel in group.before
            if _kind(kernel) == "kInput" and is_fusion(kernel.instruction)
            for root in map(through_bitcasts, outputs(kernel.instruction.callees[0]))
            if root.opcode == "reduce" and root.operands
        ]
        serial = [kernel for kernel in group.after if parallel and _kind(kernel) == "kLoop"]
        reductions = ((k, i) for k in serial for i in k.members() if i.opcode == "reduce" and i.operands)
        for kernel, reduce in reductions:
            source = reduce.operands[0].shape
            length = source.count // max(reduce.shape.first.count, 1)
            if source.count in parallel and length >= _LONG_REDUCTION:
                yield Lead(
                    f"{reduce.name}, a reduction over {length:,} elements, "
                    f"lies in the kLoop fusion {kernel.name} (root {root_name(kernel)}) "
                    "and not at the root of a kInput fusion, so one thread computes each result.",
                    (kernel,),
                    change.new.bytes([kernel]),
                    focus=reduce,
                    kind=f"serial {source.logical}",
                )


def _splits(change: Change) -> Iterator[Lead]:
    for group in change.differing:
        olds = [k for k in group.before if k.role == "work"]
        news = [k for k in group.after if k.role == "work" and not change.new.only_moves(k)]
        if not 0 < len(olds) < len(news) or any(k.role == "control" for k in group.after):
            continue
        inner = [k for k in news if any(consumer in news for consumer in k.consumers)]
        if inner and all(_is_first_stage(change, k, olds) for k in inner):
            continue
        # The rise in traffic may have other causes, so only what the split itself adds is counted.
        stored = sum(result_bytes(k.instruction) * (1 + sum(c in news for c in k.consumers)) for k in inner)
        reads = Counter(through_bitcasts(o) for k in news for o in set(k.instruction.operands))
        reread = sum(operand.shape.bytes * (count - 1) for operand, count in reads.items())
        before = change.old.bytes(olds)
        extra = min(change.new.bytes(news) - before, int((stored + reread) * news[0].trips))
        if extra <= 0.1 * before:
            continue
        # What a library keeps in memory inside its own fusion is unknown.
        opaque = change.old.program.backend == "cpu" and any(_kind(k) == "kCustom" for k in olds)
        if inner:
            between = max(inner, key=lambda k: result_bytes(k.instruction)).instruction
            value = f"{between.shape.logical} ({size(result_bytes(between))})"
            kind, how = "intermediate", f"{value} is written to memory and read back"
        else:
            kind, how = "siblings", "each reads the shared inputs again"
        yield Lead(
            f"The work of {listed(k.name for k in olds)} lies in {counted(len(news), 'kernel')}, "
            f"{listed(k.name for k in news)}: {how}{repeats(news[0])}.",
            tuple(news),
            extra,
            "hint" if opaque else "by-net-cost",
            kind="library" if opaque else kind,
        )


def _is_first_stage(change: Change, kernel: Kernel, olds: list[Kernel]) -> bool:
    """Split-K and two-stage reductions are deliberate: a reduction follows that was not there before."""
    if change.new.opcodes(kernel).isdisjoint(("dot", "reduce", "reduce-window")):
        return False
    if all(change.new.opcodes(k).isdisjoint(("reduce", "reduce-window")) for k in kernel.consumers):
        return False
    group = change.alignment.group_of_after[kernel]
    # By form, since the clones of one reduction are no further stages.
    stages = [
        len({i.form.digest for k in side for i in k.members() if i.opcode.startswith("reduce")})
        for side in (olds, group.after)
    ]
    return stages[1] > stages[0]


def _evaluations(values: Values, kernels: list[Kernel]) -> Counter[int]:
    """How often each costly value is computed. Below a broadcast, a loop fusion computes it for each copy."""
    counts: Counter[int] = Counter()
    for kernel in kernels:
        members, is_loop_fusion = kernel.members(), _kind(kernel) == "kLoop"
        many = sum(i.opcode not in FREE and i.opcode not in MOVEMENT for i in members) >= _MANY_OPERATIONS
        spread: dict[Instruction, int] = {}
        for member in reversed(members):
            factor = spread.get(member, 1)
            if (many or member.opcode in _COSTLY) and values.computes(member) and member.shape.count > 1:
                value = values.of.get(member)
                if isinstance(value, int) and member.opcode != "constant":
                    counts[value] += int(member.shape.count * factor * kernel.trips)
            for operand in member.operands if is_loop_fusion else ():
                if member.opcode == "broadcast":
                    factor *= member.shape.count // max(operand.shape.count, 1)
                spread[operand] = max(spread.get(operand, 1), factor)
    return counts


def _duplicated_producers(change: Change) -> Iterator[Lead]:
    matching = change.alignment.matching
    if matching is None:
        return
    olds = _evaluations(matching.before, [k for g in change.differing for k in g.before if k.role == "work"])
    news = _evaluations(matching.after, [k for g in change.differing for k in g.after if k.role == "work"])
    doubled = sum(news.values()) >= 2 * sum(olds.values())
    for value, count in news.items():
        old = matching.backward[value]
        producer, holders = matching.after.instructions[value], matching.after.holders[value]
        if old == UNMATCHED or matching.before.instructions[old].shape.count != producer.shape.count:
            continue
        if producer.opcode not in _COSTLY and len(holders) <= len(matching.before.holders[old]):
            continue
        once = olds[old] or producer.shape.count * sum(int(k.trips) for k in matching.before.holders[old])
        if once and count >= 2 * once:
            where = listed(k.name for k in holders) + (", below a broadcast" if len(holders) == 1 else "")
            yield Lead(
                f"{producer.name} ({producer.opcode}, {producer.shape.logical}) is computed "
                f"{count / once:.0f} times as often, in {where}.",
                tuple(holders),
                (count - once) * producer.shape.bytes // producer.shape.count,
                "by-cost" if doubled and producer.opcode in _COSTLY else "hint",
                focus=producer,
                kind="clones" if len(holders) > 1 else "broadcast",
            )


_BARRIER = "jax.lax.optimization_barrier"
SERIAL_REDUCTION = Rule(
    "fusion-root-changed", f"Put {_BARRIER} on the result of the reduction.", changes=_serial_reductions
)
FUSION_ROOT_CHANGED = Rule(
    "fusion-root-changed",
    "A new root or kind can select another emitter, and is usually harmless. A profile tells (--profile).",
    changes=_changed_roots,
    directed=False,
    stands_alone=True,
)
FUSION_SPLIT = Rule(
    "fusion-split",
    "Look for a new reader of the intermediate, a barrier or a disabled fusion pass; "
    "`hlodiff passes` names the pass.",
    changes=_splits,
    explains_rules=("peak-memory-grew",),
)
PRODUCER_DUPLICATED = Rule(
    "producer-duplicated",
    f"Put {_BARRIER} on that value to have it computed once.",
    changes=_duplicated_producers,
)
