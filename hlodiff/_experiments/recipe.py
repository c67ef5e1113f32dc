"""All that it takes to compile one module again, short of the compiler."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hlodiff._errors import HloDiffError
from hlodiff._experiments import flags, manifest, targets
from hlodiff._experiments.portable import portable_text
from hlodiff._experiments.targets import CompileTarget
from hlodiff._inputs import jaxlib_adapter, stablehlo
from hlodiff._inputs.build import BuildEntry, Wanted
from hlodiff._inputs.files import File
from hlodiff._inputs.folder_trees import holds_stablehlo
from hlodiff._inputs.load import build_of, open_source
from hlodiff._inputs.setup import read_device, read_options
from hlodiff._ir.donations import donations
from hlodiff._ir.model import Module
from hlodiff._wording import counted

_SHARDY = re.compile(rb"sdy\.|sharding=\{mesh\[")
ARRAY = re.compile(r"\w+\[[^\]]*\](?:\{([\d,]*)(?::([^}]*))?\})?")
_DECIMAL = re.compile(r"-?\d*\.?\d+")
_HOST_MEMORY = "S(5)"
PROPAGATION = ("allow_spmd_sharding_propagation_to_output", "allow_spmd_sharding_propagation_to_parameters")


@dataclass(frozen=True)
class Recipe:
    source: str  # for messages
    program: Module | bytes  # unoptimized HLO, or StableHLO
    target: CompileTarget
    inherited: tuple[str, ...] = ()  # the dump's flags; a release that lacks one goes without it
    flags: tuple[str, ...] = ()  # asked for; a release that lacks one fails
    release: str = ""  # that made the dump, if it says
    settings: dict[str, Any] = field(default_factory=dict)  # build options that the dump records
    flags_known: bool = True

    @property
    def module(self) -> Module:
        assert isinstance(self.program, Module)
        return self.program

    @property
    def name(self) -> str:
        return self.program.name if isinstance(self.program, Module) else self.source

    @property
    def all_flags(self) -> tuple[str, ...]:
        return flags.merged((*self.inherited, *self.flags))

    @cached_property
    def code(self) -> bytes:
        if isinstance(self.program, bytes):
            return self.program
        return portable_text(self.program).encode("utf-8", "backslashreplace")

    @property
    def elided(self) -> str:
        """Says so if the input hides the values of constants."""
        hidden = (
            self.code.count(b"__elided__")
            if isinstance(self.program, bytes)
            else self.program.elided_constants
        )
        return f"{self.source} hides the values of {counted(hidden, 'constant')}" if hidden else ""

    def request(self) -> dict[str, Any]:
        """The request for `scripts/child.py`, except for its files and flags."""
        if isinstance(self.program, bytes):
            found = (
                re.search(rb"mhlo\.num_%s = (\d{1,6})" % key, self.code)
                for key in (b"replicas", b"partitions")
            )
            replicas, partitions = (int(number[1]) if number else 1 for number in found)
            request: dict[str, Any] = {"dialect": "stablehlo", "build_options": {}}
        else:
            header = self.program.normalized
            replicas, partitions = (int(header.get(key, "1")) for key in ("replica_count", "num_partitions"))
            allowed = {
                k: [w == "true" for w in re.findall(r"\w+", header.get(k, "false"))] for k in PROPAGATION
            }
            request = {"dialect": "hlo", "build_options": allowed, **_signature(self.program, self.target)}
        request["build_options"] |= self.settings
        if _SHARDY.search(self.code):
            request["build_options"]["use_shardy_partitioner"] = True
        elif b"sharding" in self.code.partition(b"\n")[2] or partitions > 1:
            request["build_options"].setdefault("use_shardy_partitioner", False)
        device = self.target.request(replicas * partitions)
        lapack = b"lapack_" in self.code or b"blas_" in self.code
        return request | {"replicas": replicas, "partitions": partitions, "device": device, "lapack": lapack}


def recipes(
    source: object, module: Wanted | None, device: str | None, note: Callable[[str], None]
) -> list[Recipe]:
    """From a dump, HLO, StableHLO or a `Lowered`."""
    target = targets.named(device) if device else None
    if jaxlib_adapter.is_jax_object(source) and jaxlib_adapter.is_lowered(source):
        lowered: Any = source
        text = lowered.compiler_ir("stablehlo").operation.get_asm(enable_debug_info=True)
        platform = [*(getattr(getattr(lowered, "_lowering", None), "_platforms", None) or ()), "cpu"][0]
        backend = {"cuda": "gpu"}.get(platform, platform)
        return [Recipe("<Lowered>", text.encode(), target or targets.like(backend, "", ""))]
    opened = open_source(source)
    # StableHLO text goes to the child as it is, so we need no jaxlib. Bytecode is converted by the reader.
    if isinstance(opened, File) and holds_stablehlo(opened) and not _is_bytecode(opened):
        text = opened.text()
        if stablehlo.is_stablehlo(text):
            return _stablehlo_recipes(text, opened.label, module, target or targets.CPU)
    build = build_of(opened, None).only(module)
    if build.unread:
        raise HloDiffError(build.unread[0])
    for text in build.notes:
        note(text)
    return [recipe_of(entry, target) for entry in build.entries]


def _is_bytecode(file: File) -> bool:
    return file.head(len(stablehlo.BYTECODE_MAGIC)) == stablehlo.BYTECODE_MAGIC


def _stablehlo_recipes(text: str, label: str, module: Wanted | None, target: CompileTarget) -> list[Recipe]:
    pieces = stablehlo.module_texts(text)
    names = [module] if isinstance(module, str) else module or ()
    if missing := [name for name in names if f"module @{name} " not in text]:
        raise HloDiffError(f"{label}: no module is called {missing[0]}.")
    pieces = [p for p in pieces if not names or any(f"module @{name} " in p.text for name in names)]
    return [
        Recipe(f"{label}:{piece.line}" if pieces[1:] else label, piece.text.encode(), target)
        for piece in pieces
    ]


def recipe_of(entry: BuildEntry, target: CompileTarget | None = None) -> Recipe:
    start = entry.unoptimized or entry
    if start.apparent_stage == "optimized":
        raise HloDiffError(
            f"{entry.source}: this HLO is already optimized, and a compiler needs its input. Pass the whole "
            "dump folder, with its before_optimizations files; `hlodiff record` makes one."
        )
    if start.module.partial:
        raise HloDiffError(f"{start.source} is partial: {start.module.damage[0]}. Dump it again.")
    if start.from_protobuf and any(
        "devices=" in f.normalized.get("sharding", "") for f in start.module.forms
    ):
        raise HloDiffError(
            f"{start.source}: this form does not tell the number of devices. Pass the module as text."
        )
    facts = manifest.of(entry)
    target = target or _target_of(entry, facts)
    # The options file also holds what the program set for this module alone, but not all releases write it.
    written = [*map(str, facts.get("flags", ()))]
    if entry.setup.options:
        named = set(map(flags.name_of, written))
        written += [f for f in flags.from_options(entry.setup.options) if flags.name_of(f) not in named]
    return Recipe(
        start.source,
        start.module,
        target,
        inherited=flags.inherited(written, target.backend),
        release=facts.get("jax", ""),
        settings=_settings(entry),
        flags_known=bool(entry.setup.options) or "flags" in facts or entry.stage != "optimized",
    )


def _target_of(entry: BuildEntry, facts: dict[str, Any]) -> CompileTarget:
    setup = entry.setup
    backend = entry.backend if entry.backend != "unknown" else facts.get("backend", entry.program.backend)
    if backend == "gpu" and setup.device and not setup.target.startswith("gfx"):
        return targets.described(setup.device)
    title = read_device(setup.device) if setup.device else facts.get("device", "")
    return targets.like(backend, title, setup.target)


def _settings(entry: BuildEntry) -> dict[str, Any]:
    written = read_options(entry.setup.config) if entry.setup.config else entry.setup.build_options
    if not written:
        return {}
    efforts = {k: float(v) for k, v in written.items() if k.endswith("_effort") and _DECIMAL.fullmatch(v)}
    return {"use_shardy_partitioner": written.get("use_shardy_partitioner") == "true", **efforts}


def _signature(module: Module, target: CompileTarget) -> dict[str, list[dict[str, Any]]]:
    """Donations, layouts and memory spaces, which the way through StableHLO would silently reset."""
    inputs, _, outputs = module.normalized.get("entry_computation_layout", "").partition("->")
    # A TPU's compiler chooses these layouts itself, and the dump shows its choice.
    own_layouts = target.backend != "tpu" and ":T(" not in inputs + outputs

    def attributes(order: str, details: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if own_layouts and order and order != ",".join(map(str, range(order.count(","), -1, -1))):
            found["mhlo.layout_mode"] = f"{{{order}}}"
        if _HOST_MEMORY in details:
            found["mhlo.memory_kind"] = "pinned_host"
        return found

    arguments, results = ([attributes(*a) for a in ARRAY.findall(side)] for side in (inputs, outputs))
    leaves = [(p, path) for p in module.entry.parameters for path, _ in p.shape.leaves()]
    arguments = arguments or [{} for _ in leaves]
    donors = {leaf for leaf, output in donations(module).items() if output is None}
    for leaf, argument in zip(leaves, arguments):
        if leaf in donors:
            argument["jax.buffer_donor"] = True
    return {"arguments": arguments, "results": results}
