"""A whole name scope, such as a layer, that only one build has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.groups import added_kernels
from hlodiff._explain.phrases import work_name
from hlodiff._ir.kernels import Kernel, Program
from hlodiff._ledger.module import Ledger
from hlodiff._wording import counted, listed, natural_key

_LEAST_KERNELS = 3  # fewer are an added operation, not a part of the model
# Of a scope's kernels. Not all, since the compiler fuses across the boundary of a new layer.
_LEAST_ADDED_SHARE = 0.8


def _by_scope(program: Program, kernels: Iterable[Kernel]) -> dict[str, list[Kernel]]:
    """The kernels in and below each scope."""
    direct = defaultdict(list)
    for kernel in kernels:
        direct[program.scope(kernel)].append(kernel)
    below: dict[str, list[Kernel]] = defaultdict(list)
    for scope, own in direct.items():
        while scope:
            below[scope] += own
            scope = scope.rpartition("/")[0]
    return below


def _new_scopes(ledger: Ledger) -> Iterator[Explanation]:
    before, after, unmatched = ledger.before.program, ledger.after.program, added_kernels(ledger)
    if sum(not group.before for group in ledger.differing) < _LEAST_KERNELS:
        return
    counts = {scope: len(kernels) for scope, kernels in _by_scope(after, unmatched).items()}
    if max(counts.values(), default=0) < _LEAST_KERNELS:
        return
    scopes_before = _by_scope(before, before.kernels)
    candidates = [
        scope for scope, count in counts.items() if count >= _LEAST_KERNELS and scope not in scopes_before
    ]
    if not (scopes_before and candidates):
        return
    scopes_after = _by_scope(after, after.kernels)
    added = {scope for scope in candidates if counts[scope] >= _LEAST_ADDED_SHARE * len(scopes_after[scope])}
    outermost = sorted((scope for scope in added if scope.rpartition("/")[0] not in added), key=natural_key)
    if outermost:
        kernels = ledger.after.costliest_first(k for scope in outermost for k in scopes_after[scope])
        own = set(kernels)
        # Such as the optimizer's updates of its weights.
        adjoining = (k for k in unmatched if not own.isdisjoint((*k.producers, *k.consumers)))
        yield Explanation(
            f"The program has a further part, {listed(outermost)}: {counted(len(kernels), 'kernel')}, "
            f"of which the costliest is the {work_name(kernels[0])} in {kernels[0].name}.",
            kernels,
            kind="scope",
            serving=tuple(adjoining),
        )


SCOPE_ADDED = Regression(
    "scope-added", "If it is meant to be there, accept it: --accepted FILE --accept.", _new_scopes
)
