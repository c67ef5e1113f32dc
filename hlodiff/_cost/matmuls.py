"""How fast a matmul or a convolution runs: on which unit, in which precision, by whose code."""

from __future__ import annotations

import re

from hlodiff._cost.devices import Device
from hlodiff._cost.flops import contracted_size, dimension_labels, filter_channels
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import heavy_work
from hlodiff._ir.shape import element_bits

ON_MATRIX_UNITS = ("matmul", "convolution", "attention")
TENSOR_CORE_ALIGNMENT = 8  # 16-bit elements, which make one 16-byte load
_IMAGE_CHANNELS = 4  # first layers with this few are normal, and have kernels of their own
_UNALIGNED_RATE = 0.5  # of the peak: the library pads the operands, or uses narrower loads
_TRITON_RATE = 0.8  # of a vendor library's. An assumption: tuned, it can be as fast, and untuned far slower.
_NAIVE_TFLOPS = 0.001  # a CPU's scalar loop, with one addition waiting for the last
_COMPLEX_PRODUCTS = 4  # real ones in a complex product
_TPU_PASSES = {"high": 3, "highest": 6}  # of bf16, for f32 operands
_LIBRARIES = {"triton": "Triton", "cudnn": "cuDNN", "ynn": "YNNPACK", "xnn": "XNNPACK"}


def library_of(kernel: Kernel) -> str:
    """The library or code generator that takes a whole fusion. Empty for XLA's own."""
    form = kernel.instruction.form
    if not is_fusion(kernel.instruction) or form.string("kind") != "kCustom":
        return ""
    kind = str(form.setting("kind") or "custom").strip("_").partition("_")[0].partition("$")[0]
    return _LIBRARIES.get(kind, kind)


def precision_of(operation: Instruction) -> str:
    """`default`, `high` or `highest`."""
    form = operation.form
    stated = f"{form.normalized.get('operand_precision')} {form.setting('operand_precision')}".lower()
    algorithm = f"{form.normalized.get('algorithm')} {form.setting('algorithm')}".lower()
    if "highest" in stated or re.search("dot_f32_f32_f32|_x[69]", algorithm):
        return "highest"
    return "high" if "high" in stated or "_x3" in algorithm else "default"


def channels(operation: Instruction) -> dict[str, int]:
    """The sizes that tensor cores want aligned."""
    work = heavy_work(operation.form)
    if work == "convolution" and "feature_group_count" not in operation.form.normalized:
        return dict(zip(("input channels", "output channels"), filter_channels(operation) or ()))
    result = operation.shape.first.dimensions
    if work == "matmul" and result:
        return {"contracted features": contracted_size(operation), "output features": result[-1]}
    return {}


def is_unaligned(count: int) -> bool:
    return count % TENSOR_CORE_ALIGNMENT != 0 and count > _IMAGE_CHANNELS


def is_naive_on_cpu(operation: Instruction, kernel: Kernel, optimized: bool) -> bool:
    """Whether it is a convolution that no library takes, for which XLA:CPU emits plain loops."""
    if operation.opcode != "convolution" or library_of(kernel) or not optimized:
        return False
    image, weights, output = dimension_labels(operation)
    spatial = "".join(sorted(filter(str.isdigit, image)))
    channels_last = (image, weights, output) == (f"b{spatial}f", f"{spatial}io", f"b{spatial}f")
    return not channels_last or operation.shape.element_type not in ("f16", "f32")


def matmul_tflops(operation: Instruction, kernel: Kernel, device: Device, optimized: bool) -> float:
    types = [operand.shape.element_type for operand in operation.operands[:2]]
    is_complex = any(name.startswith("c") for name in types)
    bits = max(map(element_bits, types)) // (2 if is_complex else 1)
    peak = device.matmul.for_bits(bits) / (_COMPLEX_PRODUCTS if is_complex else 1)
    precision = precision_of(operation) if bits == 32 else "default"
    if device.backend == "tpu":
        return peak / _TPU_PASSES.get(precision, 1)
    if device.backend == "cpu":
        return _NAIVE_TFLOPS if is_naive_on_cpu(operation, kernel, optimized) else peak
    library = library_of(kernel)
    if precision == "highest" or (is_fusion(kernel.instruction) and not library):
        return min(peak, device.vector_tflops)
    if bits == 16 and any(map(is_unaligned, channels(operation).values())):
        peak *= _UNALIGNED_RATE
    return peak * (_TRITON_RATE if library == "Triton" else 1)
