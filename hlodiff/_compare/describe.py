"""Puts what differs into words without instruction names, so that equal changes can be grouped."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence

from hlodiff._align.alignment import Alignment
from hlodiff._align.differences import ABSENT, differences, shape_differences
from hlodiff._align.model import FieldChange, KernelGroup, Pair
from hlodiff._align.value_pairs import rewired
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import FREE
from hlodiff._ir.shardings import sharding_of
from hlodiff._wording import clipped, counted, listed

# So much fits into a line or two of a report:
_MOST_CHANGES = 6  # for one kernel group
_MOST_OTHER_CHANGES = 12  # outside the kernels
_MOST_OPCODES = 5  # in one list
_VALUE_WIDTH, _TARGET_WIDTH, _VARIANT_WIDTH = 60, 40, 30  # characters
_COMMON_CONTEXT = 20  # characters that are shown before the place where two long values differ
_SHAPES_POSITION = 3  # in a group's list of changes: early enough not to be cut off
_STRUCTURAL = ("parameter", "tuple", "get-tuple-element", "fusion")
_OF_SHAPES = ("shape", "type", "layout")
_TUNING = [
    (word, re.compile(pattern))
    for word, pattern in (
        ("tile sizes", r"output_tile|block_[mnk]$|split_k$|_window_bounds$|iteration_bounds$|\.sizes$"),
        ("launch settings", r"num_(?:ctas|warps|stages)$|is_tma_allowed|is_warp_specialization"),
        ("algorithm", r"selected_algorithm|\.algorithm\.|plan_id$|autotune_workspace"),
    )
]
_ONLY_OUTSIDE_KERNELS = (
    "the kernels are the same, but their wiring, a constant, a bitcast or an unused computation differs"
)


def _worded(subject: str, difference: FieldChange) -> str:
    before, after = difference.before, difference.after
    if max(len(before), len(after)) > _VALUE_WIDTH:  # show where they start to differ
        differing = (n for n, (a, b) in enumerate(zip(before, after)) if a != b)
        same = next(differing, min(len(before), len(after)))
        if (skipped := same - _COMMON_CONTEXT) > 0:
            before, after = f"...{before[skipped:]}", f"...{after[skipped:]}"
    what = re.sub(r"backend_config\.\w+_config\.", "backend_config.", difference.what)
    return f"{subject} {what} {clipped(before, _VALUE_WIDTH)} -> {clipped(after, _VALUE_WIDTH)}".strip()


def _operation(instruction: Instruction) -> str:
    target = instruction.form.string("custom_call_target")
    return f"custom-call {clipped(target, _TARGET_WIDTH)}" if target else instruction.opcode


def _operation_in_detail(instruction: Instruction) -> str:
    normalized = instruction.form.normalized
    variant = normalized.get("fft_type") or normalized.get("direction") or instruction.shape.first.logical
    return f"{_operation(instruction)} {clipped(variant, _VARIANT_WIDTH)}"


def _tally(instructions: Iterable[Instruction], ambiguous: Container[str] = ()) -> str:
    """`ambiguous` are the operations whose name alone would not tell the two sides apart."""
    counts = Counter(
        _operation_in_detail(i) if _operation(i) in ambiguous else _operation(i)
        for i in instructions
        if i.opcode not in _STRUCTURAL
    )
    return listed((f"{n} {opcode}" if n > 1 else opcode for opcode, n in counts.most_common()), _MOST_OPCODES)


def group_changes(alignment: Alignment, group: KernelGroup) -> tuple[str, ...]:
    if not group.before or not group.after:
        kernels = group.before or group.after
        what = _tally(i for k in kernels for i in k.members()) or kernels[0].instruction.opcode
        return (f"{what} giving {clipped(kernels[-1].instruction.shape.logical, _VALUE_WIDTH)}",)
    pairs = alignment.own_pairs(group)
    changes = [
        *_fusion_changes(group),
        *_operand_changes(group),
        *_membership_changes(pairs, alignment.clones(pairs)),
        *_attribute_changes(pairs, group.before[-1]),
    ]
    changes[_SHAPES_POSITION:_SHAPES_POSITION] = _shape_changes(pairs)
    changes = list(dict.fromkeys([*changes, *_tuning_changes(pairs)]))
    if len(changes) > _MOST_CHANGES:
        changes[_MOST_CHANGES - 1 :] = [counted(len(changes) - _MOST_CHANGES + 1, "more difference")]
    if changes:
        return tuple(changes)
    if group.status == "changed":
        return ("the same operations, wired differently",)
    return ("the same operations in other kernels",)


def _fusion_changes(group: KernelGroup) -> Iterator[str]:
    before, after = group.before[-1], group.after[-1]
    if (
        is_fusion(before.instruction)
        and is_fusion(after.instruction)
        and before.root.opcode != after.root.opcode
    ):
        yield f"root {before.root.opcode} -> {after.root.opcode}"
    if group.status == "changed" and is_fusion(before.instruction) != is_fusion(after.instruction):
        yield " -> ".join(
            f"{k.instruction.form.string('kind')} fusion" if is_fusion(k.instruction) else "unfused"
            for k in (before, after)
        )


def _operand_changes(group: KernelGroup) -> Iterator[str]:
    """For an operation that is written alike, such as a matmul with a longer contraction."""
    before, after = group.before[-1].instruction, group.after[-1].instruction
    if group.status == "changed" and not is_fusion(before) and before.form.digest == after.form.digest:
        for number, (first, second) in enumerate(zip(before.operands, after.operands)):
            for difference in shape_differences(first.shape, second.shape):
                yield _worded(f"operand {number}", difference)


def _membership_changes(pairs: Sequence[Pair], clones: Container[Instruction]) -> Iterator[str]:
    gained = [p.after for p in pairs if p.after and not p.before]
    lost = [p.before for p in pairs if p.before and not p.after]
    both = {_operation(i) for i in gained if i.opcode not in FREE} & {_operation(i) for i in lost}
    for verb, more, alone in (("gains", "more", gained), ("loses", "fewer", lost)):
        if tally := _tally((i for i in alone if i not in clones), both):
            yield f"{verb} {tally}"
        if cloned := sum(i in clones and i.opcode not in _STRUCTURAL for i in alone):
            yield counted(cloned, f"{more} cloned operation")


def _attribute_changes(pairs: Sequence[Pair], before: Kernel) -> Iterator[str]:
    for pair in reversed(pairs):
        for difference in pair.differences:
            assert pair.before is not None
            if difference.what == "opcode":
                if pair.before is not before.root or not is_fusion(
                    before.instruction
                ):  # else reported as the root
                    yield _worded("", difference)
            elif difference.what not in _OF_SHAPES and not _tuning(difference):
                yield _worded(pair.before.opcode, difference)


def _tuning(difference: FieldChange) -> str:
    """The word for a setting that the autotuner or an emitter chose. Empty for any other."""
    if not difference.what.startswith("backend_config."):
        return ""
    return next((word for word, pattern in _TUNING if pattern.search(difference.what)), "")


def _tuning_changes(pairs: Sequence[Pair]) -> Iterator[str]:
    tuned = [d for pair in reversed(pairs) for d in pair.differences if _tuning(d)]
    if len(tuned) == 1:
        name = tuned[0].what.removeprefix("backend_config.").split(".")[-2:]
        yield _worded("tuned differently:", FieldChange(".".join(name), tuned[0].before, tuned[0].after))
    elif tuned:
        yield f"tuned differently ({', '.join(sorted(set(map(_tuning, tuned))))})"


def _in_element(pair: Pair, difference: FieldChange) -> FieldChange:
    """Of two tuples, the largest element that differs."""
    assert pair.before and pair.after
    befores, afters = pair.before.shape.elements, pair.after.shape.elements
    if len(befores) != len(afters):
        shapes = pair.before.shape, pair.after.shape
        words = (counted(len(s.elements), "output") if len(s.elements) > 2 else s.logical for s in shapes)
        return FieldChange(difference.what, *words)
    differing = [n for n, (before, after) in enumerate(zip(befores, afters)) if before != after]
    if not differing:
        return difference
    number = max(differing, key=lambda n: max(befores[n].bytes, afters[n].bytes))
    (inner,) = shape_differences(befores[number], afters[number])
    return FieldChange(f"{inner.what} of element {number}", inner.before, inner.after)


def _shape_changes(pairs: Sequence[Pair]) -> Iterator[str]:
    """One of each kind, since a new shape runs through a whole fusion."""
    by_kind: dict[str, list[FieldChange]] = {}
    for pair in reversed(pairs):
        for difference in pair.differences:
            if difference.what in _OF_SHAPES:
                by_kind.setdefault(difference.what, []).append(_in_element(pair, difference))
    for first, *others in by_kind.values():
        yield _worded("", first) + (f" and {len(others)} more" if others else "")


def other_changes(alignment: Alignment) -> tuple[str, ...]:
    """What differs outside the kernels. For two modules with different hashes, something always shows."""
    before, after = alignment.before.module, alignment.after.module
    if not alignment.two_sided or before.hash == after.hash:
        return ()
    found = list(dict.fromkeys(_outside(alignment)))
    if len(found) > _MOST_OTHER_CHANGES:
        found[_MOST_OTHER_CHANGES:] = [counted(len(found) - _MOST_OTHER_CHANGES, "more difference")]
    if not found and all(group.status == "same" for group in alignment.groups):
        return (_ONLY_OUTSIDE_KERNELS,)
    return tuple(found)


def _outside(alignment: Alignment) -> Iterator[str]:
    before, after = alignment.before.module, alignment.after.module
    for key in sorted(before.normalized.keys() | after.normalized.keys()):
        was, now = before.normalized.get(key, ABSENT), after.normalized.get(key, ABSENT)
        if was != now:
            yield _worded("header", FieldChange(key, was, now))
    counts = len(before.entry.parameters), len(after.entry.parameters)
    if counts[0] != counts[1]:
        yield f"parameters {counts[0]} -> {counts[1]}"
    by_kind: dict[str, list[str]] = {}
    for before_parameter, after_parameter in alignment.parameter_pairs().items():
        for difference in differences(before_parameter, after_parameter):
            words = [str(sharding_of(parameter.form)) for parameter in (before_parameter, after_parameter)]
            if difference.what == "sharding" and words[0] != words[1]:
                difference = FieldChange("sharding", *words)
            by_kind.setdefault(difference.what, []).append(
                _worded(f"parameter {after_parameter.form.argument}", difference)
            )
    for first, *others in by_kind.values():
        yield first + (f", and {counted(len(others), 'more parameter')}" if others else "")
    if before.entry.root.shape != after.entry.root.shape:
        yield _worded("", FieldChange("result", before.entry.root.shape.text, after.entry.root.shape.text))
    if all(group.status == "same" for group in alignment.groups):
        for before_leaf, after_leaf, _ in alignment.swapped_constants():
            yield from (_worded(before_leaf.opcode, d) for d in differences(before_leaf, after_leaf))
        for reader in rewired(alignment.matching)[:_MOST_OTHER_CHANGES] if alignment.matching else ():
            line = after.sources.user_line(reader.metadata)
            yield f"{reader.name} reads other operands" + (f" ({line})" if line else "")
