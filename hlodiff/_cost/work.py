"""Estimates of the bytes that a kernel moves and the flops that it does, for one launch."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.model import Computation, Instruction
from hlodiff._ir.opcodes import COLLECTIVES, ELEMENTWISE, SLICING, base_opcode, heavy_work
from hlodiff._ir.updates import destinations, outputs, through_bitcasts, updates_in_place


class Cost(NamedTuple):
    bytes: int
    flops: int


_NOTHING = Cost(0, 0)
_NO_TRAFFIC = frozenset(
    {"after-all", "opt-barrier", "add-dependency", "partition-id", "replica-id", "domain"}
)


def kernel_cost(kernel: Kernel) -> Cost:
    """Loops, calls and the ends of async operations cost nothing: the kernels inside them do."""
    instruction = kernel.instruction
    if kernel.role != "work" or instruction.opcode in _NO_TRAFFIC:
        return _NOTHING
    if is_fusion(instruction):
        return Cost(_fusion_bytes(instruction.callees[0]), sum(map(flops, kernel.members())))
    reads = sum(_read_by(instruction, n) for n in range(len(instruction.operands)))
    return Cost(reads + _written(instruction), flops(instruction))


def result_bytes(instruction: Instruction) -> int:
    """The size of a result, without a library call's workspace or an async start's bookkeeping."""
    shape, opcode = instruction.shape, instruction.opcode
    if len(shape.elements) < 2:
        return shape.bytes
    if opcode == "copy-start":
        return shape.elements[0].bytes
    if opcode in ("all-gather-start", "collective-permute-start", "async-start"):
        return shape.elements[1].bytes
    last = shape.elements[-1]
    if opcode == "custom-call" and last.element_type in ("s8", "u8") and len(last.dimensions) == 1:
        return shape.bytes - last.bytes
    return shape.bytes


def collective_bytes(instruction: Instruction) -> int:
    """The larger of what goes in and what comes out, on one device."""
    if base_opcode(instruction.form) not in COLLECTIVES:
        return 0
    return max(result_bytes(instruction), sum(operand.shape.bytes for operand in instruction.operands))


def _written(instruction: Instruction) -> int:
    operands = instruction.operands
    if instruction.opcode == "dynamic-update-slice":
        return sum(operand.shape.bytes for operand in operands[1:2])
    if instruction.opcode == "scatter":
        return sum(operand.shape.bytes for operand in operands[len(operands) // 2 + 1 :])
    return result_bytes(instruction)


def _read_by(user: Instruction, number: int) -> int:
    size = user.operands[number].shape.bytes
    if number == 0 and user.opcode in SLICING:
        return min(size, user.shape.bytes)
    if number < len(destinations(user)):
        return _written(user) // len(destinations(user)) if user.opcode == "scatter" else 0
    return size


def _fusion_bytes(body: Computation) -> int:
    updates = [u for u in map(through_bitcasts, outputs(body)) if updates_in_place(u, body)]
    if not updates and not any(i.form.opcode in SLICING for i in body.instructions):
        return sum(p.shape.bytes for p in body.parameters) + body.root.shape.bytes + _scatter_pass(body)
    written = sum(
        _written(u) if u in updates else u.shape.bytes for u in map(through_bitcasts, outputs(body))
    )
    return (
        sum(_parameter_read(p, body, bool(updates)) for p in body.parameters) + written + _scatter_pass(body)
    )


def _scatter_pass(body: Computation) -> int:
    """A scatter that first fills its destination then reads and writes the updated part again."""
    root = body.root
    return 2 * _written(root) if root.opcode == "scatter" and not updates_in_place(root, body) else 0


def _parameter_read(parameter: Instruction, body: Computation, in_place: bool) -> int:
    total, views = 0, [parameter]
    for view in views:
        for user in dict.fromkeys(body.users[view]):
            if user.opcode == "bitcast":
                views.append(user)
            elif user.opcode in SLICING or (in_place and view in destinations(user)):
                total += _read_by(user, user.operands.index(view))
            else:
                return parameter.shape.bytes
    return min(total, parameter.shape.bytes)


def flops(instruction: Instruction) -> int:
    """A multiply and an add are two; a transcendental is one."""
    form, operands = instruction.form, instruction.operands
    if form.opcode in ELEMENTWISE or form.opcode == "convert":
        return form.shape.count
    if not operands:
        return 0
    if form.opcode in ("reduce", "select-and-scatter"):
        return operands[0].shape.count
    if form.opcode == "reduce-window":
        return form.shape.count * _window_size(instruction)
    if form.opcode == "scatter":
        return operands[-1].shape.count
    work = heavy_work(form) if len(operands) > 1 else None
    if work == "matmul":
        return 2 * form.shape.first.count * contracted_size(instruction)
    return _convolution_flops(instruction) if work == "convolution" else 0


def contracting_dimensions(matmul: Instruction) -> list[int]:
    """Of the left operand."""
    form, rank = matmul.form, len(matmul.operands[0].shape.dimensions)
    if form.opcode != "custom-call":
        return [d for d in form.integers("lhs_contracting_dims") if d < rank]
    listed = form.setting("lhs_contracting_dimensions")
    return [d for d in (listed if isinstance(listed, list) else [rank - 1]) if d in range(rank)]


def contracted_size(matmul: Instruction) -> int:
    return math.prod(matmul.operands[0].shape.dimensions[d] for d in contracting_dimensions(matmul))


def _window_size(instruction: Instruction) -> int:
    size = re.search(r"size=([0-9x]{1,60})", instruction.form.meaning.get("window", ""))
    return math.prod(int(n) for n in size[1].split("x") if n) if size else 1


def convolution_roles(convolution: Instruction) -> tuple[Instruction, Instruction, Instruction]:
    """Which instructions have the shapes of the forward pass's input, filter and output."""
    first, second = convolution.operands[:2]
    target = convolution.form.string("custom_call_target")
    if "BackwardInput" in target:
        return convolution, second, first
    return (first, convolution, second) if "BackwardFilter" in target else (first, second, convolution)


def filter_channels(convolution: Instruction) -> tuple[int, int] | None:
    """The input and output channels."""
    labels = re.fullmatch(r"[^_]*_([^-]*)->.*", convolution.form.meaning.get("dim_labels", ""))
    sizes = dict(zip(labels[1], convolution_roles(convolution)[1].shape.first.dimensions)) if labels else {}
    return (sizes["i"], sizes["o"]) if "i" in sizes and "o" in sizes else None


def _convolution_flops(convolution: Instruction) -> int:
    _, weights, output = convolution_roles(convolution)
    channels = filter_channels(convolution)
    if not channels or not channels[1]:
        return 0
    return 2 * output.shape.first.count * weights.shape.first.count // channels[1]
