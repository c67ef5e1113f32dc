"""Whether a comparison passes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from hlodiff._compare.result import Diff, Verdict


class GateLimits(NamedTuple):
    """In percent."""

    slowdown: float | None = None
    memory_growth: float | None = None


def breaches(diff: Diff, limits: GateLimits) -> list[str]:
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
        if limits.slowdown is not None and (verdict.slowdown or 0) * 100 <= limits.slowdown:
            found += _hidden_slowdown(diff, verdict, limits.slowdown)
    return found


def _hidden_slowdown(diff: Diff, verdict: Verdict, limit: float) -> Iterator[str]:
    """What the ratio of the totals does not show."""
    main = [module for module in diff.modules if module.model == verdict.model and module.role == "main"]
    if verdict.slowdown is None and verdict.after.ns and any(module.before for module in main):
        yield f"{_of(verdict)}the build before took no time, so any rise is past --max-slowdown {limit:g}."
    # A module that is gone is no gain if no other took over its work: it may only be missing from the dump.
    left = [module for module in main if module.after]
    if verdict.measured or not all(module.same_task for module in left):
        return
    before = sum(module.accounts.before.ns for module in left)
    if before and 100 * (growth := verdict.after.ns / before - 1) > limit:
        yield (
            f"{_of(verdict)}the estimated time of the modules that both builds have rises by {growth:.1%}, "
            f"which is past --max-slowdown {limit:g}."
        )


def unjudged(diff: Diff, limits: GateLimits) -> str:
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
