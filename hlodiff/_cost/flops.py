"""How much arithmetic an instruction does. A multiply and an add are two; a transcendental is one."""

from __future__ import annotations

import math
import re

from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import ELEMENTWISE, heavy_work

# Multiples of n^3, for a matrix of n by n. The iterative ones are rough.
_FACTORIZATIONS = (
    (re.compile("potrf|cholesky"), 1 / 3),
    (re.compile("getrf"), 2 / 3),
    (re.compile("geqrf|orgqr|ungqr"), 4 / 3),
    (re.compile("syev|heev|gesdd|gesvd|geev"), 10),
)
_FFT_FLOPS = 5  # times n log2(n): the usual count for a radix-2 transform
_ATTENTION_MATMULS, _ATTENTION_BACKWARD_MATMULS = 2, 5  # each of the queries against every key


def flops(instruction: Instruction) -> int:
    form, operands = instruction.form, instruction.operands
    if form.opcode in ELEMENTWISE or form.opcode == "convert":
        return form.shape.count
    if not operands:
        return 0
    if form.opcode in ("reduce", "select-and-scatter"):
        return operands[0].shape.count
    if form.opcode == "reduce-window":
        return form.shape.count * math.prod(window(instruction, "size"))
    if form.opcode == "scatter":
        return operands[-1].shape.count
    work = heavy_work(form)
    if work is None:
        return 0
    if work == "fft":
        length = math.prod(form.integers("fft_length"))
        return int(
            _FFT_FLOPS * max(form.shape.first.count, operands[0].shape.count) * math.log2(max(length, 1))
        )
    formula = _OF_TWO_OPERANDS.get(work) if len(operands) > 1 else None
    return formula(instruction) if formula else _factorization_flops(instruction)


def contracting_dimensions(matmul: Instruction) -> list[int]:
    """Of the left operand."""
    form, rank = matmul.form, len(matmul.operands[0].shape.dimensions)
    if form.opcode != "custom-call":
        return [d for d in form.integers("lhs_contracting_dims") if d < rank]
    listed = form.setting("lhs_contracting_dimensions")
    usual = rank - 2 if form.setting("transpose_a") else rank - 1
    return [d for d in (listed if isinstance(listed, list) else [usual]) if d in range(rank)]


def contracted_size(matmul: Instruction) -> int:
    return math.prod(matmul.operands[0].shape.dimensions[d] for d in contracting_dimensions(matmul))


def _matmul_flops(matmul: Instruction) -> int:
    result = matmul.shape.first
    dense = 2 * result.count * contracted_size(matmul)
    # A ragged contraction gives one result for each group, and each sums only that group's part.
    if set(matmul.form.integers("lhs_ragged_dims")) & set(contracting_dimensions(matmul)):
        return dense // max(math.prod(result.dimensions[:1]), 1)
    return dense


def window(instruction: Instruction, field: str) -> list[int]:
    """One field of a window, such as `size`, for each spatial dimension. Empty at its default."""
    found = re.search(rf"\b{field}=([0-9x]{{1,60}})", instruction.form.normalized.get("window", ""))
    return [int(n) for n in found[1].split("x") if n] if found else []


def convolution_roles(convolution: Instruction) -> tuple[Instruction, Instruction, Instruction]:
    """Which instructions have the shapes of the forward pass's input, filter and output."""
    first, second = convolution.operands[:2]
    target = convolution.form.string("custom_call_target")
    if "BackwardInput" in target:
        return convolution, second, first
    return (first, convolution, second) if "BackwardFilter" in target else (first, second, convolution)


def dimension_labels(convolution: Instruction) -> tuple[str, ...]:
    """Of the input, the filter and the output, such as `b01f`, `01io` and `b01f`."""
    labels = re.fullmatch(r"([^_]*)_([^-]*)->(.*)", convolution.form.normalized.get("dim_labels", ""))
    return labels.groups() if labels else ("", "", "")


def _sizes(convolution: Instruction, role: int) -> dict[str, int]:
    return dict(
        zip(dimension_labels(convolution)[role], convolution_roles(convolution)[role].shape.first.dimensions)
    )


def filter_channels(convolution: Instruction) -> tuple[int, int] | None:
    """The input and output channels."""
    sizes = _sizes(convolution, 1)
    return (sizes["i"], sizes["o"]) if "i" in sizes and "o" in sizes else None


def _convolution_flops(convolution: Instruction) -> int:
    image, weights = _sizes(convolution, 0), _sizes(convolution, 1)
    dilations = dict(zip("0123456789", window(convolution, "lhs_dilate")))
    # Taps on the holes of a dilated input, or on padding beyond it, are skipped. A TPU writes the batch
    # dimensions of a matmul in both of these ways.
    taps = math.prod(
        min(size / max(dilations.get(label, 1), 1), image.get(label, size))
        for label, size in weights.items()
        if label.isdigit()
    )
    return round(2 * convolution_roles(convolution)[2].shape.first.count * weights.get("i", 0) * taps)


def _attention_flops(attention: Instruction) -> int:
    queries, keys = (operand.shape for operand in attention.operands[:2])
    if len(keys.dimensions) != 4:
        return 0
    length = max(keys.dimensions[1:3])  # the other is the number of heads
    backward = re.search("backward|bwd", attention.form.string("custom_call_target"), re.I)
    return 2 * (_ATTENTION_BACKWARD_MATMULS if backward else _ATTENTION_MATMULS) * queries.count * length


def _solve_flops(solve: Instruction) -> int:
    matrix, right = (operand.shape for operand in solve.operands[:2])
    return right.count * math.prod(matrix.dimensions[-1:])


def _factorization_flops(call: Instruction) -> int:
    name, matrix = call.form.string("custom_call_target") or call.opcode, call.operands[0].shape
    factor = next((factor for pattern, factor in _FACTORIZATIONS if pattern.search(name)), 0)
    return int(factor * matrix.count * min(matrix.dimensions[-2:], default=0))


_OF_TWO_OPERANDS = {
    "matmul": _matmul_flops,
    "convolution": _convolution_flops,
    "attention": _attention_flops,
    "triangular-solve": _solve_flops,
}
