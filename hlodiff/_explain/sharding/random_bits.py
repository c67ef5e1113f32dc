"""Random numbers, which only one of jax's generators can make shard by shard."""

from __future__ import annotations

import re

from hlodiff._ir.model import Instruction
from hlodiff._ir.sources import op_name

_RANDOM = re.compile(
    r"threefry|rng.bit.generator|random_bits|jit\(_(?:uniform|bernoulli|randint|normal\w*)\)"
)
RANDOM_ADVICE = (
    "Use threefry keys with jax_threefry_partitionable on, so that each device makes only its own."
)


def is_random(instruction: Instruction) -> bool:
    names = instruction.opcode, instruction.form.string("custom_call_target"), op_name(instruction.metadata)
    return any(map(_RANDOM.search, names))
