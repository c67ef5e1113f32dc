"""Runs one explainer, and tells new occurrences from existing and resolved ones."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from hlodiff._align.matching import buckets
from hlodiff._explain.explainer import Defect, Difference, Explainer, Explanation, Regression
from hlodiff._explain.finding import State
from hlodiff._ledger.module import Ledger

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
        yield from (o for o in _defects(explainer, ledger) if not (two_sided and unsure[o[0]]))
    elif two_sided and not (old_partial or new_partial):
        if isinstance(explainer, Difference) or ledger.rose:
            yield from (("new", explanation) for explanation in explainer.find(ledger))
        if isinstance(explainer, Regression) and ledger.backwards.rose:
            yield from (("resolved", explanation) for explanation in explainer.find(ledger.backwards))


def _defects(defect: Defect, ledger: Ledger) -> Iterator[Occurrence]:
    olds, news = (list(defect.find(side)) if side.program.exists else [] for side in (ledger.old, ledger.new))
    if not ledger.alignment.two_sided:  # nothing shows that a common one has made anything dearer
        olds, news = (
            [explanation for explanation in side if not explanation.common] for side in (olds, news)
        )
    if not (olds or news):
        return
    stayed, olds, news = paired(olds, news, lambda e: place_of(e, ledger))
    yield from (("existing", replace(new, replaced=old.kernels)) for old, new in stayed)
    moved, olds, news = paired(olds, news, lambda e: (e.kind, e.slot))
    for old, new in moved:
        before, after = ledger.old.of(old.kernels).ns, ledger.new.of(new.kernels).ns
        if before > _SAME_SIZE * after:
            olds.append(replace(old, replaced=new.kernels))
        elif after > _SAME_SIZE * before:
            news.append(replace(new, replaced=old.kernels))
        else:
            yield "existing", replace(new, replaced=old.kernels)
    news.sort(key=lambda explanation: -ledger.new.of(explanation.kernels).ns)
    for rank, new in enumerate(news):
        told = ledger.alignment.two_sided and rank < _MOST_HISTORIES
        yield "new", defect.history(ledger, new) if defect.history and told else new
    yield from (("resolved", old) for old in olds)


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
