"""Reports for `passes` and `history`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from hlodiff._hunt.history import History, Snapshot
from hlodiff._hunt.passes import FINAL, INPUT, ModulePasses, Passes, Point
from hlodiff._report.screen import Screen
from hlodiff._wording import counted, listed, size

_FIRST_SCREEN = 48
_SHOWN = 5


def _point_dict(point: Point) -> dict[str, Any]:
    files = {"before_file": point.before.label, "after_file": point.after.label}
    return {"pass": point.name, "pipeline": point.pipeline, "changed": point.wrote, **files}


def passes_dict(passes: Passes) -> dict[str, Any]:
    modules = [
        {
            "name": m.name,
            "first_divergence": m.divergence
            and m.diff
            and {**_point_dict(m.divergence), "diff": m.diff.to_dict()},
            "final_same": m.final_same,
            "warnings": [{**w.finding.to_dict(), "pass": w.point and w.point.name} for w in m.warnings],
        }
        for m in passes.modules
    ]
    return {"modules": modules, "notes": list(passes.notes), "errors": list(passes.errors)}


def _place(point: Point) -> str:
    if point.name in (INPUT, FINAL):
        return "before the first pass" if point.name == INPUT else "after the last pass that was dumped"
    if point.name == "pipeline-start":
        return f"just before pipeline {point.pipeline}"
    return f"after {point.name} (pipeline {point.pipeline})"


def write_passes(screen: Screen, passes: Passes, show_all: bool) -> None:
    diverging = [module for module in passes.modules if module.divergence]
    for module in diverging if show_all else diverging[:_SHOWN]:
        _write_divergence(screen, module)
    if agreeing := [module.name for module in passes.modules if not module.divergence]:
        screen.add(f"Same HLO after every dumped pass: {listed(agreeing, 8)}.")
    for module in diverging if show_all else diverging[:1]:
        from hlodiff._report.terminal import write_diff

        assert module.divergence and module.diff
        screen.add(f"{module.name}, {_place(module.divergence)}:", "bold")
        write_diff(screen, module.diff, show_all)
    _cut(screen, show_all, max(0, len(diverging) - _SHOWN))


def _write_divergence(screen: Screen, module: ModulePasses) -> None:
    point = module.divergence
    assert point is not None
    screen.add(f"{module.name}: the builds first differ {_place(point)}.", "bold")
    if point.name == INPUT:
        screen.add(
            "The input programs already differ, so the cause lies in the framework or in your code.", indent=2
        )
    elif point.wrote != "both":
        screen.add(
            f"That pass changed the module only in the build {point.wrote}: in the other it did nothing or "
            "did not run.",
            indent=2,
        )
    if module.final_same:
        screen.add("Later passes undo the difference: the final modules have the same HLO.", indent=2)
    for blame in module.warnings:
        where = (
            f"comes in {_place(blame.point)}" if blame.point else "shows in no pass, only in the final module"
        )
        screen.add(
            f"warning  {blame.finding.rule}  {listed(blame.finding.after, 2)}: {where}", "yellow", 2, 2
        )
    screen.add()


def _cut(screen: Screen, show_all: bool, hidden_modules: int = 0) -> None:
    if not show_all and (len(screen.lines) > _FIRST_SCREEN or hidden_modules):
        hidden = [counted(len(screen.lines[_FIRST_SCREEN:]), "line"), counted(hidden_modules, "module")]
        del screen.lines[_FIRST_SCREEN:]
        screen.add(f"{' and '.join(h for h in hidden if not h.startswith('0 '))} not shown (--all)", "dim")


def history_dict(history: History) -> dict[str, Any]:
    findings = [
        {**e.finding.to_dict(), "appeared": e.appeared, "resolved": e.resolved} for e in history.episodes
    ]
    builds = [asdict(build) for build in history.builds]
    return {
        "builds": builds,
        "findings": findings,
        "notes": list(history.notes),
        "errors": list(history.errors),
    }


def _hlo(number: int, build: Snapshot) -> str:
    if build.partial:
        return "partial"
    return f"same as {build.same_as}" if build.same_as is not None else "new" if number else "first"


def _memory(build: Snapshot) -> str:
    return "unknown" if build.peak_memory_bytes is None else size(build.peak_memory_bytes)


def write_history(screen: Screen, history: History, show_all: bool) -> None:
    episodes = [e for e in history.episodes if show_all or e.finding.severity == "warning"]
    # In a long series, the builds that repeat their predecessor give way to the findings.
    hlo = [n if b.same_as is None else b.same_as for n, b in enumerate(history.builds)]
    kept = [n for n in range(len(hlo)) if show_all or len(hlo) <= 20 or n == 0 or hlo[n] != hlo[n - 1]]
    kept = kept if show_all else kept[:25]
    rows = [
        (str(n), b.source, _hlo(n, b), f"{b.kernels:,}", size(b.estimated_bytes), _memory(b))
        for n, b in ((n, history.builds[n]) for n in kept)
    ]
    screen.table(("#", "build", "HLO", "kernels", "traffic (est.)", "peak memory"), rows, "><<>>>")
    if len(kept) < len(hlo):
        screen.add(f"{counted(len(hlo) - len(kept), 'build')} not shown (--all)", "dim")
    screen.add()
    if not episodes:
        screen.add("No warning in any build. Equal HLO does not mean equal speed.")
    for episode in episodes:
        finding = episode.finding
        start = f"appears in build {episode.appeared}" if episode.appeared else "already in build 0"
        end = "still there" if episode.resolved is None else f"gone in build {episode.resolved}"
        style = "yellow" if episode.resolved is None else "green"
        screen.add(f"{finding.severity}  {finding.rule}  {finding.module}: {start}, {end}", style, hang=3)
        screen.add(f"{finding.message}  {''.join(finding.locations[:1])}".strip(), indent=3)
    if len(episodes) < len(history.episodes):
        screen.add(f"{counted(len(history.episodes) - len(episodes), 'hint')} not shown (--all)", "dim")
    _cut(screen, show_all)


def history_page(history: History) -> str:
    from hlodiff._report.html import render

    builds = history.builds
    series = (
        ("Kernels", [b.kernels for b in builds], "{:,}".format),
        ("Estimated traffic", [b.estimated_bytes for b in builds], size),
        ("Peak memory", [b.peak_memory_bytes for b in builds], size),
    )
    charts = [
        {
            "title": title,
            "bars": [
                {
                    "share": (value or 0) / max(1, *(v or 0 for v in values)),
                    "label": "unknown" if value is None else words(value),
                }
                for value in values
            ],
        }
        for title, values, words in series
        if any(value is not None for value in values)
    ]
    return render(
        "history.html", history=history, charts=charts, states=[_hlo(n, b) for n, b in enumerate(builds)]
    )
