"""Compares two traces that come without HLO. Equal names are all that there is to go by."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median
from typing import NoReturn

from hlodiff._align.model import Status
from hlodiff._compare.result import Diff, Group, ModuleDiff, Pattern, Side, Totals
from hlodiff._errors import HloDiffError
from hlodiff._timing.events import Profile
from hlodiff._timing.named import Named, by_name
from hlodiff._timing.noise import Judge
from hlodiff._timing.result import ModuleTiming, Times
from hlodiff._wording import duration, natural_key

_NOTE = (
    "Without HLO, the traces are compared by name: a kernel that was renamed, split or merged shows as "
    "removed and added, and one name may mean different work. For causes, give the dumps and add the traces "
    "with --profile."
)


def compare_by_name(before: Profile, after: Profile) -> Diff:
    """No group is `same`, since nothing shows that it is."""
    profiles = (before, after)
    for profile in profiles:
        if not profile.totals:
            raise HloDiffError(f"{profile.source}: this has no per-op events to compare. Record it again.")
    modules = all(any(label.origin.module for label in profile.totals) for profile in profiles)
    ops = not any(
        not label.exact and label.kernel and profile.may_be_xla(label)
        for profile in profiles
        for label in profile.totals
    )
    old, new = (by_name(profile, modules, ops) for profile in profiles)
    found = [_module(before, after, *pair) for pair in _paired(old, new)]
    found.sort(key=lambda module: -_weight(module.timing.total if module.timing else Times()))
    notes = [_NOTE, *before.notes, *after.notes]
    if not all(named.counted for named in (*old, *new)):
        notes.append("The number of runs is inferred from how often each name occurs.")
    shares = [
        sum(n.ps for n in some) / p.total_ps if p.total_ps else None
        for some, p in ((old, before), (new, after))
    ]
    return Diff(
        before.source,
        after.source,
        False,
        tuple(found),
        (),
        tuple(dict.fromkeys(notes)),
        (),
        (shares[0], shares[1]),
    )


def _paired(old: list[Named], new: list[Named]) -> Iterator[tuple[Named | None, Named | None]]:
    """Program ids vary between processes, so namesakes pair by the names in them, then in compile order."""
    old, left = (sorted(some, key=lambda named: natural_key(named.origin.program_id)) for some in (old, new))
    for earlier in old:
        names = earlier.events.keys()
        fits = {
            number: len(names & later.events.keys()) / len(names | later.events.keys())
            for number, later in enumerate(left)
            if later.origin.module == earlier.origin.module
        }
        yield earlier, left.pop(max(fits, key=fits.__getitem__)) if fits else None
    yield from ((None, later) for later in left)


def _module(before: Profile, after: Profile, old: Named | None, new: Named | None) -> ModuleDiff:
    name = next(side.origin.module for side in (old, new) if side) or "all kernels"
    judge = Judge(
        (old.totals if old else None, new.totals if new else None), (), before.on_cpu or after.on_cpu
    )
    doubt = "the number of runs is in doubt" if old and new and not _runs_agree(old, new) else ""
    timed = sorted(
        _timed(judge, old, new, doubt), key=lambda row: (not row[2].real, -_weight(row[2]), row[0])
    )
    groups = tuple(_group(name, index, *row) for index, row in enumerate(timed))
    timing = ModuleTiming(
        total=judge.total(True, doubt, True),
        groups=tuple(group.times for group in groups),
        before_runs=old.count if old else 0,
        after_runs=new.count if new else 0,
        drift=None,
        before_attributed=None,
        after_attributed=None,
        notes=("The kernels' counts disagree between the traces.",) if doubt else (),
    )
    return ModuleDiff(
        status="changed" if old and new else "added" if new else "removed",
        before=_side(name, before, old),
        after=_side(name, after, new),
        origin="unknown",
        groups=groups,
        patterns=tuple(Pattern((group.index,), (), "") for group in groups),  # none are known to be alike
        findings=(),
        other_changes=(),
        changed_options=(),
        timing=timing,
        explained_ns=None,
    )


def _timed(
    judge: Judge, old: Named | None, new: Named | None, doubt: str
) -> Iterator[tuple[str, Status, Times]]:
    for kernel in dict.fromkeys(kernel for side in (old, new) if side for kernel in side.events):
        earlier, later = (side.series(kernel) if side else None for side in (old, new))
        if earlier and later:
            yield kernel, "changed", judge.kernels(earlier, later, True, doubt, True)
        else:
            times = judge.lone(earlier or later, bool(later), "perhaps renamed", True)
            yield kernel, "added" if later else "removed", times


def _group(module: str, index: int, kernel: str, status: Status, times: Times) -> Group:
    before, after = (() if status == lacking else (kernel,) for lacking in ("added", "removed"))
    return Group(
        status, before, after, module, index, "", (_change(times),), index, 0, 0, times, _no_alignment
    )


def _change(times: Times) -> str:
    before, after = (None if ns is None else duration(ns) for ns in (times.before_ns, times.after_ns))
    if before and after:
        return f"{before} -> {after} a run, paired by name"
    return f"{before or after} a run; this name is only in the {'before' if before else 'after'} trace"


def _runs_agree(old: Named, new: Named) -> bool:
    """Inferred run counts are believed if the typical kernel occurs equally often in a run on both sides."""
    ratios = [
        count / old.count / (new.events[name] / new.count)
        for name, count in old.events.items()
        if new.events[name]
    ]
    return (old.counted and new.counted) or (bool(ratios) and 0.8 < median(ratios) < 1.25)


def _weight(times: Times) -> float:
    return abs(times.delta_ns if times.delta_ns is not None else times.after_ns or times.before_ns or 0)


def _side(name: str, profile: Profile, named: Named | None) -> Side | None:
    if named is None:
        return None
    totals = Totals(len(named.events), {}, 0, 0, 0, None, None)
    return Side(name, "", profile.source, profile.backend, 0, totals, 0, ())


def _no_alignment() -> NoReturn:
    raise HloDiffError(
        "The traces hold no HLO, so there is nothing to draw. Give the dumps, and the traces with --profile."
    )
