"""The time of one launch of one kernel: launch + max(memory, compute) + wire + host."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from hlodiff._cost.devices import OVERHEADS, Device
from hlodiff._cost.flops import flops
from hlodiff._cost.matmuls import ON_MATRIX_UNITS, library_of, matmul_tflops
from hlodiff._cost.strides import MOVES, reorders, window_of
from hlodiff._cost.traffic import accesses, does_work
from hlodiff._cost.wire import is_collective, wire_bytes
from hlodiff._ir.kernels import Kernel, Program, is_fusion
from hlodiff._ir.model import Instruction
from hlodiff._ir.opcodes import ELEMENTWISE, FREE, TRANSCENDENTAL, heavy_work
from hlodiff._ir.shape import HOST_MEMORY, Shape, element_bits, memory_space
from hlodiff._ir.updates import updates_in_place

_CALLBACK = re.compile(r"python_\w*callback|py_func")
_CALLBACK_NS = 300_000  # to stop the device, take Python's lock and hand over the arguments
_ON_CHIP_SPEEDUP = 8  # of a TPU's vector memory, or a CPU's cache, over the main memory
_CPU_CACHE_BYTES = 64 << 10  # an array this small is still in cache when the next kernel reads it
# Flops that an operation is worth, where that is not one.
_WEIGHTS = {**dict.fromkeys(TRANSCENDENTAL, 12), "divide": 4, "remainder": 4}
_SERIAL_STEP_NS = 20  # one GPU thread reads one more element
_STEPS_IN_A_LAUNCH = 32  # serial steps that the launch time of any small kernel already covers
_CPU_COMPARISON_NS = 8  # XLA:CPU calls a sort's comparator through a pointer
_CPU_SCALAR_NS = 0.5  # for each element of a loop that is not vectorised
_CPU_SCALAR_LOOPS = ("scatter", "gather", "reduce-window", "select-and-scatter", "custom-call")
_SORT_TILE = 2048  # elements that a GPU or TPU sorts on chip, in one pass over memory
_EXCHANGE_FLOPS = 16  # to fetch an element of a sort, compare it and put it back
_RADIX_PASSES = 4  # of a library's sort: 32-bit keys, 8 bits at a time
_TOPK_COMPARISONS = 0.25  # for each element on a CPU: most are turned down without a comparator call
_FLOPS_A_NS = 1000  # at 1 TFLOP/s
_CACHED_BYTES = 1 << 20  # an array this small stays in cache, in whatever order it is read
_CPU_REORDER_PASSES = 2  # on top of one read and one write: its strides take about twice a copy's time
_VIEWS = ("broadcast", "reshape", "transpose", "iota")  # free until layouts are assigned


class KernelTime(NamedTuple):
    """Nanoseconds, and the counts that they come from."""

    bytes: int = 0
    flops: int = 0
    launches: int = 0
    host_calls: int = 0
    launch: float = 0
    memory: float = 0
    compute: float = 0
    wire: float = 0  # between devices
    host: float = 0  # transfers to and from the host, and waiting for it

    @property
    def busy(self) -> float:
        """Without the launch, which dwarfs all else in a small reproducer."""
        return max(self.memory, self.compute) + self.wire + self.host


def is_host_call(instruction: Instruction) -> bool:
    form = instruction.form
    if form.opcode == "custom-call":
        return _CALLBACK.search(form.string("custom_call_target")) is not None
    return form.opcode in ("infeed", "outfeed") or (
        form.opcode == "send" and "is_host_transfer" in form.normalized
    )


def is_small_cpu_call(call: Kernel) -> bool:
    """XLA:CPU compiles a small loop, with all its kernels, into a single function."""
    return any("xla_cpu_small_call" in value for _, value in call.instruction.form.attributes)


def kernel_time(kernel: Kernel, program: Program, device: Device) -> KernelTime:
    if not does_work(kernel):
        return KernelTime()
    overheads, instruction = OVERHEADS[device.backend], kernel.instruction
    members = [i for i in kernel.members() if i.opcode not in FREE]
    moved = accesses(kernel)
    size = sum(count for _, count in moved)
    if _is_view(instruction, program):
        return KernelTime(size)
    host_calls = int(is_host_call(instruction))
    on_host = size if host_calls else sum(n for shape, n in moved if memory_space(shape) == HOST_MEMORY)
    launches = _launches(kernel, members, device)
    passes = launches if any(map(_is_sort, members)) else 1
    in_memory = passes * sum(count * _memory_weight(shape, device) for shape, count in moved)
    in_memory += _wasted_bytes(members, device)
    collectives = [i for i in members if is_collective(i)]
    if collectives and len(members) == 1:  # its time on the wire covers its reads and writes
        in_memory = 0
    on_wire = sum(wire_bytes(i, program.module) for i in collectives)
    return KernelTime(
        bytes=size,
        flops=sum(map(flops, members)),
        launches=launches,
        host_calls=host_calls,
        launch=overheads.collective_ns if collectives else launches * overheads.launch_ns,
        memory=in_memory / device.memory_bandwidth / overheads.efficiency,
        compute=_compute_ns(kernel, members, device, program.optimized) / overheads.efficiency,
        wire=on_wire / device.link_bandwidth / overheads.efficiency,
        host=on_host / device.host_bandwidth / overheads.efficiency + host_calls * _CALLBACK_NS,
    )


def _is_view(instruction: Instruction, program: Program) -> bool:
    if instruction.opcode in ("reshape", "transpose") and instruction.operands and not reorders(instruction):
        return True
    return instruction.opcode in _VIEWS and not program.optimized


def _memory_weight(shape: Shape, device: Device) -> float:
    space = memory_space(shape)
    if space == HOST_MEMORY:
        return 0
    in_cpu_cache = device.backend == "cpu" and shape.bytes <= _CPU_CACHE_BYTES
    in_tpu_vmem = device.backend == "tpu" and space != 0
    return 1 / _ON_CHIP_SPEEDUP if in_cpu_cache or in_tpu_vmem else 1


def _is_sort(instruction: Instruction) -> bool:
    return bool(instruction.operands) and heavy_work(instruction.form) == "sort"


def sorted_length(sort: Instruction) -> int:
    dimensions = sort.operands[0].shape.dimensions
    axis = next(iter(sort.form.integers("dimensions")), len(dimensions) - 1)
    return max(dimensions[axis], 1) if 0 <= axis < len(dimensions) else 1


def _launches(kernel: Kernel, members: list[Instruction], device: Device) -> int:
    if device.backend == "cpu":
        return 1
    if sort := next(filter(_is_sort, members), None):
        # A bitonic network makes one pass for each stage that reaches beyond a tile.
        levels = math.ceil(math.log2(max(sorted_length(sort) / _SORT_TILE, 1)))
        return _RADIX_PASSES if sort.opcode == "custom-call" else 1 + levels * (levels + 3) // 2
    fills_first = kernel.root.opcode == "scatter" and is_fusion(kernel.instruction)
    return 2 if fills_first and not updates_in_place(kernel.root, kernel.instruction.callees[0]) else 1


def _wasted_bytes(members: list[Instruction], device: Device) -> float:
    """Bytes that move only because memory is read a whole line at a time."""
    line, wasted = OVERHEADS[device.backend].line_bytes, 0.0
    for member in members:
        if window := window_of(member):
            run = window.contiguous * max(element_bits(window.array.element_type) // 8, 1)
            touched = window.touched.bytes * (2 if member.opcode == "scatter" else 1)  # it reads and writes
            wasted += touched * max(line / max(run, 1) - 1, 0) if window.array.bytes > _CACHED_BYTES else 0
        elif device.backend == "cpu" and member.opcode in MOVES and member.operands and reorders(member):
            wasted += _CPU_REORDER_PASSES * member.shape.bytes if member.shape.bytes > _CACHED_BYTES else 0
    return wasted


def _compute_ns(kernel: Kernel, members: list[Instruction], device: Device, optimized: bool) -> float:
    total, evaluations = 0.0, _evaluations(kernel, device)
    for member in members:
        work = heavy_work(member.form) if member.operands else None
        if work in ON_MATRIX_UNITS and len(member.operands) > 1:
            total += flops(member) / matmul_tflops(member, kernel, device, optimized) / _FLOPS_A_NS
        elif device.backend == "cpu" and work in ("sort", "topk"):
            depth = math.log2(sorted_length(member)) if work == "sort" else _TOPK_COMPARISONS
            total += member.operands[0].shape.count * depth * _CPU_COMPARISON_NS
        elif member.opcode == "sort" and member.operands:
            depth = math.ceil(math.log2(sorted_length(member)))
            exchanges = member.shape.count * depth * (depth + 1) / 2  # in a bitonic network
            total += exchanges * _EXCHANGE_FLOPS / device.vector_tflops / _FLOPS_A_NS
        elif device.backend == "cpu" and member.opcode in _CPU_SCALAR_LOOPS and not library_of(kernel):
            total += max(flops(member), member.shape.count * (member.opcode == "gather")) * _CPU_SCALAR_NS
        else:
            count = evaluations.get(member) or flops(member)
            total += count * _WEIGHTS.get(member.opcode, 1) / _vector_tflops(member, device) / _FLOPS_A_NS
    if device.backend != "gpu":
        return total
    return max(total, (serial_length(kernel) - _STEPS_IN_A_LAUNCH) * _SERIAL_STEP_NS)


def _vector_tflops(operation: Instruction, device: Device) -> float:
    wide = operation.shape.first.element_type in ("f64", "c128")
    return min(device.vector_tflops / 2, device.matmul.bits64) if wide else device.vector_tflops


def serial_length(kernel: Kernel) -> int:
    """In a GPU's loop fusion one thread computes each result, and so walks a whole reduction by itself."""
    if kernel.instruction.form.string("kind") != "kLoop":
        return 0
    reductions = (i for i in kernel.members() if i.opcode == "reduce" and i.operands)
    return max((i.operands[0].shape.count // max(i.shape.first.count, 1) for i in reductions), default=0)


def _evaluations(kernel: Kernel, device: Device) -> dict[Instruction, int]:
    """Below a broadcast, a GPU's fusion computes a value again for each copy of it."""
    if device.backend != "gpu" or not is_fusion(kernel.instruction) or library_of(kernel):
        return {}
    needed: dict[Instruction, int] = {}
    for member in reversed(kernel.instruction.callees[0].instructions):
        if member.opcode in ELEMENTWISE or member.opcode in ("broadcast", "bitcast", "convert"):
            count = needed.get(member, member.shape.count)
            for operand in member.operands:
                needed[operand] = max(needed.get(operand, 0), count)
    return {i: count for i, count in needed.items() if i.opcode in ELEMENTWISE and i.shape.count > 1}
