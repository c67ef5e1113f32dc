"""What the emitted code adds to the estimates of two builds, where both have it."""

from __future__ import annotations

from collections.abc import Iterable

from hlodiff._align.alignment import Alignment
from hlodiff._cost.code.emitted import EmittedCode, KernelCode, Runtime, code_of, has_optimized_ir
from hlodiff._cost.devices import OVERHEADS, Device
from hlodiff._cost.flops import flops
from hlodiff._cost.kernel_time import KernelTime, is_small_cpu_call
from hlodiff._inputs.build import BuildEntry
from hlodiff._ir.kernels import Kernel, is_fusion
from hlodiff._ir.opcodes import ELEMENTWISE, FREE

# docs/emitted-code.md says what these rest on.
_CPU_INSTRUCTION_NS = 0.2
_GPU_THREAD_INSTRUCTION_NS = 1  # however idle the device, one thread goes no faster
_GPU_BLOCK_INSTRUCTIONS_PER_NS = 200  # and one block stays on one multiprocessor
_EXCESSIVE_INSTRUCTIONS = 100  # for one operation on one element; a call of the math library is 40
MATH_TABLE_BYTES = 64  # sin and cos keep up to this much in local memory, for huge arguments only

_EMITTED = ELEMENTWISE | {
    *("broadcast", "concatenate", "dynamic-slice", "dynamic-update-slice", "gather", "iota", "pad", "reduce"),
    *("reduce-window", "reverse", "select-and-scatter", "slice", "transpose"),
}


class CodeCosts:
    """One side of a module. It prices a kernel from its code only if the other side's code is known too."""

    def __init__(self, entry: BuildEntry | None, device: Device) -> None:
        self.device = device
        self.emitted: EmittedCode | None = code_of(entry) if entry else None
        self.has_ir = entry is not None and has_optimized_ir(entry)
        self.runtime: Runtime = "unknown"
        self._counted: dict[Kernel, KernelCode] = {}
        self._launches: dict[Kernel, int] = {}
        self._added: dict[Kernel, float] = {}
        self.lacks_counterpart = False  # the other side has no such module, or no code for it
        self.left_out = 0  # kernels whose code could not be compared

    @property
    def priced_kernels(self) -> list[Kernel]:
        """The kernels that are priced from their code."""
        return list(self._counted)

    def of(self, kernel: Kernel) -> KernelCode | None:
        return self._counted.get(kernel)

    def launches(self, kernel: Kernel) -> int | None:
        """By the thunk sequence."""
        return self._launches.get(kernel)

    def added_ns(self, kernel: Kernel) -> float:
        """How much longer one run takes than its HLO suggests. Known once the kernel is priced."""
        return self._added.get(kernel, 0)

    def price_from_code(self, kernels: Iterable[Kernel]) -> None:
        for kernel in kernels:
            if self.emitted and (code := self.emitted.of(kernel)) and code.count and kernel.role == "work":
                self._counted[kernel] = code

    def count_launches(self, kernels: Iterable[Kernel]) -> None:
        for kernel in kernels:
            if self.emitted and (launches := self.emitted.launches(kernel)):
                self._launches[kernel] = launches

    def is_inlined(self, kernel: Kernel) -> bool:
        """Whether its code is part of a larger function, in which it may not be found."""
        return self.runtime == "native" or _in_small_call(kernel)

    def is_excessive(self, kernel: Kernel) -> bool:
        """Whether its code does far more than any sound code for its HLO would."""
        code = self.emitted.of(kernel) if self.emitted and kernel.role == "work" else None
        if not (code and code.count):
            return False
        return code.count.instructions > _EXCESSIVE_INSTRUCTIONS * _element_operations(kernel)

    def is_uncounted(self, kernel: Kernel) -> bool:
        """Whether XLA emitted code for it whose cost cannot be told."""
        if not self.emitted or not is_emitted(kernel):
            return False
        code = self.emitted.of(kernel)
        # With thunks but no symbol it runs as a plain copy, as a slice in a loop may.
        return code.count is None if code else not self.emitted.launches(kernel)

    def lacks_thunks_for(self, kernel: Kernel) -> bool:
        return self.emitted is not None and is_emitted(kernel) and not self.emitted.launches(kernel)

    def correct(self, kernel: Kernel, time: KernelTime) -> KernelTime:
        if self.runtime == "native":
            time = time._replace(launches=0, launch=0)
        elif time.launches and (launches := self._launches.get(kernel, time.launches)) != time.launches:
            # Each launch of a sort is a pass over all its data.
            passes = launches / time.launches if kernel.root.opcode == "sort" else 1
            time = time._replace(
                launches=launches, launch=time.launch * launches / time.launches, memory=time.memory * passes
            )
        if code := self._counted.get(kernel):
            busy = time.busy
            time = time._replace(
                compute=max(time.compute, self._compute_ns(code)), memory=time.memory + self._local_ns(code)
            )
            self._added[kernel] = time.busy - busy
        return time

    def _compute_ns(self, code: KernelCode) -> float:
        instructions = code.count.instructions if code.count else 0
        if self.device.backend == "cpu":
            return instructions * _CPU_INSTRUCTION_NS
        # A teraflop a second is 1000 flops a nanosecond, and one multiply-add is two flops.
        per_ns = self.device.vector_tflops * 1000 / 2 * OVERHEADS["gpu"].efficiency
        per_block = instructions / max(code.blocks, 1)
        per_thread = per_block / max(code.threads, 1)
        return max(
            instructions / per_ns,
            per_block / _GPU_BLOCK_INSTRUCTIONS_PER_NS,
            per_thread * _GPU_THREAD_INSTRUCTION_NS,
        )

    def _local_ns(self, code: KernelCode) -> float:
        """Local memory lies in the device's main memory. Each thread writes its own once, and reads it."""
        local = code.local_bytes or 0
        moved = 2 * local * code.blocks * code.threads if local > MATH_TABLE_BYTES else 0
        return moved / self.device.memory_bandwidth / OVERHEADS["gpu"].efficiency


def is_emitted(kernel: Kernel) -> bool:
    """Whether XLA always writes its code itself. The others may be copies or calls of a library."""
    if is_fusion(kernel.instruction):
        return kernel.instruction.form.string("kind") != "kCustom"
    return kernel.instruction.opcode in _EMITTED


def _in_small_call(kernel: Kernel) -> bool:
    """Whether it is part of a loop that XLA:CPU compiled into one function."""
    holder = kernel.parent
    while holder:
        if is_small_cpu_call(holder):
            return True
        holder = holder.parent
    return False


def compared_code(
    alignment: Alignment,
    before: BuildEntry | None,
    after: BuildEntry | None,
    before_device: Device,
    after_device: Device,
    unpaired_code_counts: bool,
) -> tuple[CodeCosts, CodeCosts]:
    """The emitted code of both sides, as far as it can be priced on equal terms.

    Code only ever adds to an estimate, so a kernel that is counted on one side only would look like a
    change. Each group is therefore priced from its code on both sides or on neither.
    """
    before_costs, after_costs = CodeCosts(before, before_device), CodeCosts(after, after_device)
    present = [(side, side.emitted) for side in (before_costs, after_costs) if side.emitted]
    before_costs.lacks_counterpart = after_costs.lacks_counterpart = len(present) < 2
    if before_costs.lacks_counterpart and not unpaired_code_counts:
        return before_costs, after_costs
    if all(emitted.runtime != "unknown" for _, emitted in present):
        for side, emitted in present:
            side.runtime = emitted.runtime
    with_ir, with_thunks = all(side.has_ir for side, _ in present), all(e.thunks for _, e in present)
    for group in alignment.groups if with_ir or with_thunks else ():
        sides = (before_costs, group.before), (after_costs, group.after)
        if with_thunks and not any(side.lacks_thunks_for(k) for side, kernels in sides for k in kernels):
            for side, kernels in sides:
                side.count_launches(kernels)
        if with_ir:
            comparable = _is_comparable(sides)
            for side, kernels in sides:
                if comparable:
                    side.price_from_code(kernels)
                else:
                    side.left_out += sum(map(is_emitted, kernels))
    return before_costs, after_costs


def _is_comparable(sides: Iterable[tuple[CodeCosts, tuple[Kernel, ...]]]) -> bool:
    kernels = [(side, kernel) for side, own in sides for kernel in own]
    uncounted = [(side, kernel) for side, kernel in kernels if side.is_uncounted(kernel)]
    # Inlined code that was not found is small, or its loops would show. Excessive code dwarfs it.
    return not uncounted or (
        all(side.is_inlined(kernel) for side, kernel in uncounted)
        and any(side.is_excessive(kernel) for side, kernel in kernels)
    )


def _element_operations(kernel: Kernel) -> int:
    """One for each operation and each element that it computes."""
    operations = (member for member in kernel.members() if member.opcode not in FREE)
    return sum(
        member.operands[1].shape.count
        if member.opcode == "dynamic-update-slice" and len(member.operands) > 1
        else max(flops(member), member.shape.count)
        for member in operations
    )


def builds_have_code(before: Iterable[BuildEntry], after: Iterable[BuildEntry]) -> bool:
    return any(map(has_optimized_ir, before)) and any(map(has_optimized_ir, after))
