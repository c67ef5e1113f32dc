"""What the file names in an `--xla_dump_to` folder mean."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hlodiff._inputs.files import File
from hlodiff._inputs.setup import Setup
from hlodiff._ir.kernels import Backend

_MODULE = re.compile(r"(?:(\d{16})\.)?module_(\d{4,12})\.(.*?)(?:\.(?:gz|xz|bz2))?")
_TARGET = r"(?P<target>sm_\d+(?:\.\d+\w*)?_gpu_|gfx\w+?_(?:gpu_)?|[a-z]+_)?"
_NAME = r"(?:(?P<name>.*?)\.)??(?:cl_(?P<tpu>\d+)\.)?"
# Later stages in this list stand in only where the earlier ones are missing.
_FINAL_STAGES = (
    "after_optimizations",
    "after_optimizations_after_buffer_assignment",
    "after_optimizations_before_buffer_assignment",
    "after_codegen",
)
_STAGE = re.compile(
    rf"{_NAME}{_TARGET}(?P<stage>before_optimizations|{'|'.join(_FINAL_STAGES)})(?P<end>[.\-][\w.\-]+)"
)
_SETUP = re.compile(rf"{_NAME}(?P<kind>debug_options|tpu_comp_env\.txt|gpu_target_config\.pbtxt)")
_PASS = re.compile(
    rf"{_NAME}(?P<step>\d{{4,6}})\.(?P<pipeline>[^.]+)\."
    r"(?:after_(?P<after>.+?)\.before_.+|[^.]+)\.txt"
)


class _Key(NamedTuple):
    time: str
    number: int
    name: str


class PassFile(NamedTuple):
    step: int
    pipeline: str
    name: str  # the pass that has just run
    file: File


@dataclass
class ModuleFiles:
    """All files of one compilation."""

    name: str
    backend: Backend = "unknown"
    unoptimized: File | None = None
    setup: Setup = field(default_factory=Setup)
    memory: File | None = None
    passes: list[PassFile] = field(default_factory=list)
    _finals: list[tuple[int, File]] = field(default_factory=list)

    @property
    def optimized(self) -> list[File]:
        """Usually one; more if runs for several devices shared the folder."""
        best = min((rank for rank, _ in self._finals), default=0)
        return [file for rank, file in self._finals if rank == best]

    def note(self, match: re.Match[str], file: File) -> None:
        if match.re is _STAGE:
            self._note_stage(match, file)
        elif match.re is _SETUP:
            self._note_setup(match, file)
        else:
            ran = match["after"] or match["pipeline"]
            self.passes.append(PassFile(int(match["step"]), match["pipeline"], ran, file))

    def _note_setup(self, match: re.Match[str], file: File) -> None:
        if match["kind"] == "debug_options":
            self.setup = replace(self.setup, options=file)
        elif match["kind"] == "tpu_comp_env.txt":
            self.setup = replace(self.setup, tpu_options=file, tpu_release=match["tpu"] or "")
        else:
            self.setup = replace(self.setup, device=file)

    def _note_stage(self, match: re.Match[str], file: File) -> None:
        stage, end = match["stage"], match["end"]
        is_text, is_proto = end in (".txt", ".hlo", ".hlo.txt"), end == ".hlo.pb"
        if stage == "before_optimizations":
            if is_text or (is_proto and self.unoptimized is None):
                self.unoptimized = file
        elif is_text or is_proto:
            self._finals.append((_FINAL_STAGES.index(stage) + 10 * is_proto, file))
        elif end == "-buffer-assignment.txt" or (end == "-memory-usage-report.txt" and self.memory is None):
            self.memory = file
        target = match["target"] or ""
        if match["tpu"]:
            self.backend = "tpu"
        elif target == "cpu_":
            self.backend = "cpu"
        elif target.startswith(("sm_", "gfx", "gpu_")):
            self.backend = "gpu"
            self.setup = replace(self.setup, target=target.removesuffix("gpu_").rstrip("_"))


def is_dump_file(file: File) -> bool:
    return _MODULE.fullmatch(file.name) is not None


def compilation_of(file: File) -> str:
    """The module's number and name, with which the names of all its files start."""
    numbered = _MODULE.fullmatch(file.name)
    return f"{numbered[2]}.{numbered[3].partition('.')[0]}" if numbered else ""


def compilations(files: Iterable[File]) -> list[ModuleFiles]:
    """The files grouped by module, in compile order."""
    named = []
    for file in files:
        numbered = _MODULE.fullmatch(file.name)
        rest = numbered[3] if numbered else ""
        match = _STAGE.fullmatch(rest) or _SETUP.fullmatch(rest) or _PASS.fullmatch(rest)
        if numbered and match:
            named.append((_Key(numbered[1] or "", int(numbered[2]), match["name"] or ""), match, file))
    by_number: defaultdict[int, dict[_Key, ModuleFiles]] = defaultdict(dict)
    # XLA leaves the timestamp off the options file, and the module's name off a file name that is too long.
    for key, match, file in sorted(named, key=lambda item: (not item[0].time, not item[0].name)):
        known = by_number[key.number]
        home = next((k for k in known if key.time in ("", k.time) and key.name in ("", k.name)), key)
        known.setdefault(home, ModuleFiles(key.name)).note(match, file)
    found = {key: module for known in by_number.values() for key, module in known.items()}
    return _rejoined([found[key] for key in sorted(found)])


def _rejoined(modules: list[ModuleFiles]) -> list[ModuleFiles]:
    """The TPU compiler gives a module a new number half way, which leaves its first files apart."""
    starts: defaultdict[str, list[ModuleFiles]] = defaultdict(list)
    absorbed = set()
    for module in modules:
        if module.unoptimized and not module.optimized:
            starts[module.name].append(module)
        elif module.optimized and not module.unoptimized and starts[module.name]:
            start = starts[module.name].pop(0)
            known = {name: value for name, value in vars(module.setup).items() if value}
            module.unoptimized, module.setup = start.unoptimized, replace(start.setup, **known)
            module.passes[:0] = [p._replace(step=p.step - 10**6) for p in start.passes]
            absorbed.add(id(start))
    return [m for m in modules if id(m) not in absorbed and (m.optimized or m.unoptimized or m.passes)]
