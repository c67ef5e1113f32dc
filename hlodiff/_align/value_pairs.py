"""The matched values of two whole programs, as instructions."""

from __future__ import annotations

from hlodiff._align.differences import differences
from hlodiff._align.matching import UNMATCHED, Matching
from hlodiff._align.model import Pair
from hlodiff._ir.kernels import Kernel
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import COMMUTATIVE, ELEMENTWISE

_INPUT_LABELS = ("constant", "parameter")
_NONCOMMUTATIVE = ELEMENTWISE - COMMUTATIVE - {"compare"}


def changed_values(matching: Matching) -> list[Pair]:
    """The values that differ, lack a counterpart, or lie in kernels that differ."""
    before, after, pairs = matching.before, matching.after, []
    for a, b in enumerate(matching.forward):
        old, kernel = before.instructions[a], before.kernels[a]
        if b != UNMATCHED and before.details[a] == after.details[b]:
            other = after.kernels[b]
            if kernel is other or (kernel and other and kernel.digest == other.digest):
                continue
        if not before.is_instruction(a):
            continue
        if b == UNMATCHED or not after.is_instruction(b):
            pairs.append(Pair(old, None, kernel, None, ""))
        else:
            new = after.instructions[b]
            pairs.append(
                Pair(old, new, kernel, after.kernels[b], matching.evidence[a], differences(old, new))
            )
    for b, a in enumerate(matching.backward):
        if (a == UNMATCHED or not before.is_instruction(a)) and after.is_instruction(b):
            pairs.append(Pair(None, after.instructions[b], None, after.kernels[b], ""))
    return pairs


def parameter_pairs(matching: Matching) -> dict[Instruction, Instruction]:
    before, after = matching.before, matching.after
    partners = ((a, matching.forward[a]) for a in before.parameters)
    return {
        before.instructions[a]: after.instructions[b]
        for a, b in partners
        if b != UNMATCHED and after.labels[b] == "parameter"
    }


def swapped_constants(matching: Matching) -> list[tuple[Instruction, Instruction, Kernel | None]]:
    """Where an operation takes another constant, or trades one for a parameter; with its kernel.

    Clones of a constant are one value, so this looks at each use and not at how the constants are paired.
    """
    before, after = matching.before, matching.after
    found = {}
    for user in sorted(
        {u for a, label in enumerate(before.labels) if label in _INPUT_LABELS for u in before.users[a]}
    ):
        partner = matching.forward[user]
        if partner == UNMATCHED or len(before.operands[user]) != len(after.operands[partner]):
            continue
        olds, news = before.operands[user], after.operands[partner]
        present, kept = set(news), {matching.forward[a] for a in olds}
        spare = next((b for b in news if b not in kept), None)  # the operands may also have swapped
        for a, in_place in zip(olds, news):
            own = matching.forward[a]
            if before.labels[a] not in _INPUT_LABELS or (
                own in present and before.details[a] == after.details[own]
            ):
                continue
            b = own if own in present else in_place if in_place not in kept else spare
            if b is not None and after.labels[b] in _INPUT_LABELS:
                old, new = before.instructions[a], after.instructions[b]
                if old.form.literal != new.form.literal:
                    found[old, new] = after.kernels[partner]
    return [(old, new, kernel) for (old, new), kernel in found.items()]


def rewired(matching: Matching) -> list[Instruction]:
    """The new instructions that read other values than their counterparts, or the same in another order."""
    after = matching.after
    return [
        after.instructions[b]
        for a, b in enumerate(matching.forward)
        if b != UNMATCHED
        and tuple(matching.forward[v] for v in matching.before.operands[a]) != after.operands[b]
    ]


def with_swapped_operands(matching: Matching) -> set[Kernel | None]:
    """The new kernels that take the same values in another order where that matters: `b - a` for `a - b`."""
    before, after, found = matching.before, matching.after, set()
    partner = matching.forward.__getitem__
    for a in [a for a, label in enumerate(before.labels) if label in _NONCOMMUTATIVE]:
        if (b := partner(a)) != UNMATCHED and after.labels[b] in _NONCOMMUTATIVE:
            mapped = tuple(map(partner, before.operands[a]))
            if mapped != after.operands[b] and sorted(mapped) == sorted(after.operands[b]):
                found.add(after.kernels[b])
    return found


def outputs_now(matching: Matching) -> dict[tuple[int, ...], Instruction]:
    """By the tuple index that an output had before, what gives it now."""
    old_root, new_root = (values.program.module.entry.root for values in (matching.before, matching.after))
    old_paths, new_paths = ([path for path, _ in root.shape.leaves()] for root in (old_root, new_root))
    if len(old_paths) != len(matching.before.outputs):
        return {}
    first_path_of = dict(reversed(list(zip(matching.after.outputs, new_paths))))
    found = {}
    for path, output in zip(old_paths, matching.before.outputs):
        if (partner := matching.forward[output]) in first_path_of:
            result = new_root
            for step in first_path_of[partner]:
                if result.opcode == "tuple" and step < len(result.operands):
                    result = result.operands[step]
            found[path] = result
    return found
