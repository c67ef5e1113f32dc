"""Side-by-side HLO: rows follow the matcher's pairs, and only tokens that differ in meaning are marked."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby

from hlodiff._align.model import Pair
from hlodiff._compare.excerpts import Excerpt, ExcerptSide, InstructionStatus
from hlodiff._ir.hashing import callee_digest
from hlodiff._ir.kernels import Kernel, is_fusion, role_of
from hlodiff._ir.model import Instruction
from hlodiff._report import limits
from hlodiff._report.budget import Budget
from hlodiff._wording import clipped, one_line

_CONTEXT = 1  # unchanged rows that stay in view on either side of a notable one
_LEAST_FOLDED = 4  # rows; the line that stands for fewer would save too little
# These keep one instruction to a few lines, whatever a dump holds.
_MOST_OPERANDS = 24
_MOST_SPANS = 200
_MOST_SETTINGS, _MOST_EQUAL_SETTINGS = 30, 3  # of a backend_config
_LONGEST_SPAN, _SPAN_ENDS = 160, 70  # characters; of a longer span only the two ends are shown
_SHORT_TEXT, _LITERAL, _LONG_TEXT = 80, 120, 200  # characters: of context, a constant, and a name or value
_KERNEL_NAME, _DIFFERING_TEXT = 40, 400  # characters: in a note, and of an attribute that is marked whole
_MOST_TOKENS = 600  # aligning two texts takes quadratic time, so longer ones are marked as a whole
_FOLDED = {"same": "unchanged", "moved": "moved but unchanged", "duplicate": "dropped as duplicate"}
_TOKEN = re.compile(r"[\w.+$-]+|.", re.DOTALL)
MarkedText = tuple[str, bool]  # text, and whether it differs


@dataclass(frozen=True, slots=True)
class HloCell:
    spans: list[MarkedText]
    note: str  # the kernel, where there are several, or where the instruction went
    moved: bool


@dataclass(frozen=True, slots=True)
class HloRow:
    status: InstructionStatus
    before: HloCell | None
    after: HloCell | None
    is_kernel: bool
    evidence: str  # the rule that paired the two
    is_notable: bool  # it shows a change or heads a kernel; the others are folded away


@dataclass(frozen=True, slots=True)
class SideBySide:
    runs: list[tuple[str, list[HloRow]]]  # what stands for the rows if they are folded away, and the rows
    budget: Budget


def side_by_side(excerpt: Excerpt) -> SideBySide:
    partner = {pair.before: pair.after for pair in excerpt.pairs if pair.before and pair.after}
    partner.update({after: before for before, after in partner.items()})
    fusions = {
        k.instruction for k in (*excerpt.before.kernels, *excerpt.after.kernels) if is_fusion(k.instruction)
    }
    pairs = sorted(excerpt.pairs, key=lambda pair: not (pair.before in fusions or pair.after in fusions))
    rows = [_row(pair, excerpt, partner, pair.before in fusions or pair.after in fusions) for pair in pairs]
    budget = Budget("the unchanged ones go first; `hlodiff show INPUT --kernel K` prints a whole kernel")
    if len(rows) > limits.HLO_ROWS:  # a kernel this large is shown without context
        most = min(limits.HLO_ROWS, sum(row.is_notable for row in rows))
        rows = budget.take(rows, most, "instruction", lambda row: not row.is_notable)
    return SideBySide(list(_runs(rows)), budget)


def _runs(rows: Sequence[HloRow]) -> Iterator[tuple[str, list[HloRow]]]:
    """Folds the long stretches that lie far from any notable row."""
    notable = [n for n, row in enumerate(rows) if row.is_notable]
    near = {n + step for n in notable for step in range(-_CONTEXT, _CONTEXT + 1)}
    for is_near, numbers in groupby(range(len(rows)), near.__contains__):
        run = [rows[n] for n in numbers]
        yield "" if is_near or len(run) < _LEAST_FOLDED else _tally(run), run


def _tally(rows: Sequence[HloRow]) -> str:
    statuses = Counter(row.status for row in rows)
    return ", ".join(f"{count} {_FOLDED[status]}" for status, count in statuses.most_common())


def _row(pair: Pair, excerpt: Excerpt, partner: Mapping[Instruction, Instruction], is_kernel: bool) -> HloRow:
    before = _cell(pair.before, pair.after, pair.before_kernel, pair.after_kernel, excerpt.before, partner)
    after = _cell(pair.after, pair.before, pair.after_kernel, pair.before_kernel, excerpt.after, partner)
    cells = [cell for cell in (before, after) if cell]
    marked = bool(pair.differences) or any(differs for cell in cells for _, differs in cell.spans)
    status: InstructionStatus
    if pair.crossed:
        status = "moved"
    elif before and after:
        status = "changed" if marked else "same"
    elif pair.before:
        status = "duplicate" if excerpt.before.marks[pair.before].status == "duplicate" else "removed"
    else:
        status = "added"
    is_notable = is_kernel or marked or status not in _FOLDED or any(cell.moved for cell in cells)
    return HloRow(status, before, after, is_kernel, pair.evidence, is_notable)


def _cell(
    own: Instruction | None,
    other: Instruction | None,
    kernel: Kernel | None,
    other_kernel: Kernel | None,
    side: ExcerptSide,
    partner: Mapping[Instruction, Instruction],
) -> HloCell | None:
    if own is None:
        return None
    spans = _spans(own, other or own, partner)
    if _is_root(own, kernel):
        fused_there = other is not None and other_kernel is not None and is_fusion(other_kernel.instruction)
        spans[:0] = [("ROOT", fused_there and not _is_root(other, other_kernel)), (" ", False)]
    mark = side.marks[own]
    several = sum(k.role == "work" for k in side.kernels) > 1
    note = (
        f"in {clipped(kernel.name, _KERNEL_NAME)}"
        if kernel and several and kernel.instruction is not own
        else ""
    )
    note = ", ".join(filter(None, (note, mark.note if mark.between_groups else "")))
    return HloCell([(one_line(text), differs) for text, differs in _merged(spans)], note, mark.between_groups)


def _is_root(instruction: Instruction | None, kernel: Kernel | None) -> bool:
    return kernel is not None and is_fusion(kernel.instruction) and kernel.root is instruction


def _spans(
    own: Instruction, other: Instruction, partner: Mapping[Instruction, Instruction]
) -> list[MarkedText]:
    """The text of `own`, marked where it differs from `other`."""
    form, theirs = own.form, other.form
    spans = [
        (f"{clipped(own.name, _LONG_TEXT)} = ", False),
        *_compared(own.shape.text, other.shape.text),
        (" ", False),
    ]
    spans += [(form.opcode, form.opcode != theirs.opcode), ("(", False)]
    if form.argument:
        spans.append((clipped(form.argument, _LITERAL), form.literal != theirs.literal))
    for number, operand in enumerate(own.operands[:_MOST_OPERANDS]):
        if number:
            spans.append((", ", False))
        spans.append((clipped(operand.name, _SHORT_TEXT), _rewired(own, other, number, partner)))
    more = len(own.operands) - _MOST_OPERANDS
    spans.append((f", and {more} more)" if more > 0 else ")", False))
    for key, written in form.attributes:
        normalized, their_normalized = form.normalized.get(key), theirs.normalized.get(key)
        if key == "backend_config" and (normalized is None or form.config()):
            spans += _config(form.config(), theirs.config())
        elif normalized == their_normalized or normalized is None:
            spans.append((f", {key}={clipped(written, _SHORT_TEXT)}", False))
        elif their_normalized is None:
            spans += [(", ", False), (f"{key}={clipped(normalized, _DIFFERING_TEXT)}", True)]
        else:
            spans += [(f", {key}=", False), *_compared(normalized, their_normalized)]
    if not is_fusion(own):
        # The bodies of loops and calls hold kernels, which have groups of their own.
        differs = role_of(own) == "work" and _bodies_differ(own, other)
        for key, callee in zip(form.callee_keys, own.callees):
            spans += [(f", {key}=", False), (clipped(callee.name, _SHORT_TEXT), differs)]
    return [span for span in spans if span[0]]


def _config(own: Mapping[str, object], other: Mapping[str, object]) -> list[MarkedText]:
    """Setting by setting and without noise, since the JSON is long and its nesting moves between releases."""
    differing = [key for key in sorted(own) if key not in other or other[key] != own[key]]
    equal = [key for key in sorted(own) if key not in differing]
    shown = [*differing, *equal[:_MOST_EQUAL_SETTINGS]][:_MOST_SETTINGS]
    spans = [(", backend_config={", False)]
    for key in sorted(shown):
        value = clipped(json.dumps(own[key], separators=(",", ":")), _LONG_TEXT)
        if len(spans) > 1:
            spans.append((", ", False))
        spans += [(f"{key.rpartition('.')[2]}=", key not in other), (value, key in differing)]
    return [*spans, (", ...}" if len(own) > len(shown) else "}", False)] if own else []


def _bodies_differ(own: Instruction, other: Instruction) -> bool:
    return (
        bool(own.callees and other.callees)
        and not is_fusion(other)
        and callee_digest(own) != callee_digest(other)
    )


def _rewired(
    own: Instruction, other: Instruction, number: int, partner: Mapping[Instruction, Instruction]
) -> bool:
    """Whether this operand is another value than on the other side. Those of a fusion have no order."""
    if own is other or is_fusion(own) or is_fusion(other):
        return False
    if number >= len(other.operands):
        return True
    mine, theirs = own.operands[number], other.operands[number]
    if partner.get(mine) is theirs or partner.get(theirs) is mine:
        return False
    if mine in partner and theirs in partner:
        return True
    # Without a counterpart it may be a clone, or lie outside the group.
    inside = mine in partner or theirs in partner or any(operand in partner for operand in own.operands)
    return inside and mine.opcode != theirs.opcode


def _compared(own: str, other: str) -> Sequence[MarkedText]:
    """`own`, with the tokens marked that `other` lacks."""
    if own == other:
        return [(clipped(own, _LONGEST_SPAN), False)]
    mine, theirs = _TOKEN.findall(own), _TOKEN.findall(other)
    if len(mine) == len(theirs):
        spans = [(token, token != their) for token, their in zip(mine, theirs)]
    elif max(len(mine), len(theirs)) > _MOST_TOKENS:
        return [(clipped(own, _DIFFERING_TEXT), True)]
    else:
        blocks = SequenceMatcher(None, mine, theirs, autojunk=False).get_opcodes()
        spans = [("".join(mine[start:end]), tag != "equal") for tag, start, end, _, _ in blocks]
    runs = _merged(spans)
    short = [(_shortened(text), differs) for text, differs in runs[:_MOST_SPANS]]
    return [*short, (" ...", False)] if len(runs) > _MOST_SPANS else short


def _shortened(text: str) -> str:
    return text if len(text) < _LONGEST_SPAN else f"{text[:_SPAN_ENDS]} ... {text[-_SPAN_ENDS:]}"


def _merged(spans: Sequence[MarkedText]) -> list[MarkedText]:
    """Joins neighbours that are both marked or both not."""
    return [("".join(text for text, _ in run), differs) for differs, run in groupby(spans, lambda s: s[1])]
