"""An argument that is spread over the devices in another way, which changes what each of them holds."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Difference, Explanation
from hlodiff._explain.sharding.edited import argument_name, everything, only_resharded, resharded_arguments
from hlodiff._ir.shardings import sharding_of
from hlodiff._ledger.module import Ledger, Rows
from hlodiff._wording import counted, size


def _resharded(ledger: Ledger) -> Iterator[Explanation]:
    pairs = resharded_arguments(ledger)
    if not pairs:
        return
    old, new = pairs[0]
    before, after = (sum(pair[side].shape.bytes for pair in pairs) for side in (0, 1))
    others = f", like {counted(len(pairs) - 1, 'other argument')}" if len(pairs) > 1 else ""
    held = f" Each device holds {size(after)} of that in place of {size(before)}." if before != after else ""
    changed = {parameter for _, parameter in pairs}
    own = (n for n, row in enumerate(ledger.memory_rows) if row.after and row.after.instruction in changed)
    program = ledger.new.program
    readers = [program.kernel_of[u] for u in program.module.entry.users[new] if u in program.kernel_of]
    yield Explanation(
        f"The sharding of argument {argument_name(new)} changed{others}: {sharding_of(old.form)} -> "
        f"{sharding_of(new.form)}.{held}",
        tuple(readers[:1]),
        rows=everything(ledger) if only_resharded(ledger) else Rows(memory=frozenset(own)),
    )


SHARDING_CHANGED = Difference(
    "sharding-changed",
    "If it is not intended, check how the argument is placed, and in_shardings.",
    _resharded,
)
