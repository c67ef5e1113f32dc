"""Whether a comparison passes."""

from __future__ import annotations

from typing import NamedTuple

from hlodiff._compare.result import Diff, Verdict


class Limits(NamedTuple):
    """In percent."""

    slowdown: float | None = None
    memory_growth: float | None = None


def breaches(diff: Diff, limits: Limits) -> list[str]:
    """A sentence for each total that is past its limit."""
    found = []
    for verdict in diff.verdicts:
        how = "measured" if verdict.measured else "estimated"
        totals = (
            (f"the {how} time", verdict.slowdown, limits.slowdown, "--max-slowdown"),
            ("peak memory", verdict.memory_growth, limits.memory_growth, "--max-memory-growth"),
        )
        for what, growth, limit, option in totals:
            if growth is not None and limit is not None and 100 * growth > limit:
                found.append(f"{_of(verdict)}{what} rises by {growth:.1%}, which is past {option} {limit:g}.")
    return found


def unjudged(diff: Diff, limits: Limits) -> str:
    """Why staying within the limits would prove nothing. Empty if it would."""
    if diff.unproven:
        return diff.unproven
    for verdict in diff.verdicts if limits.memory_growth is not None and not diff.identical else ():
        if verdict.before.ns and verdict.memory_basis in (None, "signature"):
            return (
                f"{_of(verdict)}the temporary memory of an unscheduled module is unknown, so "
                "--max-memory-growth proves nothing. Compare dump folders, or compiled modules."
            )
    return ""


def _of(verdict: Verdict) -> str:
    return f"{verdict.model}: " if verdict.model else ""
