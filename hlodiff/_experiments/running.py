"""Runs a recompiled module on the CPU, with generated inputs."""

from __future__ import annotations

import os
import re
from typing import Any

from hlodiff._experiments.compiler import CompileError, Compiler, Trial
from hlodiff._experiments.recipe import Recipe
from hlodiff._ir.model import Module
from hlodiff._ir.shape import Shape, element_bits

# The least times of two runs of one program differ by less, even on a busy machine.
CLEAR_SLOWDOWN = 1.3
_SECONDS_OF_CALLS = 1.0  # after the third call, more are made only within this time
_USUAL_INDEX_RANGE = 32  # for integers that index no table; small, in case they count trips
_MEMORY_PER_ARGUMENT_BYTE = 4  # the arguments are held twice, and the program needs room too
_HOST_OPCODES = ("infeed", "outfeed", "send", "recv")
_DTYPES = {"pred": "bool_", "bf16": "bfloat16", "c64": "complex64", "c128": "complex128"}
_KINDS = {"s": "int", "u": "uint", "f": "float"}
_INDEXED_DIMENSIONS = {"gather": "start_index_map", "scatter": "scatter_dims_to_operand_dims"}
# Rounding in another order stays within these. A long sum in a worse order can move by 0.2%.
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-4, 2e-2


def run(compiler: Compiler, recipe: Recipe, limit: int | None = None) -> Trial:
    """Compiles and runs. Raises CompileError, with the reason, for a module that cannot be run."""
    module = recipe.module
    if recipe.target.backend != "cpu":
        raise CompileError(f"it is for a {recipe.target.backend.upper()}")
    for form in module.forms:
        if "callback" in form.string("custom_call_target") or form.opcode in _HOST_OPCODES:
            raise CompileError("it calls back into the program that made it")
    shapes = [shape for parameter in module.entry.parameters for _, shape in parameter.shape.leaves()]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if _MEMORY_PER_ARGUMENT_BYTE * sum(shape.bytes for shape in shapes) > memory:
        raise CompileError("its arguments are too large for this machine")
    indices = _index_range(module)
    arguments = [_argument(shape, indices) for shape in shapes]
    return compiler.compile(recipe, run={"arguments": arguments, "seconds": _SECONDS_OF_CALLS}, limit=limit)


def _argument(shape: Shape, indices: int) -> dict[str, Any]:
    kind = shape.element_type
    plain = re.fullmatch(r"([suf])(8|16|32|64)", kind)
    if not (plain or kind in _DTYPES):
        raise CompileError(f"no inputs of type {kind} can be made for it")
    below = 0  # the end of the range of integers; 0 asks for floats
    if kind == "pred":
        below = 2
    elif kind[0] in "su":
        below = min(indices, 1 << element_bits(kind) - 1)
    dtype = _KINDS[plain[1]] + plain[2] if plain else _DTYPES[kind]
    return {"dtype": dtype, "shape": shape.dimensions, "below": below}


def _index_range(module: Module) -> int:
    """Integer arguments may be indices. They should cover the smallest table, and stay inside it."""
    extents = [
        table[dimension]
        for body in module.computations.values()
        for i in body.instructions
        if i.opcode in _INDEXED_DIMENSIONS and (table := i.operands[0].shape.dimensions)
        for dimension in i.form.integers(_INDEXED_DIMENSIONS[i.opcode])
        if dimension < len(table) and table[dimension] > 1
    ]
    return min(extents, default=_USUAL_INDEX_RANGE)


def has_comparable_outputs(trial: Trial) -> bool:
    """Outputs that are all zero or not finite would equal those of many a wrong program."""
    import numpy

    with numpy.load(trial.outputs) as outputs:
        return any(bool((numpy.isfinite(values) & (values != 0)).any()) for values in outputs.values())


def same_outputs(first: Trial, second: Trial, module: Module) -> bool:
    import numpy

    coarse = any(form.shape.element_type in ("bf16", "f16") for form in module.forms)
    tolerance = _HALF_PRECISION_TOLERANCE if coarse else _TOLERANCE
    with numpy.load(first.outputs) as expected, numpy.load(second.outputs) as got:
        for a, b in zip(expected.values(), got.values()):
            if a.shape != b.shape:
                return False
            if a.dtype.kind not in "fc":
                if (a != b).any():
                    return False
                continue
            # An element that cancels to nearly nothing is held to the scale of its array.
            sizes = numpy.abs(a[numpy.isfinite(a)]).astype("float64")
            absolute = tolerance * sizes.mean() if sizes.size else 0
            if not numpy.allclose(b, a, rtol=tolerance, atol=absolute, equal_nan=True):
                return False
        return len(expected) == len(got)
