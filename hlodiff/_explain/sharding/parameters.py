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
        (old, new)
        for old, new in ledger.alignment.parameter_pairs().items()
        if old.form.meaning.get("sharding") != new.form.meaning.get("sharding")
        and whole_count(old) == whole_count(new)
        and (sharding_of(old.form).ways or sharding_of(new.form).ways)
    ]
    return sorted(pairs, key=lambda pair: -max(parameter.shape.bytes for parameter in pair))
