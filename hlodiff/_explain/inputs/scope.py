"""A whole name scope, such as a layer, that only one build has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, Regression
from hlodiff._explain.phrases import work_name
from hlodiff._ir.kernels import Kernel
from hlodiff._ledger.module import Ledger
from hlodiff._ledger.pricing import Priced
from hlodiff._wording import counted, listed, natural_key

_LEAST_KERNELS = 3
_NEARLY_ALL = 0.8  # where a new layer joins the old ones, the compiler fuses across


def _by_scope(side: Priced) -> dict[str, list[Kernel]]:
    """The kernels in and below each scope."""
    direct = defaultdict(list)
    for kernel in side.program.kernels:
        direct[side.program.scope(kernel)].append(kernel)
    below: dict[str, list[Kernel]] = defaultdict(list)
    for scope, kernels in direct.items():
        while scope:
            below[scope] += kernels
            scope = scope.rpartition("/")[0]
    return below


def _new_scopes(ledger: Ledger) -> Iterator[Explanation]:
    if sum(not group.before for group in ledger.differing) < _LEAST_KERNELS:
        return
    olds, news, group_of = _by_scope(ledger.old), _by_scope(ledger.new), ledger.alignment.group_of_after
    added = {
        scope
        for scope, kernels in news.items()
        if scope not in olds
        and sum(not group_of[k].before for k in kernels) >= max(_LEAST_KERNELS, _NEARLY_ALL * len(kernels))
    }
    outermost = sorted((scope for scope in added if scope.rpartition("/")[0] not in added), key=natural_key)
    if olds and outermost:
        kernels = ledger.new.dearest_first(k for scope in outermost for k in news[scope])
        # Such as the optimizer's updates of its weights.
        beside = [k for group in ledger.differing if not group.before for k in group.after]
        own = set(kernels)
        yield Explanation(
            f"The program has a further part, {listed(outermost)}: {counted(len(kernels), 'kernel')}, "
            f"of which the dearest is the {work_name(kernels[0])} in {kernels[0].name}.",
            kernels,
            kind="scope",
            serving=tuple(k for k in beside if not own.isdisjoint((*k.producers, *k.consumers))),
        )


SCOPE_ADDED = Regression(
    "scope-added", "If it is meant to be there, accept it: --accepted FILE --accept.", _new_scopes
)
