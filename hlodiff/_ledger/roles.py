"""Which modules are the job's work, and which run once on the side."""

from __future__ import annotations

import re
from typing import Literal

from hlodiff._align.modules import plain_name
from hlodiff._ir.model import Module
from hlodiff._ledger.module import Ledger

# `variant` is a further compile of a function that both builds have. It runs in place of the first.
Role = Literal["main", "eager", "init", "variant"]

_INIT = re.compile(r"(?:^|_)(?:init\w*|setup|(?:make|create)_(?:\w+_)?(?:state|params|model))(?:_|$)", re.I)
_INTERNAL = re.compile(r"p?jit__(?!lambda)")  # JAX's own functions, such as `_normal`
_MOST_EAGER_INSTRUCTIONS = 60  # one `jnp` call seldom lowers to more
_MOST_SEED_BYTES = 256  # random keys and a few scalars


def role_of(ledger: Ledger) -> Role:
    """An eager operation is a library's function, so all of it comes from one line of the user's."""
    name = plain_name(ledger.module_name)
    creates_state = all(_creates_state(side.program.module) for side in (ledger.old, ledger.new))
    if _INIT.search(name) and creates_state:
        return "init"
    small = max(side.program.module.size for side in (ledger.old, ledger.new)) <= _MOST_EAGER_INSTRUCTIONS
    internal = _INTERNAL.match(name)
    if not (small or internal):
        return "main"
    side = ledger.new if ledger.alignment.after.exists else ledger.old
    if len({side.program.user_line(kernel) for kernel in side.program.kernels} - {None}) > 1:
        return "main"
    return "init" if creates_state and not small else "eager"  # such as JAX's random numbers


def _creates_state(module: Module) -> bool:
    """Whether it reads little beside what it writes. A step reads its whole state, whatever it is called."""
    read = sum(parameter.shape.bytes for parameter in module.entry.parameters)
    return read <= max(_MOST_SEED_BYTES, module.entry.root.shape.bytes / 2)
