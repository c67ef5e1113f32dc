"""Compares two traces that come without HLO. Equal names are all that there is to go by."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median
from typing import NoReturn

from hlodiff._align.model import Status
from hlodiff._compare.result import Diff, Group, ModuleDiff, ModuleStatus, Pattern, Side, Totals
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
    sides = [side for side in (old, new) if side]
    name = sides[0].origin.module or "all kernels"
    judge = Judge(
        (old.totals if old else None, new.totals if new else None), (), before.on_cpu or after.on_cpu
    )
    trusted = old is not None and new is not None and _runs_agree(old, new)
    timed: list[tuple[str, Status, Times]] = []
    for kernel in dict.fromkeys(kernel for side in sides for kernel in side.events):
        earlier, later = (side.series(kernel) if side else None for side in (old, new))
        if earlier and later:
            timed.append((kernel, "changed", judge.kernels(earlier, later, True, trusted, True)))
        else:  # it may only have a new name, so its time is no real change
            timed.append(
                (
                    kernel,
                    "added" if later else "removed",
                    judge.lone(earlier or later, bool(later), False, True),
                )
            )
    timed.sort(key=lambda entry: (not entry[2].real, -_weight(entry[2]), entry[0]))
    groups = []
    for index, (kernel, status, times) in enumerate(timed):
        kernels = [() if status == lacking else (kernel,) for lacking in ("added", "removed")]
        changes = (_change(times),)
        groups.append(
            Group(status, kernels[0], kernels[1], name, index, "", changes, index, 0, 0, times, _no_alignment)
        )
    patterns = [Pattern((group.index,), (), "") for group in groups]  # no two are known to differ alike
    doubt = (
        ("The kernels' counts disagree, so the number of runs is in doubt.",)
        if old and new and not trusted
        else ()
    )
    runs = [side.count if side else 0 for side in (old, new)]
    all_times = tuple(group.times for group in groups)
    timing = ModuleTiming(
        judge.total(True, trusted, True), all_times, runs[0], runs[1], None, None, None, doubt
    )
    presence: ModuleStatus = "changed" if old and new else "added" if new else "removed"
    earlier_side, later_side = _side(name, before, old), _side(name, after, new)
    return ModuleDiff(
        presence,
        earlier_side,
        later_side,
        "unknown",
        tuple(groups),
        tuple(patterns),
        (),
        (),
        (),
        timing,
        None,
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
