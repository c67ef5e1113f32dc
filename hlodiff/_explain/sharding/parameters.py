"""The arguments of a partitioned module."""

from __future__ import annotations

import math

from hlodiff._ir.model import Instruction
from hlodiff._ir.shardings import sharding_of
from hlodiff._ir.sources import op_name
from hlodiff._ledger.module import Ledger
from hlodiff._wording import clipped

_MOST_CHARACTERS = 60  # an argument's name is its whole path in a pytree


def argument_name(parameter: Instruction) -> str:
    return clipped(op_name(parameter.metadata).replace("\\'", "'"), _MOST_CHARACTERS) or parameter.name


def whole_count(parameter: Instruction) -> int:
    """Of an argument of a partitioned module, over all devices."""
    return parameter.shape.count * math.prod(sharding_of(parameter.form).ways)


def resharded_arguments(ledger: Ledger) -> list[tuple[Instruction, Instruction]]:
    """The arguments that are spread over the devices in another way, the largest first."""
    pairs = [
        (before, after)
        for before, after in ledger.alignment.parameter_pairs().items()
        if before.form.normalized.get("sharding") != after.form.normalized.get("sharding")
        and whole_count(before) == whole_count(after)
        and (sharding_of(before.form).ways or sharding_of(after.form).ways)
    ]
    return sorted(pairs, key=lambda pair: -max(parameter.shape.bytes for parameter in pair))
