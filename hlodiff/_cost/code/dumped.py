"""Ties each kernel of a module to its emitted code. Files are read when a kernel is first asked for."""

from __future__ import annotations

import re
from collections import ChainMap, defaultdict
from functools import cached_property

from hlodiff._cost.code.count import Count, total
from hlodiff._cost.code.counter import InstructionCounter
from hlodiff._cost.code.emitted import OPTIMIZED_IR, EmittedCode, KernelCode, Listing, Runtime
from hlodiff._cost.code.flow import no_inputs
from hlodiff._cost.code.launch import CpuLaunch, GpuLaunch
from hlodiff._cost.code.llvm import LlvmFile, LlvmFunction, without_clutter
from hlodiff._cost.code.native import native_counts
from hlodiff._cost.code.ptx import PtxKernel, ptx_kernels
from hlodiff._cost.code.thunks import Thunk, gpu_symbol, thunks_of
from hlodiff._inputs.build import BuildEntry
from hlodiff._ir.kernels import Kernel

_ANY_IR = re.compile(r"\.ll(?:\.\w+)?$")
_PTX = re.compile(r"\.ptx(?:\.\w+)?$")
_CPU_KERNEL = re.compile(r"define [^@]*\bptr @")  # it returns an error or null; a native function is void
_LEGACY = "the legacy emitter"
_ON_MATRIX_UNITS = re.compile(r"\b(?:mma|wmma|wgmma|mfma|tcgen05)\b")


class DumpedCode(EmittedCode):
    def __init__(self, entry: BuildEntry) -> None:
        super().__init__(entry)
        self._known: dict[object, KernelCode | None] = {}

    @cached_property
    def thunks(self) -> list[Thunk]:
        return thunks_of(self._entry)

    @cached_property
    def runtime(self) -> Runtime:
        if self._entry.backend != "cpu" or self._has_kernel_modules():
            return super().runtime
        files = sorted(self._entry.side_files, key=lambda file: file.size)
        stem = self._entry.module.entry.name.partition(".")[0]
        for file in (LlvmFile(f.name, f.text()) for f in files if _ANY_IR.search(f.name)):
            exported = [function for function in file.functions.values() if function.exported]
            if any(_CPU_KERNEL.match(function.signature) for function in exported):
                return "thunks"
            if any(function.name.partition(".")[0] == stem for function in exported):
                return "native"
        return super().runtime

    def of(self, kernel: Kernel) -> KernelCode | None:
        if self.runtime == "native":
            count = self._native_counts.get(kernel)
            return KernelCode((), _LEGACY, count, 1) if count else None
        symbols = self._symbols(kernel)
        if not symbols:
            return None
        # Equal kernels get equal code, but whether an update is in place depends on its buffers too.
        key = kernel if kernel.root.opcode in ("dynamic-update-slice", "bitcast", "tuple") else kernel.digest
        if key not in self._known:
            on_gpu = self._entry.backend == "gpu"
            self._known[key] = self._on_gpu(kernel, symbols) if on_gpu else self._on_cpu(kernel, symbols[0])
        return self._known[key]

    def launches(self, kernel: Kernel) -> int:
        return len(self._thunks_of.get(kernel, ()))

    def listings(self, kernel: Kernel) -> list[Listing]:
        found = []
        for symbol in self._symbols(kernel):
            if file := self._ir.get(symbol):
                counter = InstructionCounter(self._callable_from(file), no_inputs)
                counter.count(symbol)
                texts = (self._callable_from(file)[name].text for name in reversed(counter.reached))
                found.append(Listing("LLVM IR", file.name, without_clutter("\n\n".join(texts))))
            if ptx := self._ptx.get(symbol):
                found.append(Listing("PTX", ptx.file, ptx.text))
        return found

    @cached_property
    def _ir(self) -> dict[str, LlvmFile]:
        """The file that defines each symbol. The numbers in file names are only counters."""
        files = (LlvmFile(f.name, f.text()) for f in self._entry.side_files if OPTIMIZED_IR.search(f.name))
        return {name: file for file in files for name, f in file.functions.items() if f.exported}

    @cached_property
    def _native_counts(self) -> dict[Kernel, Count]:
        files = dict.fromkeys(self._ir.values())
        return native_counts({n: f for file in files for n, f in file.functions.items()}, self._entry.program)

    @cached_property
    def _exported(self) -> dict[str, LlvmFunction]:
        return {name: file.functions[name] for name, file in self._ir.items()}

    def _callable_from(self, file: LlvmFile) -> ChainMap[str, LlvmFunction]:
        return ChainMap(file.functions, self._exported)

    @cached_property
    def _ptx(self) -> dict[str, PtxKernel]:
        files = (file for file in self._entry.side_files if _PTX.search(file.name))
        return {kernel.symbol: kernel for file in files for kernel in ptx_kernels(file.name, file.text())}

    @cached_property
    def _thunks_of(self) -> dict[Kernel, list[Thunk]]:
        own = defaultdict(list)
        for thunk in self.thunks:
            if thunk.kernel and thunk.kernel.role == "work" and not thunk.holds_others:
                own[thunk.kernel].append(thunk)
        return dict(own)

    def _symbols(self, kernel: Kernel) -> tuple[str, ...]:
        if launched := self._thunks_of.get(kernel):
            return tuple(thunk.symbol for thunk in launched if thunk.symbol)
        symbol = self._own_symbol(kernel) or (
            kernel.role == "work" and self._shared_symbols.get(kernel.digest)
        )
        return (symbol,) if symbol else ()

    def _own_symbol(self, kernel: Kernel) -> str:
        name = gpu_symbol(kernel.name) if self._entry.backend == "gpu" else kernel.name
        return next((s for s in (name, f"{name}_kernel") if s in self._ir or s in self._ptx), "")

    @cached_property
    def _shared_symbols(self) -> dict[str, str]:
        """Equal fusions share the first one's symbol."""
        kernels = reversed(self._entry.program.kernels) if self._ir or self._ptx else ()
        return {k.digest: symbol for k in kernels if k.role == "work" and (symbol := self._own_symbol(k))}

    def _on_cpu(self, kernel: Kernel, symbol: str) -> KernelCode | None:
        file = self._ir.get(symbol)
        if file is None:
            return None
        function = file.functions[symbol]
        launch, emitter = CpuLaunch(kernel, function), _emitter_in_words(file, function)
        counter = InstructionCounter(self._callable_from(file), launch.input)
        count = counter.count(symbol).times(launch.repeats)
        return KernelCode((symbol,), emitter, None if count.uncounted_loops else count, len(counter.reached))

    def _on_gpu(self, kernel: Kernel, symbols: tuple[str, ...]) -> KernelCode:
        thunks = self._thunks_of.get(kernel, [])
        sized = {thunk.symbol: thunk for thunk in thunks}
        launches = [GpuLaunch(symbol, sized.get(symbol), self._ir.get(symbol)) for symbol in symbols]
        counts = [self._gpu_count(launch) for launch in launches]
        counted = [count for count in counts if count]
        ptx = [self._ptx[symbol] for symbol in symbols if symbol in self._ptx]
        widest = max(launches, key=lambda launch: launch.blocks * launch.threads)
        return KernelCode(
            symbols,
            count=total(counted) if len(counted) == len(counts) else None,
            blocks=widest.blocks,
            threads=widest.threads,
            shared_bytes=max((t.shared_bytes for t in thunks), default=0)
            + max((p.shared_bytes for p in ptx), default=0),
            local_bytes=max((p.local_bytes for p in ptx), default=None),
        )

    def _gpu_count(self, launch: GpuLaunch) -> Count | None:
        file = self._ir.get(launch.symbol)
        if file is None or _ON_MATRIX_UNITS.search(file.functions[launch.symbol].text):
            return None  # one instruction of a matrix unit is thousands of flops
        count = InstructionCounter(file.functions, launch.input).count(launch.symbol)
        return None if count.uncounted_loops else count.times(launch.blocks * launch.threads)


def _emitter_in_words(file: LlvmFile, function: LlvmFunction) -> str:
    """The emitters that go through MLIR leave their values without names."""
    if "%args" in function.text:
        return _LEGACY
    kind = re.sub(r"_kernel|_emitter|^cpu_", "", file.emitter).replace("_", " ")
    return f"the MLIR {kind} emitter" if kind else "an MLIR emitter"
