"""Runs one explainer, and tells new occurrences from existing and resolved ones."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from hlodiff._align.matching import buckets
from hlodiff._explain.cache import cached_weakly
from hlodiff._explain.explainer import Defect, Explainer, Explanation, NeutralChange, Regression
from hlodiff._explain.finding import State
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import Priced

_MOST_HISTORIES = 20  # each looks at a neighbourhood instruction by instruction
_SAME_SIZE = 1.1  # a defect that moved is the one that was there, unless it grew or shrank by more

# For a resolved one, the kernels at fault are those of the build before.
Occurrence = tuple[State, Explanation]


def occurrences(explainer: Explainer, ledger: Ledger) -> Iterator[Occurrence]:
    old_partial, new_partial = ledger.old.program.module.partial, ledger.new.program.module.partial
    two_sided = ledger.alignment.two_sided
    if isinstance(explainer, Defect):
        # What is missing looks removed, so a defect is news only against a module that is whole.
        unsure = {"new": old_partial, "resolved": new_partial, "existing": False}
        for state, explanation in _defects(explainer, ledger):
            if not (two_sided and unsure[state]):
                yield state, explanation
    elif two_sided and not (old_partial or new_partial):
        if isinstance(explainer, NeutralChange) or ledger.rose:
            yield from (("new", explanation) for explanation in explainer.find(ledger))
        if isinstance(explainer, Regression) and ledger.backwards.rose:
            yield from (("resolved", explanation) for explanation in explainer.find(ledger.backwards))


def existing_defects(explainers: Iterable[Explainer], side: Priced) -> Iterator[tuple[Defect, Explanation]]:
    """The short way for two sides that are one program: nothing is new, so one side is enough."""
    opcodes = _opcodes(side)
    for defect in explainers:
        if isinstance(defect, Defect) and _may_occur(defect, opcodes):
            for found in defect.find(side):
                if not found.common:
                    yield defect, _described(defect, side, found)


@cached_weakly
def _opcodes(side: Priced) -> set[str]:
    return {form.opcode for form in side.program.module.forms}


def _may_occur(defect: Defect, opcodes: set[str]) -> bool:
    return not defect.opcodes or not opcodes.isdisjoint(defect.opcodes)


def _described(defect: Defect, side: Priced, found: Explanation) -> Explanation:
    return defect.describe(side, found) if defect.describe else found


def _found_in(defect: Defect, side: Priced, with_common: bool) -> list[Explanation]:
    if not (side.program.exists and _may_occur(defect, _opcodes(side))):
        return []
    return [found for found in defect.find(side) if with_common or not found.common]


def _defects(defect: Defect, ledger: Ledger) -> Iterator[Occurrence]:
    # A common defect counts only where it raises the cost, and one side alone cannot show that.
    two_sided = ledger.alignment.two_sided
    olds, news = (_found_in(defect, side, with_common=two_sided) for side in (ledger.old, ledger.new))
    if not (olds or news):
        return
    stayed, olds, news = paired(olds, news, lambda e: place_of(e, ledger))
    moved, olds, news = paired(olds, news, lambda e: (e.kind, e.slot))
    for old, new in moved:
        before, after = ledger.old.of(old.kernels).ns, ledger.new.of(new.kernels).ns
        if before > _SAME_SIZE * after:
            olds.append(replace(old, replaced=new.kernels))
        elif after > _SAME_SIZE * before:
            news.append(replace(new, replaced=old.kernels))
        else:
            stayed.append((old, new))
    for old, new in stayed:
        if not new.common:
            yield "existing", _described(defect, ledger.new, replace(new, replaced=old.kernels))
    news.sort(key=lambda explanation: -ledger.new.of(explanation.kernels).ns)
    for rank, new in enumerate(news):
        new = _described(defect, ledger.new, new)
        if defect.history and two_sided and rank < _MOST_HISTORIES:
            new = defect.history(ledger, new)
        yield "new", new
    for old in olds:
        yield "resolved", _described(defect, ledger.old, old)


def place_of(explanation: Explanation, ledger: Ledger) -> Hashable:
    """Equal on the two sides for one defect in one kernel group."""
    return explanation.kernels and (ledger.row_of[explanation.kernels[0]], explanation.slot)


def paired(
    olds: Sequence[Explanation], news: Sequence[Explanation], key: Callable[[Explanation], Hashable]
) -> tuple[list[tuple[Explanation, Explanation]], list[Explanation], list[Explanation]]:
    """The pairs with one key, and what is left on each side."""
    pairs = [pair for alike in buckets(olds, news, key, key) for pair in zip(*alike)]
    taken = {explanation for pair in pairs for explanation in pair}
    return pairs, [e for e in olds if e not in taken], [e for e in news if e not in taken]
