"""What each instruction launches on a GPU: by the dump's thunk sequence, or else as far as the HLO tells."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from hlodiff._cost.code.thunks import Thunk, gpu_symbol
from hlodiff._ir.kernels import Kernel, Program, is_fusion
from hlodiff._ir.loops import trip_count
from hlodiff._ir.opcodes import COLLECTIVES, FREE, base_opcode
from hlodiff._timing.events import Label
from hlodiff._timing.names import KernelKind, plain

_ByName = dict[str, list[Kernel]]
_LIBRARY_OPCODES = COLLECTIVES | {"custom-call", "fft", "cholesky", "triangular-solve", "send", "recv"}
_MEMCPY_OPCODES = FREE | {"copy", "slice", "dynamic-slice", "reshape"}
_ADDRESS_FUSION = re.compile(r"dynamic_slice_fusion|address_computation")
_COPY_THUNKS = ("kCopy", "kDynamicMemcpy")


class LaunchPlan:
    def __init__(self, program: Program, thunks: Sequence[Thunk] = ()) -> None:
        self._work = [kernel for kernel in program.kernels if kernel.role == "work"]
        self._by_name: _ByName = {}
        for kernel in self._work:
            self._by_name.setdefault(gpu_symbol(kernel.name), []).append(kernel)
        # A sort, or the hero of some other fusion, lends the kernel its own name.
        self._by_member = {gpu_symbol(i.name): [k] for k in self._work for i in k.members()}
        self._by_symbol: _ByName = {}
        self._copies: Counter[Kernel] = Counter()
        for thunk in thunks:
            if thunk.kernel and thunk.symbol:
                self._by_symbol.setdefault(thunk.symbol, []).append(thunk.kernel)
            elif thunk.kernel and thunk.kind in _COPY_THUNKS:
                self._copies[thunk.kernel] += 1
        self._has_symbol = {kernel for kernels in self._by_symbol.values() for kernel in kernels}

    def named(self, kernel_name: str) -> list[Kernel]:
        """The instructions after which a GPU kernel is named, or that the thunks give it to."""
        name = plain(kernel_name)
        # XLA makes a repeated name unique with `__1`, and numbers the stages of a sort.
        first, stage = re.sub(r"__\d+$", "", name), re.sub(r"_\d+$", "", name)
        if own := self._by_symbol.get(name) or self._by_name.get(name) or self._by_name.get(first):
            return own
        sorts = [k for k in self._by_name.get(stage) or self._by_member.get(stage) or [] if is_sort(k)]
        return self._by_member.get(first) or sorts

    def launches_as(self, kernel: Kernel) -> KernelKind:
        """How an instruction shows in a trace if no kernel bears its name."""
        if kernel in self._has_symbol:
            return "emitted"
        if self._copies[kernel] or _may_be_memcpy(kernel):
            return "copy"
        form = kernel.instruction.form
        is_triton = "triton" in form.normalized.get("backend_config", "")
        custom = form.normalized.get("kind") == "kCustom" and not is_triton
        return "library" if custom or base_opcode(form) in _LIBRARY_OPCODES else "emitted"

    def copies(self, kernel: Kernel) -> int:
        """The most copies that it launches. Work that is done in place may first copy its operands."""
        if self._copies[kernel] or kernel in self._has_symbol:
            return self._copies[kernel]
        if is_sort(kernel):
            return len(kernel.instruction.operands)
        return int(self.launches_as(kernel) == "copy")

    def owners(
        self, kernel_names: Iterable[str], exact: Mapping[Label, Kernel]
    ) -> tuple[_ByName, set[Kernel]]:
        """The instructions of each kernel name in schedule order, and those that always have a label."""
        named = {name: _running(own) for name in kernel_names if (own := self.named(name))}
        labelled = set(exact.values())
        duplicates = self._duplicates(shown=labelled.union(self._has_symbol, *named.values()))
        found = {
            name: [kernel for kernel in own if kernel not in labelled] + duplicates.get(own[0].digest, [])
            for name, own in named.items()
        }
        if not all(found.values()):
            # Some instruction ran with its label and without, as when a graph replaces the first launches.
            labelled = set()
            found = {name: own + duplicates.get(own[0].digest, []) for name, own in named.items()}
            for label, kernel in exact.items():
                if label.kernel in found:
                    found[label.kernel].append(kernel)
        in_order = {name: sorted(set(own), key=lambda kernel: kernel.index) for name, own in found.items()}
        return in_order, labelled

    def _duplicates(self, shown: set[Kernel]) -> _ByName:
        """Equal fusions share the code of one. Those that no event names, by the digest of that one."""
        duplicates: _ByName = {}
        for kernel in self._work:
            launches_code = is_fusion(kernel.instruction) and not (self._copies[kernel] or is_skipped(kernel))
            if kernel in shown or not launches_code:
                continue
            declared = re.search(r'deduplicated_name="([^"]*)"', kernel.instruction.metadata)
            originals = self._by_name.get(gpu_symbol(declared[1])) if declared else None
            original = originals[0] if originals and originals[0] in shown else kernel
            duplicates.setdefault(original.digest, []).append(kernel)
        return duplicates


def traced_name(kernel: Kernel, kernel_name: str) -> str:
    """The label that XLA gives this launch of an instruction, where a trace has labels."""
    start = kernel.parent
    if start and start.instruction.opcode == "async-start" and kernel.name.startswith(f"{start.name}."):
        return start.name  # the text has lost its own
    for member in kernel.members():  # a reduction's set-up bears the name of the `reduce`
        if member.opcode == "reduce" and gpu_symbol(member.name) == plain(kernel_name):
            return member.name
    # A fusion that only offsets addresses bears the name of its work.
    config = kernel.instruction.form.normalized.get("backend_config", "")
    if not is_fusion(kernel.instruction) or not _ADDRESS_FUSION.search(config):
        return kernel.name
    work = [i for i in kernel.members() if base_opcode(i.form) in _LIBRARY_OPCODES or i.opcode == "copy"]
    return work[0].name if len(work) == 1 else kernel.name


def is_sort(kernel: Kernel) -> bool:
    return kernel.root.opcode == "sort"


def is_skipped(kernel: Kernel) -> bool:
    """A loop of known length need not run its condition."""
    loop = kernel.parent.instruction if kernel.parent else None
    if loop is None or loop.opcode != "while" or kernel.computation is not loop.callees[0]:
        return False
    return trip_count(loop) is not None


def _running(kernels: list[Kernel]) -> list[Kernel]:
    return [kernel for kernel in kernels if not is_skipped(kernel)] or kernels


def _may_be_memcpy(kernel: Kernel) -> bool:
    if not is_fusion(kernel.instruction):
        return base_opcode(kernel.instruction.form) in ("copy", "slice")
    opcodes = {member.opcode for member in kernel.members()}
    if opcodes & _LIBRARY_OPCODES:
        return False
    # The index may take some arithmetic, which the host does.
    arrays = {member.opcode for member in kernel.members() if member.shape.dimensions}
    return kernel.root.opcode == "dynamic-update-slice" or (bool(arrays - FREE) and arrays <= _MEMCPY_OPCODES)
