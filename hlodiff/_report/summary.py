"""The sentences that every report shares, so that terminal, Markdown and page say the same."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import get_args

from hlodiff._align.model import Status
from hlodiff._compare.result import Diff, Group, ModuleDiff, Side
from hlodiff._explain.finding import Finding
from hlodiff._report.document import joined as joined
from hlodiff._timing.result import Times
from hlodiff._wording import counted, duration, listed, natural_key, size

STATUSES: tuple[Status, ...] = get_args(Status)
_DEEPEST_SCOPE = 6
_ORIGINS = {
    "program": "The input programs already differ before optimization: the code or its framework changed.",
    "flags": "The input programs are the same, and the compiler's options or its target differ.",
    "compiler": "The input programs are the same: the compiler or its flags caused this.",
    "unknown": "Program or compiler? Unknown without the unoptimized modules of both dump folders.",
}


def has_hlo(module: ModuleDiff) -> bool:
    """False for traces compared by name, which have no drawings and no estimates."""
    return all(side.hash for side in _sides([module]))


def verdict(diff: Diff) -> str:
    warnings = sum(finding.is_new_warning for finding in diff.findings)
    tail = counted(warnings, "new warning") if warnings else "no new warning"
    differing = sum(module.status != "same" for module in diff.modules)
    if diff.modules and not any(map(has_hlo, diff.modules)):
        return "HLO not compared: a trace holds none, so kernels are paired by name"
    if diff.identical:
        scope = f" in {len(diff.modules)} modules" if len(diff.modules) > 1 else ""
        return f"same HLO{scope}" + (f", but {tail}" if warnings else "")
    if not differing:
        return "incomplete: no difference in what could be read" + (f", but {tail}" if warnings else "")
    scope = f" in {differing:,} of {len(diff.modules):,} modules" if len(diff.modules) > 1 else ""
    if diff.errors or any(module.partial for module in diff.modules):
        return f"incomplete: what could be read differs{scope}, with {tail}"
    resolved = sum(kind(finding) == "resolved warning" for finding in diff.findings)
    return f"different HLO{scope}, with {tail}" + (f" and {resolved:,} resolved" if resolved else "")


def caveats(diff: Diff) -> list[str]:
    """What the verdict does not cover."""
    lines = []
    if diff.errors:
        count = counted(len(diff.errors), "module")
        lines.append(f"{count} could not be read, and so not compared. First: {diff.errors[0]}")
    if partial := [side for side in _sides(diff.modules) if side.damage]:
        names = listed(side.name for side in partial)
        lines.append(f"Only part of {names} was read ({partial[0].damage[0]}). What is missing may differ.")
    if mixed := [title(module) for module in diff.modules if module.mixed_stages]:
        lines.append(f"Only one side of {listed(mixed)} is optimized, so the findings say little.")
    if diff.identical:
        lines.append(
            "Equal HLO does not mean equal speed: code generation, libraries and the runtime lie below HLO."
            + ("" if diff.attributed else " To measure, add --profile BEFORE_TRACE AFTER_TRACE.")
        )
    paired = [(m.before, m.after) for m in diff.modules if m.before and m.after]
    if elided := sum(max(before.elided_constants, after.elided_constants) for before, after in paired):
        lines.append(f"Not compared: the values of {counted(elided, 'elided constant')}, printed as {{...}}.")
    return lines


def _origins(modules: Sequence[ModuleDiff]) -> list[str]:
    """One sentence for each origin of the changed modules, and the options that differ."""
    changed = [m for m in modules if m.status == "changed" and has_hlo(m)]
    names: dict[str, list[str]] = {}
    for module in changed:
        names.setdefault(module.origin, []).append(title(module))
    lines = [
        f"{listed(some)}: {_ORIGINS[origin]}" if len(names) > 1 else _ORIGINS[origin]
        for origin, some in names.items()
    ]
    if options := [option for module in modules for option in module.changed_options]:
        lines.append(f"Settings that differ: {listed(options)}")
    return lines


def _whole_scopes(modules: Sequence[ModuleDiff]) -> list[str]:
    """The name scopes, such as a layer, nearly all of whose kernels came or went."""
    lines = []
    for module in (m for m in modules if m.status == "changed"):
        inside: dict[str, list[Group]] = {}
        for group in module.groups:
            parts = group.scope.split("/") if group.scope else []
            for depth in range(1, min(len(parts), _DEEPEST_SCOPE) + 1):
                inside.setdefault("/".join(parts[:depth]), []).append(group)
        for status in ("added", "removed"):
            whole = {s for s, groups in inside.items() if _nearly_all(groups, status)}
            if outermost := sorted((s for s in whole if s.rpartition("/")[0] not in whole), key=natural_key):
                delta = sum(g.after_bytes - g.before_bytes for s in outermost for g in inside[s])
                cost = f"{size(delta, signed=True)} estimated"
                lines.append(f"{status.capitalize()} in {title(module)}: {listed(outermost)} ({cost}).")
    return lines


def _nearly_all(groups: Sequence[Group], status: str) -> bool:
    count = sum(group.status == status for group in groups)
    return count >= 3 and count >= 0.8 * len(groups)


def _one_scope(modules: Sequence[ModuleDiff]) -> list[str]:
    """The scope, such as one layer of many, outside which nothing changed."""
    changed = [module for module in modules if module.status != "same"]
    if len(changed) != 1 or changed[0].status != "changed":
        return []
    groups = changed[0].groups
    differing = [group.scope for group in groups if group.status != "same"]
    levels = zip(*(scope.split("/") for scope in differing if scope))
    scope = "/".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))
    elsewhere = any(group.scope and not f"{group.scope}/".startswith(f"{scope}/") for group in groups)
    if not scope or not elsewhere:
        return []
    unscoped = differing.count("")
    return [
        f"Only {scope} changed"
        + (f", and {counted(unscoped, 'group')} without a scope." if unscoped else ".")
    ]


def overview(modules: Sequence[ModuleDiff]) -> list[str]:
    return [*_origins(modules), *(_whole_scopes(modules)[:3] or _one_scope(modules))]


def title(module: ModuleDiff) -> str:
    return f"{module.model}/{module.name}" if module.model else module.name


def old_name(module: ModuleDiff) -> str:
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
    values = [getattr(side.totals, name) for side in _sides([module])]
    if len(values) == 2:
        return arrow(values[0], values[1], show)
    return "" if values[0] is None else show(values[0])


def group_counts(module: ModuleDiff) -> str:
    if module.status in ("added", "removed"):
        return f"module {module.status}"
    counts = Counter(group.status for group in module.groups)
    text = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])
    # Wrappers ride with their kernels, and a lone smaller count would read as kernels gone missing.
    fewer = len(counts) == 1 and module.after and len(module.groups) != module.after.totals.kernels
    return f"{text} {'group' if len(module.groups) == 1 else 'groups'}" if fewer else text


def times(measured: Times) -> str:
    return arrow(measured.before_ns, measured.after_ns, duration)


def spread(measured: Times) -> str:
    return arrow(measured.before_spread_ns, measured.after_spread_ns, duration)


def doubt(measured: Times) -> str:
    """Why a change in time does not count. Empty if it does."""
    if measured.real:
        return ""
    sides = ((measured.before_ns, measured.before_spread_ns), (measured.after_ns, measured.after_spread_ns))
    few = any(ns is not None and spread is None for ns, spread in sides)
    if measured.unconfirmed:
        return measured.doubt or "unconfirmed"
    return measured.doubt or ("too few runs" if few else "within noise")


def module_time(module: ModuleDiff) -> str:
    if module.timing is None:
        return ""
    total = module.timing.total
    why_not = "" if total.delta_ns is None else doubt(total)
    return f"{times(total)} ({why_not})" if why_not else times(total)


def module_facts(module: ModuleDiff) -> list[str]:
    traffic = total(module, "estimated_bytes", size) if module.status == "changed" else ""
    cost = module_time(module) or (traffic and f"est. traffic {traffic}")
    kernels = total(module, "kernels")
    noun = "kernel" if kernels == "1" else "kernels"
    name = f"{title(module)} (was {old_name(module)})" if old_name(module) else title(module)
    parts = (name, f"{kernels} {noun}", group_counts(module), cost)
    return list(filter(None, parts))


def cost(finding: Finding) -> str:
    if finding.measured_ns is not None:
        how = "measured, unconfirmed" if finding.real is False else "measured"
        return f"{duration(finding.measured_ns, signed=True)} {how}"
    if finding.estimated_bytes:
        return f"{size(finding.estimated_bytes, signed=finding.state != 'existing')} estimated"
    return ""


def kind(finding: Finding) -> str:
    """`warning` or `hint` for a new finding; any other says its state first."""
    state = "accepted" if finding.accepted else finding.state
    return finding.severity if state == "new" else f"{state} {finding.severity}"


def kinds(findings: Iterable[Finding]) -> list[str]:
    return [counted(count, name) for name, count in Counter(map(kind, findings)).items()]


def kernels(finding: Finding, most: int = 3) -> str:
    """On the side that the finding's message is about."""
    sides = (
        (finding.before, finding.after) if finding.state == "resolved" else (finding.after, finding.before)
    )
    return listed(sides[0] or sides[1], most)


def repeats(finding: Finding) -> str:
    scopes = f" in {listed(finding.scopes)}" if finding.scopes else ""
    return f"{finding.count} times{scopes}" if finding.count > 1 else ""


def leading(findings: Sequence[Finding]) -> list[Finding]:
    """What a first screen shows: new and resolved warnings, and without new warnings the first hints."""
    new = [f for f in findings if f.is_new_warning]
    resolved = [f for f in findings if f.severity == "warning" and f.state == "resolved"]
    return [*new, *resolved] if new else [*resolved, *[f for f in findings if kind(f) == "hint"][:3]]


def owners(diff: Diff) -> dict[int, ModuleDiff]:
    """The module of each finding. By identity, since two modules can have equal findings."""
    return {id(finding): module for module in diff.modules for finding in module.findings}


def timing_lines(module: ModuleDiff) -> list[str]:
    """How far the change in time can be trusted, and how much of it the findings explain."""
    timing = module.timing
    if timing is None:
        return []
    times, lines = timing.total, []
    if times.delta_ns is not None:
        share = f" ({times.delta_ns / times.before_ns:+.0%})" if times.before_ns else ""
        lines.append(
            f"{duration(times.delta_ns, signed=True)} a run{share}, "
            f"{'but ' if times.doubt else ''}{doubt(times) or 'beyond the noise'}. "
            f"Medians of {timing.before_runs} and {timing.after_runs} runs"
            + (f"; interquartile spread {spread(times)}." if spread(times) else ".")
        )
    if module.explained_ns and times.delta_ns is not None:
        explained, rest = module.explained_ns, times.delta_ns - module.explained_ns
        lines.append(
            f"Kernels with warnings account for {duration(explained, signed=True)}, "
            f"and all else for {duration(rest, signed=True)}."
        )
    elif times.real:
        lines.append("No warning explains this change.")
    if timing.drift is not None and abs(timing.drift - 1) >= 0.05:
        lines.append(f"Unchanged kernels moved by {timing.drift - 1:+.0%}.")
    return [*lines, *timing.notes]


def attribution(diff: Diff) -> str:
    if diff.attributed is None:
        return ""
    before, after = ("not measured" if share is None else f"{share:.1%}" for share in diff.attributed)
    return f"Device time attributed to kernels: {before} before, {after} after."


def _sides(modules: Iterable[ModuleDiff]) -> list[Side]:
    return [side for module in modules for side in (module.before, module.after) if side]
