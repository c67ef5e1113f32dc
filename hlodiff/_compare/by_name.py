"""Compares two traces that come without HLO. Equal names are all that there is to go by."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Literal, NamedTuple, NoReturn

from hlodiff._align.model import Status
from hlodiff._align.modules import Outline, pair_modules
from hlodiff._compare.result import Diff, Group, ModuleDiff, Pattern, Side, Totals
from hlodiff._errors import HloDiffError
from hlodiff._timing.events import Label, Profile
from hlodiff._timing.named import TimesByName, by_name, by_span
from hlodiff._timing.noise import NoiseTest
from hlodiff._timing.result import ModuleTiming, Times
from hlodiff._timing.walls import with_walls
from hlodiff._wording import clipped, duration, listed, natural_key

_NOTE = (
    "Without HLO, the traces are compared by name: a kernel that was renamed, split or merged shows as "
    "removed and added, and one name may mean different work. "
    "For causes, give the dumps and add the traces with --profile."
)
_RUNS_DIFFER = 1.25  # the ratio of events for each run at which the inferred run counts cannot both be right
# A family is the kernels whose names differ only in their numbers.
_FAMILIES_SHOWN = 4  # in one note
_FAMILY_SHARE = 0.01  # of the module's time; a smaller change is not worth a mention
_FAMILY_WIDTH = 40  # characters


class _TimedKernel(NamedTuple):
    kernel: str
    status: Status
    times: Times


def compare_by_name(before: Profile, after: Profile) -> Diff:
    """No group is `same`, since nothing shows that it is."""
    profiles = (before, after)
    from_spans = not all(profile.totals for profile in profiles)
    if from_spans and not all(profile.spans for profile in profiles):
        source = next(profile.source for profile in profiles if not profile.totals)
        raise HloDiffError(f"{source}: this has no per-op events to compare. Record it again.")
    modules = all(any(label.origin.module for label in profile.totals) for profile in profiles)
    ops = not any(_lacks_op(profile, label) for profile in profiles for label in profile.totals)
    befores, afters = (by_span(p) if from_spans else by_name(p, modules=modules, ops=ops) for p in profiles)
    found = [_module(before, after, *pair) for pair in _paired(befores, afters)]
    found.sort(key=lambda module: -_size_of_change(module.timing.total if module.timing else Times()))
    notes = [_NOTE, *before.notes, *after.notes]
    if before.protos or after.protos:
        with_hlo, without = profiles if before.protos else (after, before)
        notes.append(f"{with_hlo.source} holds HLO, but {without.source} does not. A .xplane.pb would.")
    if not all(named.counted for named in (*befores, *afters)):
        notes.append("The number of runs is inferred from how often each name occurs.")
    return Diff(
        before=before.source,
        after=after.source,
        identical=False,
        modules=tuple(found),
        findings=(),
        notes=tuple(dict.fromkeys(notes)),
        errors=(),
        attributed=(None, None)
        if from_spans
        else (_attributed_share(before, befores), _attributed_share(after, afters)),
    )


def _lacks_op(profile: Profile, label: Label) -> bool:
    return bool(label.kernel) and not label.exact and profile.may_be_xla(label)


def _attributed_share(profile: Profile, modules: list[TimesByName]) -> float | None:
    return sum(named.ps for named in modules) / profile.total_ps if profile.total_ps else None


def _paired(
    before: list[TimesByName], after: list[TimesByName]
) -> Iterator[tuple[TimesByName | None, TimesByName | None]]:
    """Program ids vary between processes, so they only give the compile order."""
    before, after = (
        sorted(some, key=lambda named: natural_key(named.origin.program_id)) for some in (before, after)
    )
    for a, b in pair_modules([*map(_outline, before)], [*map(_outline, after)], same_name_only=True):
        yield None if a is None else before[a], None if b is None else after[b]


def _outline(named: TimesByName) -> Outline:
    """The names of its kernels stand in for its operations."""
    return Outline(named.origin.module, operations=tuple((kernel, 1) for kernel in sorted(named.events)))


def _module(
    before_trace: Profile, after_trace: Profile, before: TimesByName | None, after: TimesByName | None
) -> ModuleDiff:
    name = next(side.origin.module for side in (before, after) if side) or "all kernels"
    totals = (before.totals if before else None, after.totals if after else None)
    noise_test = NoiseTest(totals, unchanged=(), on_cpu=before_trace.on_cpu or after_trace.on_cpu)
    doubt, notes = "", []
    if before and after and not _runs_agree(before, after):
        doubt = "the number of runs is in doubt"
        notes.append("The kernels' counts disagree between the traces.")
    elif before and after:
        notes += _family_changes(before, after)
    timed = list(_timed_kernels(noise_test, before, after, doubt))
    timed.sort(key=lambda row: (not row.times.real, -_size_of_change(row.times), row.kernel))
    groups = tuple(_group(name, index, row) for index, row in enumerate(timed))
    timing = ModuleTiming(
        total=noise_test.total(same=True, doubt=doubt, inferred=True),
        groups=tuple(group.times for group in groups),
        before_runs=before.count if before else 0,
        after_runs=after.count if after else 0,
        drift=None,
        before_attributed=None,
        after_attributed=None,
        notes=tuple(notes),
        from_spans=not (before_trace.totals and after_trace.totals),
    )
    timing = with_walls(
        timing,
        noise_test,
        before.wall if before else None,
        after.wall if after else None,
        same=True,
        doubt=doubt,
    )
    return ModuleDiff(
        status=_status(bool(before), bool(after)),
        before=_side(name, before_trace, before),
        after=_side(name, after_trace, after),
        origin="unknown",
        groups=groups,
        patterns=tuple(Pattern((group.index,), (), "") for group in groups),  # none are known to be alike
        findings=(),
        other_changes=(),
        changed_options=(),
        timing=timing,
        explained_ns=None,
    )


def _status(before: bool, after: bool) -> Literal["changed", "added", "removed"]:
    if before and after:
        return "changed"
    return "added" if after else "removed"


def _timed_kernels(
    noise_test: NoiseTest, before: TimesByName | None, after: TimesByName | None, doubt: str
) -> Iterator[_TimedKernel]:
    for kernel in dict.fromkeys(kernel for side in (before, after) if side for kernel in side.events):
        earlier, later = (side.series(kernel) if side else None for side in (before, after))
        if earlier and later:
            times = noise_test.kernels(earlier, later, same=True, doubt=doubt, inferred=True)
        else:
            times = noise_test.lone(
                earlier or later, added=bool(later), doubt="perhaps renamed", inferred=True
            )
        yield _TimedKernel(kernel, _status(bool(earlier), bool(later)), times)


def _family_changes(before: TimesByName, after: TimesByName) -> Sequence[str]:
    """Renumbering spoils the pairs of single names, but not the sum over `fusion.1`, `fusion.2` and so on."""
    if before.events.keys() == after.events.keys():
        return []
    earlier, later = _family_times(before), _family_times(after)
    deltas = {family: later.get(family, 0) - earlier.get(family, 0) for family in {**earlier, **later}}
    least = _FAMILY_SHARE * max(median(before.totals), median(after.totals))
    moved = sorted(
        (family for family in deltas if abs(deltas[family]) > least), key=lambda f: -abs(deltas[f])
    )
    if not moved:
        return []
    changes = [
        f"{clipped(family, _FAMILY_WIDTH)} {duration(deltas[family], signed=True)}" for family in moved
    ]
    return [f"Summed over names that differ only in their numbers: {listed(changes, _FAMILIES_SHOWN)}."]


def _family_times(named: TimesByName) -> dict[str, float]:
    families = {name: re.sub(r"([._]\d+|\.clone)+$", "", name) for name in named.events}
    sums: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * len(named.runs))
    for number, run in enumerate(named.runs):
        for name, ns in run.items():
            sums[families[name]][number] += ns
    return {family: median(times) for family, times in sums.items()}


def _group(module: str, index: int, row: _TimedKernel) -> Group:
    return Group(
        status=row.status,
        before=() if row.status == "added" else (row.kernel,),
        after=() if row.status == "removed" else (row.kernel,),
        module=module,
        index=index,
        scope="",
        changes=(_change(row.times),),
        pattern=index,
        before_bytes=0,
        after_bytes=0,
        times=row.times,
        alignment=_no_alignment,
    )


def _change(times: Times) -> str:
    before, after = (None if ns is None else duration(ns) for ns in (times.before_ns, times.after_ns))
    if before and after:
        return f"{before} -> {after} a run, paired by name"
    return f"{before or after} a run; this name is only in the {'before' if before else 'after'} trace"


def _runs_agree(before: TimesByName, after: TimesByName) -> bool:
    """Inferred run counts are believed if the typical kernel occurs equally often in a run on both sides."""
    if before.counted and after.counted:
        return True
    ratios = [
        (count / before.count) / (after.events[name] / after.count)
        for name, count in before.events.items()
        if after.events[name]
    ]
    return bool(ratios) and 1 / _RUNS_DIFFER < median(ratios) < _RUNS_DIFFER


def _size_of_change(times: Times) -> float:
    return abs(times.delta_ns if times.delta_ns is not None else times.after_ns or times.before_ns or 0)


def _side(name: str, profile: Profile, named: TimesByName | None) -> Side | None:
    if named is None:
        return None
    totals = Totals(
        kernels=len(named.events),
        kernels_by_kind={},
        estimated_bytes=0,
        estimated_flops=0,
        collective_bytes=0,
        peak_memory_bytes=None,
        temp_memory_bytes=None,
    )
    return Side(
        name=name,
        hash="",
        source=profile.source,
        backend=profile.backend,
        instructions=0,
        totals=totals,
        elided_constants=0,
        damage=(),
    )


def _no_alignment() -> NoReturn:
    raise HloDiffError(
        "The traces hold no HLO, so there is nothing to draw. Give the dumps, and the traces with --profile."
    )
