"""What the host's threads tell about XLA:CPU: its ops, and a span for each run of a jitted function."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from hlodiff._timing.events import Event, Profile, Span
from hlodiff._timing.readers.devices import DeviceEvents, in_order, self_times

HostPhase = Literal["call", "dispatch", "completion", "wait", "op end"]
_PHASES: tuple[tuple[HostPhase, re.Pattern[str]], ...] = (
    ("call", re.compile(r"(?:Pjit|JaxCompiled)Function\((.*)\)")),
    ("dispatch", re.compile(r"(?:\w*Cpu\w*|CommonPjRtLoaded)Executable::ExecuteHelper\w*")),
    ("completion", re.compile(r"ThunkExecutor::Execute \(wait for completion\)")),
    ("wait", re.compile(r"\$.* block_until_ready|\w+Buffer::Await")),
    ("op end", re.compile(r"end: (.*)")),
)

# An op's `end:` event may come this long after the op's own event even if no other thread took part.
_END_MARK_PS = 2_000_000


class _Interval(NamedTuple):
    start: int
    end: int
    name: str = ""


@lru_cache(maxsize=1 << 12)
def phase_of(event_name: str) -> tuple[HostPhase, str] | None:
    """Which part of a run an event of the host marks, and the function or op that it names."""
    for phase, pattern in _PHASES:
        if found := pattern.fullmatch(event_name):
            return phase, "".join(found.groups())
    return None


class HostEvents:
    """Collects the events of the host's threads."""

    def __init__(self) -> None:
        self._ops: defaultdict[str, list[Event]] = defaultdict(list)
        self._intervals: defaultdict[HostPhase, list[_Interval]] = defaultdict(list)

    def add_thread(self, ops: Mapping[str, list[Event]]) -> None:
        """The ops of one thread, by the number of their device."""
        for ordinal, events in ops.items():
            self._ops[f"/device:CPU:{ordinal}"] += self_times(events)

    def add_phase(self, phase: tuple[HostPhase, str], start: int, ps: int) -> None:
        self._intervals[phase[0]].append(_Interval(start, start + ps, phase[1]))

    def profile(self, source: str, devices: DeviceEvents) -> Profile:
        """Of the accelerators and the host together."""
        timeline = {device: in_order(events) for device, events in self._ops.items()}
        return Profile(
            source,
            timeline={**devices.timeline, **timeline},
            summary=devices.summary,
            spans={**devices.spans, **self._spans()},
            handed_off=self._handed_off(timeline),
        )

    def _handed_off(self, timeline: Mapping[str, list[Event]]) -> dict[str, list[Event]]:
        """The ops that went on in other threads after their own event, each with its whole length."""
        ends: defaultdict[str, deque[int]] = defaultdict(deque)
        for interval in sorted(self._intervals["op end"]):
            ends[interval.name].append(interval.start)
        events = [(event, device) for device, own in timeline.items() for event in own] if ends else []
        found: dict[str, list[Event]] = {}
        for (start, ps, label, run), device in sorted(events, key=lambda item: item[0][0]):
            waiting = ends[label.op]
            while waiting and waiting[0] < start:
                waiting.popleft()
            if waiting and (end := waiting.popleft()) > start + ps + _END_MARK_PS:
                found.setdefault(device, []).append((start, end - start, label, run))
        return found

    def _spans(self) -> dict[str, list[Span]]:
        """By function. A run lasts from its dispatch, or the end of the run ahead of it, until it completes.

        Dispatch is often asynchronous, so the call's own length says little.
        """
        completions = deque(sorted(self._intervals["completion"], key=lambda interval: interval.end))
        waits = deque(sorted(self._intervals["wait"]))
        has_completions = bool(completions)
        spans: dict[str, list[Span]] = {}
        calls, previous_end = self._dispatches(), 0
        for number, dispatches in enumerate(calls):
            start, end = dispatches[0].start, max(dispatch.end for dispatch in dispatches)
            if has_completions:
                while completions and completions[0].start < start:  # of a run from before the trace
                    completions.popleft()
                if len(completions) < len(dispatches):  # the trace stopped first
                    break
                end, seen_to_end = max(end, *(completions.popleft().end for _ in dispatches)), True
            else:
                following = calls[number + 1][0].start if number + 1 < len(calls) else None
                end, seen_to_end = _awaited(start, end, following, waits)
            if function := dispatches[0].name:
                spans.setdefault(function, []).append(
                    Span(max(end - max(start, previous_end), 0), "cpu", seen_to_end)
                )
            previous_end = max(previous_end, end)
        return spans

    def _dispatches(self) -> list[list[_Interval]]:
        """For each call that ran something, one dispatch for each device."""
        calls = deque(sorted(self._intervals["call"]))
        around: list[_Interval] = []
        found: dict[_Interval, list[_Interval]] = {}
        for dispatch in sorted(self._intervals["dispatch"]):
            while calls and calls[0].start <= dispatch.start:
                around.append(calls.popleft())
            while around and around[-1].end < dispatch.start:
                around.pop()
            call = around[-1] if around else dispatch
            found.setdefault(call, []).append(dispatch._replace(name=call.name))
        return list(found.values())


def _awaited(start: int, end: int, following: int | None, waits: deque[_Interval]) -> tuple[int, bool]:
    """The end of a run whose completion has no event, and whether the trace shows that it had ended."""
    awaited = False
    while waits and (following is None or waits[0].start < following):
        wait = waits.popleft()
        if wait.start >= start and not awaited:
            end, awaited = max(end, wait.end), True
    # A run that fills most of the time up to the next one ran on the calling thread.
    return end, awaited or (following is not None and following - end < end - start)
