"""Which modules are the job's work, and which run once on the side."""

from __future__ import annotations

import re
from typing import Literal

from hlodiff._align.modules import plain_name
from hlodiff._ir.model import Module
from hlodiff._ledger.module import Ledger

# `variant` is a further compile of a function that both builds have. It runs in place of the first.
ModuleRole = Literal["main", "eager", "init", "variant"]

_INIT = re.compile(r"(?:^|_)(?:init\w*|setup|(?:make|create)_(?:\w+_)?(?:state|params|model))(?:_|$)", re.I)
_INTERNAL = re.compile(r"p?jit__(?!lambda)")  # JAX's own functions, such as `_normal`
_MOST_EAGER_INSTRUCTIONS = 60  # one `jnp` call seldom lowers to more
_MOST_READ_SHARE = 0.5  # of what it writes; a step reads at least as much as it writes
_MOST_SEED_BYTES = 256  # random keys and a few scalars


def module_role(ledger: Ledger) -> ModuleRole:
    """`init` if it only creates state; `eager` if it is small or JAX's own, and from one source line."""
    name = plain_name(ledger.module_name)
    modules = ledger.before.program.module, ledger.after.program.module
    if _INIT.search(name) and all(map(_creates_state, modules)):
        return "init"
    small = max(modules[0].size, modules[1].size) <= _MOST_EAGER_INSTRUCTIONS
    if not (small or _INTERNAL.match(name)):
        return "main"
    program = (ledger.after if ledger.alignment.after.exists else ledger.before).program
    if program.has_lines and len(set(map(program.user_line, program.kernels)) - {None}) > 1:
        return "main"
    # Such as JAX's random numbers.
    return "init" if not small and all(map(_creates_state, modules)) else "eager"


def _creates_state(module: Module) -> bool:
    """Whether it reads little beside what it writes. A step reads its whole state, whatever it is called."""
    read = sum(parameter.shape.bytes for parameter in module.entry.parameters)
    return read <= max(_MOST_SEED_BYTES, module.entry.root.shape.bytes * _MOST_READ_SHARE)
