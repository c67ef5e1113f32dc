"""Kernels and modules that a trace shows to be slower."""

from __future__ import annotations

from collections.abc import Iterator

from hlodiff._explain.explainer import Explanation, Symptom
from hlodiff._explain.measured.rows import MAJORITY, kernels_of, name_of, slowest_first, took
from hlodiff._ledger.module import Ledger, RowSet, TimeRow
from hlodiff._timing.result import ModuleTiming, Times
from hlodiff._wording import counted, duration, listed

_UNIFORM_SLOWDOWN = 1.2  # times the time of a typical unchanged kernel, for all to count as slower
_UNIFORM_SLOWDOWN_ON_CPU = 2  # a CPU shares its cores with whatever else runs, so it takes more to be sure
_EXPLAINED_SHARE = 0.1  # of the estimated time; causes that add this much may be behind a slower run
_MOST_KERNELS = 3  # that a finding about whole runs names
_BELOW_HLO_SENTENCE = "The cause is below HLO, or in the machine."


def _is_slower(row: TimeRow) -> bool:
    return bool(row.times.real) and (row.measured_ns or 0) > 0


def _slower_though_same(ledger: Ledger, unclaimed: RowSet) -> Iterator[Explanation]:
    timing = ledger.timing
    if timing is None or not ledger.alignment.two_sided:
        return
    ending = f"with the same kernels. {_BELOW_HLO_SENTENCE}"
    if not ledger.differing and (whole := _whole_runs(ledger, timing, unclaimed, ending)):
        yield whole
    rows = ledger.time_rows
    inside = _inside_calls(timing)
    same = [
        n
        for n in slowest_first(ledger, unclaimed.time)
        if rows[n].measured_ns
        and all(m in unclaimed.time and rows[m].group.is_unchanged for m in (n, *inside.get(n, ())))
    ]
    slower = [n for n in same if _is_slower(rows[n])]
    calls = [n for n in slower if rows[n].group.after[-1].instruction.opcode == "custom-call"]
    drift, on_cpu = timing.drift or 0, ledger.after.device.backend == "cpu"
    is_uniform = drift >= (_UNIFORM_SLOWDOWN_ON_CPU if on_cpu else _UNIFORM_SLOWDOWN)
    if calls:
        yield _library_calls(ledger, timing, calls)
    rest = slowest_first(ledger, set(same) - set(calls))
    lost = sum(rows[n].measured_ns or 0 for n in rest)
    if timing.total.real and is_uniform and lost >= MAJORITY * (timing.total.delta_ns or 0) > 0:
        yield Explanation(
            f"The module takes {took(timing.total)}, and a typical unchanged kernel {drift:.1f} times as "
            f"long. {_BELOW_HLO_SENTENCE}",
            kernels_of(ledger, rest),
            kind="all",
            rows=RowSet(frozenset(rest), outside_kernels=not ledger.differing),
        )
        return
    for number in slowest_first(ledger, set(slower) - set(calls)):
        group = rows[number].group
        body = ", with its body," if number in inside else ""
        yield Explanation(
            f"{name_of(group)}{body} has the same HLO but takes {took(rows[number].times)}. "
            f"{_BELOW_HLO_SENTENCE}",
            group.after,
            kind=group.after[-1].instruction.shape.logical,
            rows=RowSet(frozenset({number})),
        )


def _library_calls(ledger: Ledger, timing: ModuleTiming, numbers: list[int]) -> Explanation:
    rows = [ledger.time_rows[n] for n in numbers]
    calls = [row.group.after[-1].instruction for row in rows]
    targets = listed(dict.fromkeys(call.form.string("custom_call_target") for call in calls))
    together = Times(
        sum(row.times.before_ns or 0 for row in rows), sum(row.times.after_ns or 0 for row in rows)
    )
    is_most = sum(row.measured_ns or 0 for row in rows) >= MAJORITY * (timing.total.delta_ns or 0) > 0
    opening = "The slowdown lies in a library: " if is_most else ""
    have, take = ("has", "takes") if len(calls) == 1 else ("have", "take")
    subject = f"{counted(len(calls), 'library call')} ({targets})"
    return Explanation(
        f"{opening}{subject} {have} the same HLO but {take} {took(together)}.",
        kernels_of(ledger, numbers),
        advice="Compare the versions and thread settings of the library, and the jaxlib code that calls it.",
        kind=calls[0].shape.logical,
        rows=RowSet(frozenset(numbers)),
    )


def _slower_and_changed(ledger: Ledger, unclaimed: RowSet) -> Iterator[Explanation]:
    timing = ledger.timing
    if timing is None or not ledger.is_change:
        return
    changed = f"and {counted(len(ledger.differing), 'kernel group')} changed."
    if ledger.differing and (whole := _whole_runs(ledger, timing, unclaimed, changed)):
        yield whole
    inside = _inside_calls(timing)
    for number in slowest_first(ledger, unclaimed.time):
        row = ledger.time_rows[number]
        own = frozenset((number, *inside.get(number, ())))
        is_changed = not all(ledger.time_rows[n].group.is_unchanged for n in own)
        if row.group.after and is_changed and own <= unclaimed.time and _is_slower(row):
            time = took(row.times) if row.group.before else duration(row.times.after_ns or 0)
            status = "its body changed" if row.group.is_unchanged else row.group.status
            message = f"{name_of(row.group)} ({status}) takes {time}."
            yield Explanation(message, row.group.after, rows=RowSet(own))


def _whole_runs(ledger: Ledger, timing: ModuleTiming, unclaimed: RowSet, ending: str) -> Explanation | None:
    """For runs that are slower without any kernel's events showing it, and without a cause that was found."""
    whole, outside = ledger.measured_total, RowSet(outside_kernels=True)
    if whole is None or not whole.real or (whole.delta_ns or 0) <= 0 or not unclaimed.outside_kernels:
        return None
    claimed = RowSet(frozenset(range(len(ledger.time_rows))) - unclaimed.time)
    if ledger.net(claimed).ns >= _EXPLAINED_SHARE * ledger.accounts.before.ns > 0:
        return None
    if (ledger.measured(outside) or 0) < MAJORITY * (whole.delta_ns or 0):
        return None
    where = "A trace has no per-op events, so the kernel is not known."
    if not timing.from_spans:
        where = "No kernel's own events hold that time."
    timed = [n for n, row in enumerate(ledger.time_rows) if row.times.after_ns and timing.from_spans]
    timed.sort(key=lambda n: -(ledger.time_rows[n].times.after_ns or 0))
    return Explanation(
        f"A whole run takes {took(whole)}, {ending} {where}",
        kernels_of(ledger, (n for n in timed[:_MOST_KERNELS] if n in unclaimed.time)),
        kind="all",
        rows=outside,
    )


def _inside_calls(timing: ModuleTiming) -> dict[int, list[int]]:
    """For the row of a call that was traced as one kernel, the rows whose time it holds."""
    inside: dict[int, list[int]] = {}
    for number, call in timing.folded.items():
        inside.setdefault(call, []).append(number)
    return inside


BELOW_HLO = Symptom(
    "below-hlo",
    "Compare the XLA flags, the driver and library versions, the buffer assignment "
    "and the emitted code (*.ll, *.ptx).",
    _slower_though_same,
)
KERNEL_SLOWER = Symptom(
    "kernel-slower",
    "No rule knows this cause. Compare the two sides of these kernels on the page (--html).",
    _slower_and_changed,
)
