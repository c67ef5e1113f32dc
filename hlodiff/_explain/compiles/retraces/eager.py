"""Tells JAX's own operations from the user's jitted functions."""

from __future__ import annotations

import re

from hlodiff._ir.model import Module

_JAX_OPERATIONS = re.compile(
    r"_(?:normal|uniform|randint|threefry|where|mean|reduce|one_hot|take|pad)\w*|add"
    r"|broadcast_in_dim|concatenate|convert_element_type|copy|dynamic_slice|gather|iota"
    r"|multiply|reshape|slice|squeeze|stage|subtract|transpose|true_divide"
)


def is_operation(module: Module) -> bool:
    """JAX compiles each operation that runs outside jit as a module of its own."""
    function = module.name.removeprefix("jit_")
    function_names = [table for table in module.sources.tables if table.startswith("FunctionNames")]
    if any(f'"{function}"' in table for table in function_names):
        return False  # the user's own function has this name
    return module.size == 1 or bool(_JAX_OPERATIONS.fullmatch(function))
