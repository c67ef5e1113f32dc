"""The short phrases for modules, times and findings that all reports share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import get_args

from hlodiff._align.model import Status
from hlodiff._compare.result import Diff, ModuleDiff, Side
from hlodiff._explain.finding import Finding
from hlodiff._timing.result import Times
from hlodiff._wording import counted, duration, listed, size

STATUSES: tuple[Status, ...] = get_args(Status)
MOST_HINTS = 3  # on a first screen without warnings; a longer list would read as an alarm


def has_hlo(module: ModuleDiff) -> bool:
    """False for traces compared by name, which have no drawings and no estimates."""
    return all(side.hash for side in sides([module]))


def title(module: ModuleDiff) -> str:
    return f"{module.model}/{module.name}" if module.model else module.name


def former_name(module: ModuleDiff) -> str:
    """Empty unless the module was renamed."""
    return module.before.name if module.before and module.before.name != module.name else ""


def arrow(before: float | None, after: float | None, show: Callable[[float], str] = "{:,}".format) -> str:
    if before is None and after is None:
        return ""
    return " -> ".join("n/a" if value is None else show(value) for value in (before, after))


def total(module: ModuleDiff, name: str, show: Callable[[float], str] = "{:,}".format) -> str:
    """One of the totals, on the sides that exist."""
    if name != "kernels" and not has_hlo(module):
        return ""
    values = [getattr(side.totals, name) for side in sides([module])]
    if len(values) == 2:
        return arrow(values[0], values[1], show)
    return "" if values[0] is None else show(values[0])


def peaks(module: ModuleDiff) -> str:
    known = [side.memory for side in sides([module]) if side.memory]
    estimated = any(memory.basis in ("schedule", "signature") for memory in known)
    return ("est. " if estimated else "") + " -> ".join(size(memory.peak) for memory in known)


def group_counts(module: ModuleDiff) -> str:
    if module.role == "variant":
        return "compiled again" if module.after else "no longer compiled again"
    if module.status in ("added", "removed"):
        return f"module {module.status}"
    counts = Counter(group.status for group in module.groups)
    text = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])
    # A wrapper shares its kernel's group. Without the noun, a lone smaller count would read as lost kernels.
    if len(counts) == 1 and module.after and len(module.groups) != module.after.totals.kernels:
        return f"{text} {'group' if len(module.groups) == 1 else 'groups'}"
    return text


def times(measured: Times) -> str:
    return arrow(measured.before_ns, measured.after_ns, duration)


def spread(measured: Times) -> str:
    return arrow(measured.before_spread_ns, measured.after_spread_ns, duration)


def doubt(measured: Times) -> str:
    """Why a change in time does not count. Empty if it does."""
    if measured.real:
        return ""
    if measured.doubt or measured.unconfirmed:
        return measured.doubt or "unconfirmed"
    both = ((measured.before_ns, measured.before_spread_ns), (measured.after_ns, measured.after_spread_ns))
    lacks_spread = any(ns is not None and spread is None for ns, spread in both)
    return "too few runs" if lacks_spread else "within noise"


def module_time(module: ModuleDiff) -> str:
    if module.timing is None:
        return ""
    total = module.measured or module.timing.total  # the wall time, where waiting grew
    why_not = "" if total.delta_ns is None else doubt(total)
    return f"{times(total)} ({why_not})" if why_not else times(total)


def module_facts(module: ModuleDiff, several: bool = False) -> list[str]:
    """Its name, kernels, groups and time. The estimate only among `several`: alone, the verdict has it."""
    name = f"{title(module)} (was {former_name(module)})" if former_name(module) else title(module)
    kernels = total(module, "kernels")
    estimate = total(module, "estimated_ns", duration) if several and module.status != "same" else ""
    cost = module_time(module) or (estimate and f"est. {estimate}")
    parts = (name, f"{kernels} {'kernel' if kernels == '1' else 'kernels'}", group_counts(module), cost)
    return list(filter(None, parts))


def kind(finding: Finding) -> str:
    """`warning` or `hint` for a new finding; any other says its state first."""
    state = "accepted" if finding.accepted else finding.state
    return finding.severity if state == "new" else f"{state} {finding.severity}"


def kinds(findings: Iterable[Finding]) -> list[str]:
    return [counted(count, name) for name, count in Counter(map(kind, findings)).items()]


def kernels(finding: Finding, most: int = 3) -> str:
    """On the side that the finding's message is about."""
    if finding.state == "resolved":
        return listed(finding.before or finding.after, most)
    return listed(finding.after or finding.before, most)


def repeats(finding: Finding) -> str:
    scopes = f" in {listed(finding.scopes)}" if finding.scopes else ""
    return f"{finding.count} times{scopes}" if finding.count > 1 else ""


def leading(findings: Sequence[Finding]) -> list[Finding]:
    """What a first screen shows: new and resolved warnings, and without new warnings the first hints."""
    new = [f for f in findings if f.is_new_warning]
    resolved = [f for f in findings if f.severity == "warning" and f.state == "resolved"]
    hints = [f for f in findings if kind(f) == "hint"]
    return [*new, *resolved] if new else [*resolved, *hints[:MOST_HINTS]]


def modules_by_finding(diff: Diff) -> dict[int, ModuleDiff]:
    """The module of each finding. By identity, since two modules can have equal findings."""
    return {id(finding): module for module in diff.modules for finding in module.findings}


def sides(modules: Iterable[ModuleDiff]) -> list[Side]:
    return [side for module in modules for side in (module.before, module.after) if side]
