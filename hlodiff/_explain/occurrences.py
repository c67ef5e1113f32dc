"""Runs one explainer, and tells new occurrences from existing and resolved ones."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from hlodiff._align.matching import buckets
from hlodiff._explain.cache import cached_weakly
from hlodiff._explain.explainer import Defect, Explainer, Explanation, NeutralChange, Regression
from hlodiff._explain.finding import State
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import PricedProgram

_MOST_HISTORIES = 20  # new occurrences of one defect, the costliest: `add_history` is slow
_SAME_COST_FACTOR = 1.1  # a defect in another kernel group is the same one, if its time is within this

# For a resolved one, the kernels at fault are those of the build before.
Occurrence = tuple[State, Explanation]


def occurrences(explainer: Explainer, ledger: Ledger) -> Iterator[Occurrence]:
    if isinstance(explainer, Defect):
        for state, explanation in _defects(explainer, ledger):
            if can_tell(state, ledger):
                yield state, explanation
    elif ledger.alignment.two_sided and both_whole(ledger):
        if isinstance(explainer, NeutralChange) or ledger.rose:
            yield from (("new", explanation) for explanation in explainer.find(ledger))
        if isinstance(explainer, Regression) and ledger.backwards.rose:
            yield from (("resolved", explanation) for explanation in explainer.find(ledger.backwards))


def both_whole(ledger: Ledger) -> bool:
    return not (ledger.before.program.module.partial or ledger.after.program.module.partial)


def can_tell(state: State, ledger: Ledger) -> bool:
    """A partial module may have a defect in the part that is missing, so its absence there shows nothing."""
    if state == "existing" or not ledger.alignment.two_sided:
        return True
    return not (ledger.before if state == "new" else ledger.after).program.module.partial


def existing_defects(defects: Iterable[Defect], side: PricedProgram) -> Iterator[tuple[Defect, Explanation]]:
    """The short way for two sides that are one program: nothing is new, so one side is enough."""
    opcodes = _opcodes(side)
    for defect in defects:
        if _may_occur(defect, opcodes):
            for found in defect.find(side):
                if not found.common:
                    yield defect, found


def _may_occur(defect: Defect, opcodes: set[str]) -> bool:
    return not defect.opcodes or not opcodes.isdisjoint(defect.opcodes)


@cached_weakly
def _opcodes(side: PricedProgram) -> set[str]:
    return {form.opcode for form in side.program.module.forms}


def _found_in(defect: Defect, side: PricedProgram, with_common: bool) -> list[Explanation]:
    if not (side.program.exists and _may_occur(defect, _opcodes(side))):
        return []
    return [found for found in defect.find(side) if with_common or not found.common]


def _defects(defect: Defect, ledger: Ledger) -> Iterator[Occurrence]:
    # A common defect counts only where it raises the cost, and one side alone cannot show that.
    two_sided = ledger.alignment.two_sided
    resolved, added = (
        _found_in(defect, side, with_common=two_sided) for side in (ledger.before, ledger.after)
    )
    if not (resolved or added):
        return
    stayed, resolved, added = paired(resolved, added, lambda e: place_of(e, ledger))
    moved, resolved, added = paired(resolved, added, lambda e: (e.kind, e.slot))
    for before, after in moved:
        ns_before, ns_after = ledger.before.of(before.kernels).ns, ledger.after.of(after.kernels).ns
        if ns_before > _SAME_COST_FACTOR * ns_after:
            resolved.append(replace(before, replaced=after.kernels))
        elif ns_after > _SAME_COST_FACTOR * ns_before:
            added.append(replace(after, replaced=before.kernels))
        else:
            stayed.append((before, after))
    for before, after in stayed:
        if not after.common:
            yield "existing", replace(after, replaced=before.kernels)
    added.sort(key=lambda explanation: -ledger.after.of(explanation.kernels).ns)
    for rank, explanation in enumerate(added):
        if defect.add_history and two_sided and rank < _MOST_HISTORIES:
            explanation = defect.add_history(ledger, explanation)
        yield "new", explanation
    for explanation in resolved:
        yield "resolved", explanation


def place_of(explanation: Explanation, ledger: Ledger) -> Hashable:
    """Equal on the two sides for one defect in one kernel group."""
    return explanation.kernels and (ledger.row_of[explanation.kernels[0]], explanation.slot)


def paired(
    before: Sequence[Explanation], after: Sequence[Explanation], key: Callable[[Explanation], Hashable]
) -> tuple[list[tuple[Explanation, Explanation]], list[Explanation], list[Explanation]]:
    """The pairs with one key, and what is left on each side."""
    pairs = [pair for alike in buckets(before, after, key, key) for pair in zip(*alike)]
    taken = {explanation for pair in pairs for explanation in pair}
    return pairs, [e for e in before if e not in taken], [e for e in after if e not in taken]
