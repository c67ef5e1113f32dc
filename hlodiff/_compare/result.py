"""The result that every renderer reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from hlodiff._align.model import Status
from hlodiff._compare.memory import BufferRow, LiveBuffer, MemoryUse
from hlodiff._cost.choice import DeviceEvidence
from hlodiff._cost.code.depth import Depth
from hlodiff._cost.memory.model import Basis
from hlodiff._display import ShowsItself, renderer
from hlodiff._edits.model import Edits, SideName
from hlodiff._edits.source_text import SourceFiles, SourceText
from hlodiff._errors import HloDiffError
from hlodiff._explain.finding import Finding
from hlodiff._inputs.build import BuildEntry
from hlodiff._ir.sources import Phase
from hlodiff._ledger.figures import Accounts, Figures
from hlodiff._ledger.job import MeasuredStep
from hlodiff._ledger.roles import ModuleRole
from hlodiff._ledger.sums import LocatedRow, RowPart, Subtotal, by_line, by_scope
from hlodiff._limits import paused_gc
from hlodiff._timing.result import ModuleTiming, Times

if TYPE_CHECKING:
    from hlodiff._align.alignment import Alignment

ModuleStatus = Literal["same", "changed", "added", "removed"]
Origin = Literal["program", "flags", "compiler", "unknown"]
Direction = Literal["up", "level", "down"]  # `level` is within what the model or the noise can tell


@dataclass(frozen=True, slots=True)
class Totals:
    kernels: int
    kernels_by_kind: Mapping[str, int]
    estimated_bytes: int  # read and written in one run
    estimated_flops: int
    collective_bytes: int
    peak_memory_bytes: int | None  # from the buffer assignment, if the dump has one
    temp_memory_bytes: int | None
    estimated_ns: float = 0
    launches: int = 0


@dataclass(frozen=True, slots=True)
class Side:
    """One module of one build."""

    name: str
    hash: str
    source: str  # where it was read
    backend: str
    instructions: int
    totals: Totals
    elided_constants: int
    damage: tuple[str, ...]  # why it is partial; empty for a whole module
    torch_hash: str | None = None
    device: str = ""  # the chip that the estimates assume
    device_evidence: DeviceEvidence = "default"
    capacity_bytes: int | None = None  # of that chip
    memory: MemoryUse | None = None
    compiles: int = 1  # with repeats and variants; 0 for a variant, which counts at its function's first
    entry: BuildEntry | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True, repr=False)
class Group(ShowsItself):
    """Kernels that do the same part of the program on the two sides."""

    status: Status
    before: tuple[str, ...]  # kernel names
    after: tuple[str, ...]
    module: str
    index: int  # in the module's groups, and in those of its alignment
    scope: str
    changes: tuple[str, ...]  # what differs, in words that hold no names
    pattern: int | None  # index into the module's patterns; None for a `same` group
    before_bytes: int  # estimated, for each run of the module
    after_bytes: int
    times: Times
    alignment: Callable[[], Alignment] = field(compare=False)  # for drawings; may read the modules again
    before_estimated_ns: float = 0  # for each run of the module
    after_estimated_ns: float = 0
    location: str | None = None  # `file:line` in the user's code
    library_location: str | None = None  # the line of a library, such as Flax, that it called
    phase: Phase = "forward"
    parts: tuple[RowPart, ...] = ()  # empty unless its kernels belong to several passes

    @property
    def before_ns(self) -> float | None:
        return self.times.before_ns

    @property
    def after_ns(self) -> float | None:
        return self.times.after_ns

    def __repr__(self) -> str:
        before, after = (", ".join(names[:3]) or "-" for names in (self.before, self.after))
        return f"<Group {self.status} {before} -> {after}>"


@dataclass(frozen=True, slots=True)
class Pattern:
    """Groups that differ in the same way."""

    groups: tuple[int, ...]
    scopes: tuple[str, ...]
    summary: str  # "24 times, layer0/mlp to layer23/mlp"


@dataclass(frozen=True, slots=True, repr=False)
class ModuleDiff(ShowsItself):
    status: ModuleStatus
    before: Side | None
    after: Side | None
    origin: Origin
    groups: tuple[Group, ...]
    patterns: tuple[Pattern, ...]
    findings: tuple[Finding, ...]  # most important first
    other_changes: tuple[str, ...]  # outside any kernel: header, parameters, constants, wiring
    changed_options: tuple[str, ...]  # `name: before -> after`
    timing: ModuleTiming | None
    explained_ns: float | None  # the part of the change in time that lies in the groups of warnings
    grown_buffers: tuple[LiveBuffer, ...] = ()  # where memory rose; the largest first
    memory_rows: Sequence[BufferRow] = ()  # they add up to the two peaks
    mixed_stages: bool = False  # one side is optimized, and the other is known not to be
    model: str = ""  # its folder in a suite, or its process where processes differ
    role: ModuleRole = "main"
    accounts: Accounts = field(default=Accounts())
    measured: Times | None = None  # the measured time that is judged; None without a usable trace
    edits: Edits = field(default=Edits())
    code_depth: Depth | None = None  # None without a partner
    proof_gaps: tuple[str, ...] = ()  # why the absence of warnings would prove nothing
    same_task: bool = False  # it took over no other module's work

    @property
    def placed(self) -> list[LocatedRow]:
        """Its time, in the pieces that sums by line and by scope add up."""
        return [part for group in self.groups for part in group.parts or (group,)]

    @property
    def lines(self) -> tuple[Subtotal, ...]:
        return by_line(self.placed)

    @property
    def other_estimated_ns(self) -> float:
        """The change that no finding owns."""
        owned = sum(finding.estimated_ns or 0 for finding in self.findings)
        return self.accounts.after.ns - self.accounts.before.ns - owned

    @property
    def name(self) -> str:
        side = self.after or self.before
        assert side is not None
        return side.name

    @property
    def partial(self) -> bool:
        return any(side.damage for side in (self.before, self.after) if side)

    def __repr__(self) -> str:
        parts = f"{len(self.groups)} groups, {len(self.findings)} findings"
        return f"<ModuleDiff {self.name} {self.status}: {parts}>"


@dataclass(frozen=True, slots=True)
class Verdict:
    """What one job came to: each of its main modules once. Eager and init modules are counted apart."""

    model: str  # empty outside a suite
    time: Direction
    busy_time: Direction  # estimated without launches, which dwarf all else in a small reproducer
    memory: Direction
    compiles: Direction
    before: Figures
    after: Figures
    measured: MeasuredStep | None
    explained_share: float | None  # of the change in time, what the findings with a cause own
    memory_basis: Basis | None  # the weakest of its modules'; None if one has no figure
    devices: tuple[str, ...]
    device_evidence: DeviceEvidence
    one_off_modules: int
    one_off_before_ns: float
    one_off_after_ns: float

    @property
    def slowdown(self) -> float | None:
        """0.5 for 50% slower. Measured if both traces tell, else estimated."""
        before, after = self.measured[:2] if self.measured else (self.before.ns, self.after.ns)
        return after / before - 1 if before else None

    @property
    def memory_growth(self) -> float | None:
        known = self.memory_basis and self.before.memory_bytes
        return self.after.memory_bytes / self.before.memory_bytes - 1 if known else None


@dataclass(frozen=True, slots=True, repr=False)
class Diff(ShowsItself):
    """What changed between two builds."""

    before: str  # where each build was read
    after: str
    identical: bool  # both hold the same set of graph hashes, and nothing is partial or unread
    modules: tuple[ModuleDiff, ...]  # most important first
    findings: tuple[Finding, ...]  # of all modules, most important first
    notes: tuple[str, ...]  # what the reader should know about the inputs
    errors: tuple[str, ...]  # modules that could not be read
    attributed: tuple[float | None, float | None] | None = None  # with profiles: share of all device time
    verdicts: tuple[Verdict, ...] = ()  # one for each model of a suite, the worst first; none without HLO
    proof_gaps: tuple[str, ...] = ()  # what was not compared that should have been
    source_root: str | None = None  # the folder whose Python files reports may quote

    @property
    def lines(self) -> tuple[Subtotal, ...]:
        """Of the main modules, the greatest change first."""
        return by_line(part for module in self.modules if module.role == "main" for part in module.placed)

    @property
    def scopes(self) -> tuple[Subtotal, ...]:
        return by_scope(part for module in self.modules if module.role == "main" for part in module.placed)

    @property
    def below_hlo(self) -> str:
        """How far the comparison of emitted code went, for the costliest main module where it fell short."""
        paired = [module for module in self.modules if module.code_depth]
        main = [module for module in paired if module.role == "main"] or paired
        main.sort(key=lambda module: -module.accounts.after.ns)
        depths = (module.code_depth for module in main if module.code_depth)
        return min(depths, key=lambda depth: depth.complete, default=Depth(False, "")).words

    def source(self, module: ModuleDiff, side: SideName) -> SourceText | None:
        """The user's source as that build saw it. It reads files, so keep what it returns."""
        own = module.before if side == "before" else module.after
        if self.source_root is None or own is None or own.entry is None:
            return None
        modules = [own.entry.module]
        with suppress(HloDiffError):  # reported where the input programs are compared
            modules += [own.entry.unoptimized.module] if own.entry.unoptimized else []
        return SourceFiles(self.source_root).of(*modules)

    @property
    def unproven(self) -> str:
        """Why the absence of warnings would prove nothing. Empty if it would."""
        if self.errors or any(module.partial for module in self.modules):
            return "a module is partial or unread, so the absence of warnings proves nothing. Dump it again."
        if any(module.mixed_stages for module in self.modules):
            return (
                "only one side is optimized, so the absence of warnings proves nothing. "
                "Use --stage, or call .compile() on a Lowered."
            )
        if self.proof_gaps:
            return self.proof_gaps[0]
        if not all(side.hash for module in self.modules for side in (module.before, module.after) if side):
            return "the traces hold no HLO, so no rule ran. Pass HLO dumps, and the traces after --profile."
        return ""

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        with paused_gc(acyclic=True):
            report: dict[str, Any] = renderer("data").diff_dict(self)
        return report

    def to_records(self) -> list[dict[str, Any]]:
        """One flat record for each kernel group, with its timings; `pandas.DataFrame` accepts the list."""
        records: list[dict[str, Any]] = renderer("data").group_records(self)
        return records

    def to_html(self) -> str:
        """The self-contained page that `--html` writes."""
        page: str = renderer("page").diff_page(self)
        return page

    def __str__(self) -> str:
        with paused_gc(acyclic=True):
            text: str = renderer("plain_text").plain_text(self)
        return text

    def __repr__(self) -> str:
        changed = sum(m.status != "same" for m in self.modules)
        warnings = sum(f.is_new_warning for f in self.findings)
        return f"<Diff: {changed} of {len(self.modules)} modules differ, {warnings} new warnings>"
