"""An argument that is spread over the devices in another way, which changes what each of them holds."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, NeutralChange
from hlodiff._explain.groups import memory_rows_of
from hlodiff._explain.input_program import input_of
from hlodiff._explain.sharding.edited import all_changed_rows, only_resharded
from hlodiff._explain.sharding.parameters import argument_name, resharded_arguments
from hlodiff._ir.model import Instruction
from hlodiff._ir.shardings import Sharding, sharding_of
from hlodiff._ledger.module import Ledger, RowSet
from hlodiff._ledger.pricing import PricedProgram
from hlodiff._wording import counted, size


def _named_sharding(side: PricedProgram, parameter: Instruction) -> Sharding:
    """Only the input program keeps the names of the mesh's axes."""
    given, number = input_of(side), int(parameter.form.argument)
    same_list = given and len(given.entry.parameters) == len(side.program.module.entry.parameters)
    asked = sharding_of(given.entry.parameters[number].form) if given and same_list else None
    return asked if asked and asked.text else sharding_of(parameter.form)


def _resharded(ledger: Ledger) -> Iterator[Explanation]:
    pairs = resharded_arguments(ledger)
    if not pairs:
        return
    before, after = pairs[0]
    was, now = (sum(pair[side].shape.bytes for pair in pairs) for side in (0, 1))
    others = f", like {counted(len(pairs) - 1, 'other argument')}" if len(pairs) > 1 else ""
    held = f" Each device holds {size(now)} of that in place of {size(was)}." if was != now else ""
    own = memory_rows_of(ledger, {parameter for _, parameter in pairs})
    program = ledger.after.program
    readers = [program.kernel_of[u] for u in program.module.entry.users[after] if u in program.kernel_of]
    change = " -> ".join(
        str(_named_sharding(side, parameter))
        for side, parameter in ((ledger.before, before), (ledger.after, after))
    )
    yield Explanation(
        f"The sharding of argument {argument_name(after)} changed{others}: {change}.{held}",
        tuple(readers[:1]),
        rows=all_changed_rows(ledger) if only_resharded(ledger) else RowSet(memory=own),
    )


SHARDING_CHANGED = NeutralChange(
    "sharding-changed",
    "If it is not intended, check how the argument is placed, and in_shardings.",
    _resharded,
)
