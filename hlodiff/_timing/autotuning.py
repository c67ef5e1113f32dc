"""Takes the autotuner's trial runs out of a trace. They bear the names of the kernels that they try out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from hlodiff._timing.events import AUTOTUNING, PS_PER_NS, Event, Label, Profile, Total
from hlodiff._timing.names import is_autotuner_tool, kind_of
from hlodiff._wording import counted, duration

# Between two of the autotuner's own kernels lies one candidate: a few kernels, run once to warm up and once
# to be timed. Anything longer or more varied is a program.
_CANDIDATE_EVENTS = 16
_CANDIDATE_NAMES = 6


def without_autotuning(profile: Profile) -> Profile:
    labels = profile.totals
    tools = {label for label in labels if is_autotuner_tool(label.kernel)}
    # The modules that the autotuner makes up get no program id.
    programs = {label.origin.module for label in labels if label.origin.program_id}
    trial_modules = {AUTOTUNING.module}
    if programs and profile.backend == "gpu":
        trial_modules = {label.origin.module for label in labels} - programs - {""}
    trial_labels = tools | {label for label in labels if label.origin.module in trial_modules}
    if not trial_labels:
        return profile
    timeline = {}
    for device, events in profile.timeline.items():
        trials = set(_trials(events, tools))
        if kept := [
            event for at, event in enumerate(events) if at not in trials and event[2] not in trial_labels
        ]:
            timeline[device] = kept
    summary = {label: total for label, total in profile.summary.items() if label not in trial_labels}
    clean = replace(profile, timeline=timeline, summary=summary)
    before, after = Total.of(labels.values()), Total.of(clean.totals.values())
    aside = (
        f"{duration((before.ps - after.ps) / PS_PER_NS)} in {counted(before.events - after.events, 'event')}"
    )
    note = f"{profile.source}: {aside} are autotuning, and are set aside."
    mixed = bool(summary) and not any(label.origin.module for label in summary)
    if mixed:
        note = (
            f"{profile.source} includes autotuning, which a summary adds to the times of the tuned kernels. "
            "Use the cuda_gpu_trace report or the SQLite export."
        )
    return replace(clean, notes=(*profile.notes, note), includes_autotuning=mixed)


def _trials(events: Sequence[Event], tools: set[Label]) -> Iterator[int]:
    """The positions of trial kernels without a label, known by the autotuner's own kernels around them."""
    tool_positions = [at for at, event in enumerate(events) if event[2] in tools]
    names: set[str] = set()
    for start, end in pairwise([-1, *tool_positions, len(events)]):
        between = [at for at in range(start + 1, end) if kind_of(events[at][2].kernel) != "other"]
        own = {events[at][2].kernel for at in between}
        is_short = len(between) <= _CANDIDATE_EVENTS and len(own) <= _CANDIDATE_NAMES
        if start >= 0 and end < len(events) and is_short:
            yield from (at for at in between if not events[at][2].origin.module)
            names = own or names
            continue
        # A program's kernels lie here, but a candidate may too: at the start if the autotuner's delay kernel
        # came just before, and at the end, since its result is checked next.
        if start >= 0 and "Delay" in events[start][2].kernel:
            yield from _repeats(events, between, names)
        if end < len(events):
            yield from _repeats(events, between[::-1], _next_candidate(events, end, tools))


def _next_candidate(events: Sequence[Event], tool_position: int, tools: set[Label]) -> set[str]:
    """The kernel names of the first candidate after this kernel of the autotuner's."""
    names: set[str] = set()
    for _, _, label, _ in events[tool_position : tool_position + 2 * _CANDIDATE_EVENTS]:
        if label not in tools:
            names.add(label.kernel)
        elif names:
            return names
    return set()


def _repeats(events: Sequence[Event], positions: Sequence[int], names: set[str]) -> Iterator[int]:
    """The leading positions that hold one more launch of the candidate with these kernel names."""
    left = set(names)
    for at in positions:
        label = events[at][2]
        if label.origin.module or label.kernel not in left:
            return
        left.remove(label.kernel)
        yield at
