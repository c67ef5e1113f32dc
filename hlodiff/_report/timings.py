"""What the traces measured, and how far it can be trusted."""

from __future__ import annotations

from hlodiff._compare.result import Diff, ModuleDiff
from hlodiff._report.summary import arrow, doubt, spread, times
from hlodiff._timing.result import ModuleTiming, Times
from hlodiff._wording import duration, percent

# The fields of a `Split`, without `_ns`, and their labels.
PARTS = {
    "compute": "compute",
    "communication": "exposed communication",
    "transfer": "host transfers",
    "idle": "idle",
}
_NOTABLE_DRIFT = 0.05  # relative; from here on, the machine itself may explain a part of a change
_NOTABLE_WAITING = 0.1  # of a run's wall time; with less, the split into parts is not worth a line


def timing_lines(module: ModuleDiff) -> list[str]:
    timing = module.timing
    if timing is None:
        return []
    total, lines = module.measured or timing.total, []
    is_wall = total != timing.total
    if total.delta_ns is not None:
        lines.append(_change_in_time(total, total.delta_ns, timing))
    if is_wall and timing.total.delta_ns is not None:
        lines.append(f"The kernels themselves took {times(timing.total)}.")
    if module.explained_ns and total.delta_ns is not None:
        lines.append(f"Warnings account for {duration(module.explained_ns, signed=True)}.")
    elif total.real:
        lines.append("No warning explains this change.")
    if timing.drift is not None and abs(timing.drift - 1) >= _NOTABLE_DRIFT:
        lines.append(f"Unchanged kernels moved by {timing.drift - 1:+.0%}.")
    return [*lines, *_waiting(timing), *timing.notes]


def _change_in_time(total: Times, delta_ns: float, timing: ModuleTiming) -> str:
    """How large it is, whether it is real, and which runs it rests on."""
    unit = "a run" if total == timing.total else "of wall time a run"
    share = f" ({percent(delta_ns / total.before_ns, signed=True)})" if total.before_ns else ""
    but = "but " if total.doubt or total.unconfirmed else ""
    runs = "whole runs" if timing.from_spans else "runs"
    spreads = f"; interquartile spread {spread(total)}" if spread(total) else ""
    return (
        f"{duration(delta_ns, signed=True)} {unit}{share}, {but}{doubt(total) or 'beyond the noise'}. "
        f"Medians of {timing.before_runs} and {timing.after_runs} {runs}{spreads}."
    )


def _waiting(timing: ModuleTiming) -> list[str]:
    """Only where a run is more than its kernels."""
    before, after = timing.before_split, timing.after_split
    if before is None or after is None:
        return []
    moved = [
        name for name, part in timing.parts.items() if name != "compute" and (part.real or part.unconfirmed)
    ]
    lines = []
    if moved or any(split.compute_ns < (1 - _NOTABLE_WAITING) * split.wall_ns for split in (before, after)):
        values = {
            label: (getattr(before, f"{name}_ns"), getattr(after, f"{name}_ns"))
            for name, label in PARTS.items()
        }
        parts = ", ".join(f"{label} {arrow(*pair, duration)}" for label, pair in values.items() if any(pair))
        lines.append(f"Wall time {arrow(before.wall_ns, after.wall_ns, duration)}: {parts}.")
    if "between" in moved:
        lines.append(f"Between runs the device waits {times(timing.parts['between'])} for the host.")
    if late := timing.after_straggler:
        lines.append(f"The other devices wait {duration(late.wait_ns)} a run for {late.device}.")
    return lines


def attribution(diff: Diff) -> str:
    if diff.attributed is None:
        return ""
    before, after = ("not measured" if share is None else f"{share:.1%}" for share in diff.attributed)
    return f"Device time attributed to kernels: {before} before, {after} after."
