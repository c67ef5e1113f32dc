"""What the file names in an `--xla_dump_to` folder mean."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from hlodiff._inputs.files import File
from hlodiff._inputs.setup import NO_SETUP, Setup
from hlodiff._ir.kernels import Backend

_MODULE = re.compile(r"(?:(\d{16})\.)?module_(\d{4,12})\.(.*?)(?:\.(?:gz|xz|bz2))?")
_TARGET = r"(?P<target>sm_\d+(?:\.\d+\w*)?_gpu_|gfx\w+?_(?:gpu_)?|[a-z]+_)?"
_NAME = r"(?:(?P<name>.*?)\.)??(?:cl_(?P<tpu>\d+)\.)?"
# A later stage in this list is read only where the earlier ones are missing.
_FINAL_STAGES = (
    "after_optimizations",
    "after_optimizations_after_buffer_assignment",
    "after_optimizations_before_buffer_assignment",
    "after_codegen",
)
_STAGE = re.compile(
    rf"{_NAME}{_TARGET}(?P<stage>before_optimizations|{'|'.join(_FINAL_STAGES)})(?P<end>[.\-][\w.\-]+)"
)
_TEXT_ENDS, _PROTO_END = (".txt", ".hlo", ".hlo.txt"), ".hlo.pb"
_FRONT_END_PREFIXES = ("jit_", "pjit_", "pmap_", "SyncTensorsGraph", "cluster_")
_MOST_STEPS = 10**6  # a pass file's number has at most six digits
_CONFIG = r"config\.pbtxt|hlo_module_config\.txt"
_SETUP = re.compile(rf"{_NAME}(?P<kind>debug_options|tpu_comp_env\.txt|gpu_target_config\.pbtxt|{_CONFIG})")
_PASS = re.compile(
    rf"{_NAME}(?P<step>\d{{4,6}})\.(?P<pipeline>[^.]+)\."
    r"(?:after_(?P<after>.+?)\.before_.+|[^.]+)\.txt"
)
# Named after a stage, and yet no HLO.
_SIDE_FILE = re.compile(
    r"-(?:buffer-assignment|live-range|memory-usage)|snapshot"
    r"|\.(?:ll|ptx|o|mlir|dot|html|svg|pdf|png|json|pbtxt|textproto|riegeli)(?:\.(?:gz|xz|bz2))?$"
)


class PassFile(NamedTuple):
    step: int
    pipeline: str
    name: str  # the pass that has just run
    file: File


@dataclass(eq=False, slots=True)
class ModuleFiles:
    """All files of one compilation."""

    name: str
    number: int = 0
    backend: Backend = "unknown"
    unoptimized: File | None = None
    setup: Setup = NO_SETUP
    memory: File | None = None
    passes: list[PassFile] = field(default_factory=list)
    files: list[File] = field(default_factory=list)  # everything with its number and name
    # Usually one; more if runs for several devices shared the folder.
    optimized: list[File] = field(default_factory=list)
    _optimized_rank: tuple[bool, int] = (False, 0)  # of those files; the lowest is preferred

    def add(self, match: re.Match[str], file: File) -> None:
        """Takes in a file, given the match of `_known_suffix` for its name."""
        if match.re is _STAGE:
            self._add_stage(match, file)
        elif match.re is _SETUP:
            self._add_setup(match, file)
        else:
            ran = match["after"] or match["pipeline"]
            self.passes.append(PassFile(int(match["step"]), match["pipeline"], ran, file))

    def _add_setup(self, match: re.Match[str], file: File) -> None:
        if match["kind"] == "debug_options":
            self.setup = replace(self.setup, options=file)
        elif match["kind"] == "tpu_comp_env.txt":
            self.setup = replace(self.setup, tpu_options=file, tpu_release=match["tpu"] or "")
        elif match["kind"] == "gpu_target_config.pbtxt":
            self.setup = replace(self.setup, device=file)
        else:
            self.setup = replace(self.setup, config=file)

    def _add_stage(self, match: re.Match[str], file: File) -> None:
        stage, end = match["stage"], match["end"]
        is_text, is_proto = end in _TEXT_ENDS, end == _PROTO_END
        if stage == "before_optimizations":
            if is_text or (is_proto and self.unoptimized is None):
                self.unoptimized = file
        elif is_text or is_proto:
            self._add_optimized((is_proto, _FINAL_STAGES.index(stage)), file)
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

    def _add_optimized(self, rank: tuple[bool, int], file: File) -> None:
        if not self.optimized or rank < self._optimized_rank:
            self.optimized, self._optimized_rank = [file], rank
        elif rank == self._optimized_rank:
            self.optimized.append(file)


def is_dump_file(file: File) -> bool:
    return _MODULE.fullmatch(file.name) is not None


def module_name(file: File) -> str:
    """To judge by a file name that need not be a regular one. Empty if it does not tell."""
    found = re.search(r"module_\d{4,12}\.([^.]+)\.(?=.*\.)", file.name)
    return found[1] if found else ""


def named_like_hlo(file: File) -> bool:
    return _mentions_stage(file.name) and not _SIDE_FILE.search(file.name)


def _mentions_stage(name: str) -> bool:
    return "after_optimizations" in name or "before_optimizations" in name or "after_codegen" in name


def is_stage_file(file: File) -> bool:
    """Whether it has one of the names that XLA gives to a module's input or result."""
    numbered = _MODULE.fullmatch(file.name)
    match = _known_suffix(numbered[3]) if numbered else None
    return match is not None and match.re is _STAGE and match["end"] in (*_TEXT_ENDS, _PROTO_END)


@lru_cache(maxsize=1024)  # eager mode compiles the same few functions over and over
def _known_suffix(suffix: str) -> re.Match[str] | None:
    """What follows `module_N.`, if it names a stage, a setup file or a pass."""
    # The cheap tests spare the many files of emitted code three slow searches.
    if _mentions_stage(suffix) and (stage := _STAGE.fullmatch(suffix)):
        return stage
    if suffix.endswith(("txt", "debug_options")):
        return _SETUP.fullmatch(suffix) or _PASS.fullmatch(suffix)
    return None


def compilations(files: Iterable[File]) -> list[ModuleFiles]:
    """The files grouped by module, in compile order."""
    numbered, known = [], []
    for file in files:
        if parts := _MODULE.fullmatch(file.name):
            time, number, suffix = parts[1] or "", int(parts[2]), parts[3]
            numbered.append((time, number, suffix, file))
            if match := _known_suffix(suffix):
                known.append((time, number, match["name"] or "", match, file))
    # XLA leaves the timestamp off the options file, and the module's name off a file name that is too long.
    # Such files go last, to join a module that a fuller name has established.
    known.sort(key=lambda item: (not item[0], not item[2]))
    found: dict[tuple[str, int, str], ModuleFiles] = {}
    # By timestamp and number, then by name. Each module also stands under no timestamp.
    index: defaultdict[tuple[str, int], dict[str, ModuleFiles]] = defaultdict(dict)
    for time, number, name, match, file in known:
        by_name = index[time, number]
        module = by_name.get(name) if name else next(iter(by_name.values()), None)
        if module is None:
            module = found[time, number, name] = by_name[name] = ModuleFiles(name, number)
            index["", number].setdefault(name, module)
        module.add(match, file)
    for time, number, suffix, file in numbered:
        if owner := _owner(suffix, index[time, number]):
            owner.files.append(file)
    return _with_renumbered_joined([found[key] for key in sorted(found)])


def _owner(suffix: str, by_name: dict[str, ModuleFiles]) -> ModuleFiles | None:
    """Of the modules with a file's number, the one whose name its suffix starts with. Names may hold dots."""
    name = ""
    for part in suffix.split("."):
        name += part
        if name in by_name:
            return by_name[name]
        name += "."
    # Another function's name under the same number is left over from another run.
    return None if suffix.startswith(_FRONT_END_PREFIXES) else next(iter(by_name.values()), None)


def _with_renumbered_joined(modules: list[ModuleFiles]) -> list[ModuleFiles]:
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
            module.number = start.number
            module.files[:0] = start.files
            module.passes[:0] = [p._replace(step=p.step - _MOST_STEPS) for p in start.passes]
            absorbed.add(start)
    return [
        m for m in modules if m not in absorbed and (m.optimized or m.unoptimized or m.passes or m.memory)
    ]
