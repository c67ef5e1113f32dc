"""What the file names in an `--xla_dump_to` folder mean."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import accumulate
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
_TEXT_ENDS, _PROTO_END = (".txt", ".hlo", ".hlo.txt"), ".hlo.pb"
_FRONT_END_PREFIXES = ("jit_", "pjit_", "pmap_", "SyncTensorsGraph", "cluster_")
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
_LIKE_HLO = re.compile(r"(?:before|after)_optimizations|after_codegen")


class _Key(NamedTuple):
    time: str
    number: int
    name: str


class PassFile(NamedTuple):
    step: int
    pipeline: str
    name: str  # the pass that has just run
    file: File


@dataclass(eq=False)
class ModuleFiles:
    """All files of one compilation."""

    name: str
    number: int = 0
    backend: Backend = "unknown"
    unoptimized: File | None = None
    setup: Setup = field(default_factory=Setup)
    memory: File | None = None
    passes: list[PassFile] = field(default_factory=list)
    files: list[File] = field(default_factory=list)  # everything with its number and name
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
        elif match["kind"] == "gpu_target_config.pbtxt":
            self.setup = replace(self.setup, device=file)
        else:
            self.setup = replace(self.setup, config=file)

    def _note_stage(self, match: re.Match[str], file: File) -> None:
        stage, end = match["stage"], match["end"]
        is_text, is_proto = end in _TEXT_ENDS, end == _PROTO_END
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


def module_name(file: File) -> str:
    """To judge by a file name that need not be a regular one. Empty if it does not tell."""
    found = re.search(r"module_\d{4,12}\.([^.]+)\.(?=.*\.)", file.name)
    return found[1] if found else ""


def named_like_hlo(file: File) -> bool:
    return bool(_LIKE_HLO.search(file.name) and not _SIDE_FILE.search(file.name))


def is_stage_file(file: File) -> bool:
    """Whether it has one of the names that XLA gives to a module's input or result."""
    numbered = _MODULE.fullmatch(file.name)
    match = _STAGE.fullmatch(numbered[3]) if numbered else None
    return match is not None and match["end"] in (*_TEXT_ENDS, _PROTO_END)


def compilations(files: Iterable[File]) -> list[ModuleFiles]:
    """The files grouped by module, in compile order."""
    named, numbered_files = [], []
    for file in files:
        if numbered := _MODULE.fullmatch(file.name):
            time, number, rest = numbered[1] or "", int(numbered[2]), numbered[3]
            numbered_files.append((time, number, rest, file))
            if match := _STAGE.fullmatch(rest) or _SETUP.fullmatch(rest) or _PASS.fullmatch(rest):
                named.append((_Key(time, number, match["name"] or ""), match, file))
    found: dict[_Key, ModuleFiles] = {}
    # Each module stands under its own timestamp and under none, since XLA leaves that off the options file.
    index: defaultdict[tuple[str, int], dict[str, ModuleFiles]] = defaultdict(dict)
    # XLA also leaves the module's name off a file name that is too long.
    for key, match, file in sorted(named, key=lambda item: (not item[0].time, not item[0].name)):
        known = index[key.time, key.number]
        home = known.get(key.name) if key.name else next(iter(known.values()), None)
        if home is None:
            home = found[key] = known[key.name] = ModuleFiles(key.name, key.number)
            index["", key.number].setdefault(key.name, home)
        home.note(match, file)
    for time, number, rest, file in numbered_files:
        candidates = index[time, number]
        names = accumulate(rest.split("."), "{}.{}".format)
        owner = next((candidates[name] for name in names if name in candidates), None)
        # Another name under the same number is left over from another run.
        if owner is None and not rest.startswith(_FRONT_END_PREFIXES):
            owner = next(iter(candidates.values()), None)
        if owner:
            owner.files.append(file)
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
            module.number = start.number
            module.files[:0] = start.files
            module.passes[:0] = [p._replace(step=p.step - 10**6) for p in start.passes]
            absorbed.add(start)
    return [
        m for m in modules if m not in absorbed and (m.optimized or m.unoptimized or m.passes or m.memory)
    ]
