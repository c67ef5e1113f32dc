"""The result that every renderer reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from hlodiff._align.model import Status
from hlodiff._cost.memory.assignment import Buffer
from hlodiff._display import ShowsItself, renderer
from hlodiff._explain.finding import Finding
from hlodiff._limits import paused_gc
from hlodiff._timing.result import ModuleTiming, Times

if TYPE_CHECKING:
    from hlodiff._align.alignment import Alignment

ModuleStatus = Literal["same", "changed", "added", "removed"]
Origin = Literal["program", "flags", "compiler", "unknown"]


@dataclass(frozen=True, slots=True)
class Totals:
    kernels: int
    kernels_by_kind: Mapping[str, int]
    estimated_bytes: int  # read and written in one run
    estimated_flops: int
    collective_bytes: int
    peak_memory_bytes: int | None  # from the buffer assignment, if the dump has one
    temp_memory_bytes: int | None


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
    grown_buffers: tuple[Buffer, ...] = ()  # where memory rose; the largest first
    mixed_stages: bool = False  # one side is optimized, and the other is known not to be
    model: str = ""  # in a suite, the folder that the module came from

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
        if not all(side.hash for module in self.modules for side in (module.before, module.after) if side):
            return "the traces hold no HLO, so no rule ran. Pass HLO dumps, and the traces after --profile."
        return ""

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        with paused_gc():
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
        text: str = renderer("terminal").plain_text(self)
        return text

    def __repr__(self) -> str:
        changed = sum(m.status != "same" for m in self.modules)
        warnings = sum(f.is_new_warning for f in self.findings)
        return f"<Diff: {changed} of {len(self.modules)} modules differ, {warnings} new warnings>"
