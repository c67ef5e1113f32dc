"""Where the time of one trace goes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median

from hlodiff._cost.traffic import traffic
from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build
from hlodiff._ir.kernels import Program
from hlodiff._timing.embedded import embedded_build
from hlodiff._timing.events import GRAPH, PS_PER_NS, Label, Profile, ProgramId, Total, add_total
from hlodiff._timing.joining.join import Joined, join
from hlodiff._timing.joining.measure import AttributedTime
from hlodiff._timing.joining.plan import traced_name
from hlodiff._timing.named import by_name
from hlodiff._timing.names import kind_of, plain
from hlodiff._timing.result import Split, Straggler

_NS_PER_SECOND = 1e9


@dataclass(frozen=True, slots=True)
class TopRow:
    """One instruction over all devices and runs; or one kernel name, where the instruction is not known."""

    origin: ProgramId
    instruction: str
    count: int  # of events
    ps: int
    inferred: bool  # from a kernel's name
    bytes_per_second: float | None = None  # estimated bytes over measured time
    location: str | None = None


@dataclass(frozen=True, slots=True)
class TypicalRun:
    """A typical run of one module."""

    module: str
    runs: int  # on all devices together
    wall_ns: float
    split: Split | None = None  # None without per-op events
    straggler: Straggler | None = None


@dataclass(frozen=True, slots=True)
class Top:
    source: str
    devices: int
    rows: tuple[TopRow, ...]  # the slowest first
    unattributed: tuple[tuple[str, Total], ...]  # by name, the slowest first
    in_hlo: float | None  # with --hlo, the share of device time that was found in it
    notes: tuple[str, ...]
    steps: tuple[TypicalRun, ...] = ()  # those with the most time first

    @property
    def unattributed_ps(self) -> int:
        return sum(total.ps for _, total in self.unattributed)

    @property
    def total_ps(self) -> int:
        return sum(row.ps for row in self.rows) + self.unattributed_ps


def top(profile: Profile, given: Build | None = None) -> Top:
    """Uses the trace's own HLO unless a build is given."""
    build, notes = given, []
    if given is None:
        try:
            build = embedded_build(profile)
        except HloDiffError as error:
            notes.append(f"No bandwidth is shown, because the trace's HLO cannot be read. {error}")
    entries, errors = build.parsed if build is not None else ([], [])
    if given is not None and errors and not entries:
        raise HloDiffError(errors[0])
    programs = [entry.program for entry in entries]
    joined = join(profile, programs, entries) if programs else None
    placed = joined.placed if joined else ()
    other_rows, unattributed = _not_in_hlo(profile, placed)
    rows = _ranked([*map(_attributed_row, placed), *other_rows])
    notes += joined.notes if joined else profile.notes
    if given is not None:
        notes += given.notes
    notes += errors
    if not programs and any(row.inferred for row in rows):
        advice = "Add --hlo to find their instructions."
        notes.append(f"{profile.source} gives some times by kernel name only. {advice}")
    return Top(
        source=profile.source,
        devices=len(profile.timeline),
        rows=rows,
        unattributed=tuple(sorted(unattributed.items(), key=lambda item: (-item[1].ps, item[0]))),
        in_hlo=joined.attributed if joined and given is not None else None,
        notes=tuple(notes),
        steps=tuple(sorted(_steps(profile, joined, programs), key=lambda step: -step.runs * step.wall_ns)),
    )


def _steps(profile: Profile, joined: Joined | None, programs: Sequence[Program]) -> Iterator[TypicalRun]:
    if not profile.totals:
        for name, spans in profile.spans.items():
            yield TypicalRun(name, len(spans), median(span.ps for span in spans) / PS_PER_NS)
        return
    if joined:
        walls = {found.wall: p.module.name for p in programs if (found := joined.of(p))}
    else:
        modules = by_name(profile, modules=True, ops=True)
        walls = {named.wall: named.origin.module for named in modules if named.origin.module}
    for runs, name in walls.items():
        if runs:
            split = runs.split
            yield TypicalRun(name, len(runs.walls), split.wall_ns, split, runs.straggler)


def _attributed_row(entry: AttributedTime) -> TopRow:
    label = entry.label
    is_named = label.exact and entry.label_names_kernel
    return TopRow(
        origin=label.origin if label.origin.module else ProgramId(entry.program.module.name, ""),
        instruction=label.op if is_named else traced_name(entry.kernel, label.kernel),
        count=entry.total.events,
        ps=entry.total.ps,
        inferred=entry.inferred,
        bytes_per_second=_bandwidth(entry),
        location=entry.program.user_line(entry.kernel),
    )


def _not_in_hlo(profile: Profile, placed: Sequence[AttributedTime]) -> tuple[list[TopRow], dict[str, Total]]:
    """The time that found no kernel in the HLO: rows where the trace has a name for it, and the rest."""
    left = dict(profile.totals)
    for entry in placed:
        add_total(left, entry.label, -entry.total.events, -entry.total.ps)
    searched = {entry.label.origin for entry in placed}
    rows = []
    unattributed: dict[str, Total] = {}
    for label, (events, ps) in left.items():
        only_rounding = ps < PS_PER_NS and events < profile.totals[label].events
        if events <= 0 or only_rounding:
            continue
        if label.exact:
            rows.append(TopRow(label.origin, label.op, events, ps, inferred=False))
        elif label.origin not in searched and _gets_own_row(profile, label):
            rows.append(TopRow(label.origin, plain(label.kernel), events, ps, inferred=True))
        else:
            add_total(unattributed, label.kernel or label.op or label.origin.module, events, ps)
    return rows, unattributed


def _ranked(rows: Iterable[TopRow]) -> tuple[TopRow, ...]:
    """One row for each instruction, however many kernels it launches."""
    merged: dict[tuple[ProgramId, str], TopRow] = {}
    for row in rows:
        key = row.origin, row.instruction
        if earlier := merged.get(key):
            inferred = earlier.inferred or row.inferred
            merged[key] = replace(
                earlier, count=earlier.count + row.count, ps=earlier.ps + row.ps, inferred=inferred
            )
        else:
            merged[key] = row
    return tuple(sorted(merged.values(), key=lambda row: (-row.ps, row.origin, row.instruction)))


def _gets_own_row(profile: Profile, label: Label) -> bool:
    """Whether a kernel's name is worth a row. A transfer is no instruction."""
    kinds = ("emitted", "library", "copy") if label.op.startswith(GRAPH) else ("emitted", "library")
    named = bool(label.kernel) and not label.kernel.startswith(("[", "Memset"))
    return named and profile.may_be_xla(label) and kind_of(label.kernel) in kinds


def _bandwidth(entry: AttributedTime) -> float | None:
    # The event of an async start covers the launch, not the transfer.
    if not entry.launch_ns or entry.kernel.instruction.opcode.endswith("-start"):
        return None
    return traffic(entry.kernel) / entry.launch_ns * _NS_PER_SECOND or None
