"""The answer to "is it worse, and by how much?", and what that answer does not cover."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hlodiff._compare.result import Diff, Direction, Side, Verdict
from hlodiff._compare.sums import main_modules
from hlodiff._report.document import Tone
from hlodiff._report.summary import arrow, has_hlo, kind, sides, title
from hlodiff._wording import counted, duration, joined, listed, percent, size

_FACTOR_FROM = 2  # a greater change reads better as `3.1x` than in percent
_NOTABLY_FULL = 0.75  # of a chip's memory, which is all that JAX takes by default
_NOTABLE_SHARE = 0.01  # of a chip's memory; for one build, a smaller share is not worth a remark
_LEAST_CHANGE = 0.0005  # relative; less would print as 0.0%
_MEMORY_BASES = {"schedule": "estimated from the schedule", "signature": "arguments and outputs only"}


class Figure(NamedTuple):
    """One total of the job, in words: its time, its peak memory, or how much it compiles."""

    name: str
    values: str
    change: str
    direction: Direction
    remarks: list[str]
    basis: str = ""  # such as `on H100`

    def __str__(self) -> str:
        change = f" ({self.change})" if self.change else ""
        figure = " ".join(filter(None, (self.values + change, self.basis)))
        return f"{self.name}: {'; '.join([figure, *self.remarks])}."


def headline(diff: Diff) -> str:
    warnings = sum(finding.is_new_warning for finding in diff.findings)
    tail = counted(warnings, "new warning") if warnings else "no new warning"
    differing = sum(module.status != "same" for module in diff.modules)
    if diff.modules and not any(map(has_hlo, diff.modules)):
        return "HLO not compared: a trace holds none, so kernels are paired by name"
    if diff.identical:
        return _same_hlo(diff, tail if warnings else "")
    if not differing:
        return "incomplete: no difference in what could be read" + (f", but {tail}" if warnings else "")
    scope = f" in {differing:,} of {len(diff.modules):,} modules" if len(diff.modules) > 1 else ""
    if diff.errors or any(module.partial for module in diff.modules):
        return f"incomplete: what could be read differs{scope}, with {tail}"
    resolved = sum(kind(finding) == "resolved warning" for finding in diff.findings)
    parts = (f"different HLO{scope}", _outcome(diff), f"with {tail}")
    return ", ".join(filter(None, parts)) + (f" and {resolved:,} resolved" if resolved else "")


def _same_hlo(diff: Diff, warnings: str) -> str:
    """Equal HLO can still differ in its measured time, its emitted code or its chip."""
    scope = f" in {len(diff.modules)} modules" if len(diff.modules) > 1 else ""
    changes = _changes(diff, diff.verdicts[0]) if len(diff.verdicts) == 1 else []
    exceptions = ", with ".join(filter(None, (joined(changes), warnings)))
    return f"same HLO{scope}, but {exceptions}" if exceptions else f"same HLO{scope}"


def tone(diff: Diff) -> Tone:
    warned = any(finding.is_new_warning for finding in diff.findings)
    return "warning" if warned else "good" if diff.identical else "strong"


def _outcome(diff: Diff) -> str:
    """Empty where the two totals do not stand for the same work."""
    if not diff.verdicts or any(module.mixed_stages for module in diff.modules):
        return ""
    if len(diff.verdicts) > 1:
        worse = {
            "slower": sum(verdict.time == "up" for verdict in diff.verdicts),
            "larger": sum(verdict.memory == "up" for verdict in diff.verdicts),
        }
        parts = [f"{counted(count, 'model')} {word}" for word, count in worse.items() if count]
        return joined(parts) or "no model slower or larger"
    verdict = diff.verdicts[0]
    if changes := _changes(diff, verdict):
        return joined(changes)
    if diff.proof_gaps:
        return ""
    if verdict.measured and not verdict.measured.beyond_noise:
        return "no change in time beyond the noise"
    return "about the same time" + (" and memory" if verdict.memory_basis else "")


def _changes(diff: Diff, verdict: Verdict) -> list[str]:
    before, after = verdict.before, verdict.after
    changes = []
    if verdict.time != "level":
        was, now = verdict.measured[:2] if verdict.measured else (before.ns, after.ns)
        how = "measured" if verdict.measured else "est."
        unsure = " (unconfirmed)" if _unconfirmed(diff, verdict) else ""
        changes.append(f"{how} {_in_words(was, now, 'slower', 'faster')}{unsure}")
    if slower_only_without_launches(verdict):
        changes.append(
            f"est. {_in_words(before.busy_ns, after.busy_ns, 'slower', 'faster')} without launches"
        )
    if verdict.memory != "level" and verdict.memory_basis:
        changes.append(_in_words(before.memory_bytes, after.memory_bytes, "larger", "smaller"))
    if verdict.compiles == "up" and not changes:
        changes.append(_in_words(before.compile_size, after.compile_size, "more to compile", ""))
    return changes


def _unconfirmed(diff: Diff, verdict: Verdict) -> bool:
    """Too large a measured change to call noise, from too few or too uneven runs to call it real."""
    paired = [m.measured for m in diff.modules if m.measured and m.before and m.after]
    return bool(verdict.measured and paired) and not any(times.real for times in paired)


def slower_only_without_launches(verdict: Verdict) -> bool:
    """Whether the kernels got slower, and the estimated cost of launching them hides it."""
    return verdict.busy_time == "up" and verdict.time != "up" and not verdict.measured


def _in_words(before: float, after: float, more: str, less: str) -> str:
    word, (low, high) = more if after > before else less, sorted((before, after))
    if not low:
        return word
    if high / low >= _FACTOR_FROM:
        return f"{_factor(high / low)} {word}"
    return f"{percent(abs(after / before - 1))} {word}"


def _factor(ratio: float) -> str:
    """With two significant digits, such as `3.1x` or `1,200x`."""
    rounded = float(f"{ratio:.2g}")
    return f"{rounded:,g}x"


def figures(diff: Diff, two_builds: bool = True) -> list[Figure]:
    """Empty for a suite, which has a row for each model instead. `compared` is false for one build."""
    if len(diff.verdicts) != 1:
        return []
    verdict = diff.verdicts[0]
    return [
        _time(diff, verdict, two_builds),
        *_memory(diff, verdict, two_builds),
        *_compiles(diff, verdict, two_builds),
    ]


def _time(diff: Diff, verdict: Verdict, two_builds: bool) -> Figure:
    before, after = verdict.measured[:2] if verdict.measured else (verdict.before.ns, verdict.after.ns)
    values = f"{_values(before, after, two_builds, duration)} a run"
    remarks = []
    if verdict.measured:
        values = f"measured {values}"
        if two_builds and not verdict.measured.beyond_noise:
            remarks.append("within noise")
        elif two_builds and _unconfirmed(diff, verdict):
            remarks.append("unconfirmed, so record longer traces")
    else:
        values = f"est. {values}"
    if two_builds and slower_only_without_launches(verdict):
        remarks.append(f"without launches {arrow(verdict.before.busy_ns, verdict.after.busy_ns, duration)}")
    if two_builds and verdict.time != "level" and verdict.explained_share is not None:
        share = min(max(verdict.explained_share, 0), 1)
        explained = "all" if round(share, 2) == 1 else percent(share) if share else "none"
        remarks.append(f"known causes explain {explained} of the {'rise' if after > before else 'fall'}")
    direction = verdict.time if two_builds else "level"
    basis = "" if verdict.measured else f"on {_chips_of_both(diff)}"
    return Figure("Time", values, _change(before, after, two_builds), direction, remarks, basis)


def _chips_of_both(diff: Diff) -> str:
    """`H100`, or `A100 before and H100 after`."""
    modules = main_modules(diff)
    befores, afters = [m.before for m in modules if m.before], [m.after for m in modules if m.after]
    if befores and afters and {side.device for side in befores} != {side.device for side in afters}:
        return f"{_chips(befores)} before and {_chips(afters)} after"
    return _chips(sides(modules))


def _chips(estimated: Sequence[Side]) -> str:
    """What the estimates of these modules assume. The costliest module says how well that is known."""
    by_cost = sorted(estimated, key=lambda side: -side.totals.estimated_ns)
    devices = list(dict.fromkeys(side.device for side in by_cost))
    names = joined(["a generic CPU" if name == "cpu" else name.upper() for name in devices])
    is_guess = not by_cost or by_cost[0].device_evidence in ("architecture", "default")
    return f"an assumed {names}" if is_guess and devices != ["cpu"] else names


def _memory(diff: Diff, verdict: Verdict, two_builds: bool) -> Iterator[Figure]:
    before, after = verdict.before.memory_bytes, verdict.after.memory_bytes
    if not verdict.memory_basis or not (before or after):
        return
    remarks = [_MEMORY_BASES[verdict.memory_basis]] if verdict.memory_basis in _MEMORY_BASES else []
    afters = [module.after for module in main_modules(diff) if module.after and module.after.memory]
    largest = max(afters, key=lambda side: side.memory.peak if side.memory else 0, default=None)
    capacity = largest and largest.capacity_bytes
    if largest and capacity and after > (_NOTABLY_FULL if two_builds else _NOTABLE_SHARE) * capacity:
        share = "more than" if after > capacity else f"{percent(after / capacity)} of"
        remarks.append(f"{share} the {size(capacity)} of {_chips([largest])}")
    if largest and largest.memory and largest.memory.host_bytes:
        remarks.append(f"{size(largest.memory.host_bytes)} more in host memory")
    values, change = _values(before, after, two_builds, size), _change(before, after, two_builds)
    yield Figure("Peak memory", values, change, verdict.memory if two_builds else "level", remarks)


def _compiles(diff: Diff, verdict: Verdict, two_builds: bool) -> Iterator[Figure]:
    if not two_builds or verdict.compiles != "up":
        return
    main = main_modules(diff)
    was = sum(module.before.compiles for module in main if module.before)
    now = sum(module.after.compiles for module in main if module.after)
    before, after = round(verdict.before.compile_size), round(verdict.after.compile_size)
    remarks = [f"in {arrow(was, now)} compiles"] if was != now else []
    values = f"{arrow(before, after)} instructions"
    yield Figure("Compiled", values, _change(before, after, two_builds), verdict.compiles, remarks)


def _values(before: float, after: float, two_builds: bool, show: Callable[[float], str]) -> str:
    return arrow(before, after, show) if two_builds and show(before) != show(after) else show(after)


def _change(before: float, after: float, two_builds: bool) -> str:
    if not two_builds or not before or abs(after / before - 1) < _LEAST_CHANGE:
        return ""
    ratio = after / before
    return _factor(ratio) if ratio >= _FACTOR_FROM else percent(ratio - 1, signed=True)


def one_off_line(diff: Diff, two_builds: bool = True) -> list[str]:
    """The eager and init modules, which the totals leave out."""
    if len(diff.verdicts) != 1 or not (verdict := diff.verdicts[0]).one_off_modules:
        return []
    modules = counted(verdict.one_off_modules, "eager or init module")
    cost = _values(verdict.one_off_before_ns, verdict.one_off_after_ns, two_builds, duration)
    return [f"Apart from that, run once: {modules}, est. {cost}."]


def _code_is_incomplete(diff: Diff) -> bool:
    """Whether emitted code was compared only in part, although the dump has files beside its HLO."""
    incomplete = [
        module for module in main_modules(diff) if module.code_depth and not module.code_depth.complete
    ]
    return any(side.entry and side.entry.side_files for side in sides(incomplete))


def caveats(diff: Diff) -> list[str]:
    lines, warned = [], any(finding.is_new_warning for finding in diff.findings)
    if diff.errors:
        count = counted(len(diff.errors), "module")
        lines.append(f"{count} could not be read, and so not compared. First: {diff.errors[0]}")
    if partial := [side for side in sides(diff.modules) if side.damage]:
        names = listed(side.name for side in partial)
        lines.append(f"Only part of {names} was read ({partial[0].damage[0]}). What is missing may differ.")
    if mixed := [title(module) for module in diff.modules if module.mixed_stages]:
        lines.append(f"Only one side of {listed(mixed)} is optimized, so the findings say little.")
    lines += [f"Not proven: {reason}" for reason in diff.proof_gaps]
    if diff.identical:
        lines.append(
            "Equal HLO does not mean equal speed: code generation, libraries and the runtime lie below HLO."
            + ("" if diff.attributed else " To measure, add --profile BEFORE_TRACE AFTER_TRACE.")
        )
    if diff.below_hlo and (diff.identical or (_code_is_incomplete(diff) and not warned)):
        lines.append(diff.below_hlo)
    paired = [(m.before, m.after) for m in diff.modules if m.before and m.after]
    if elided := sum(max(before.elided_constants, after.elided_constants) for before, after in paired):
        lines.append(f"Not compared: the values of {counted(elided, 'elided constant')}, printed as {{...}}.")
    return lines
