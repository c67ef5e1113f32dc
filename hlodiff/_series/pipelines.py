"""Lines up the per-pass files of two compilations. No file is read here."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from hlodiff._inputs.dump_names import ModuleFiles, PassFile
from hlodiff._inputs.files import File

INPUT, FINAL = "before_optimizations", "after_optimizations"
PIPELINE_START = "pipeline-start"

_Run = tuple[list[PassFile], list[PassFile]]


@dataclass(frozen=True)
class Point:
    """Both modules as they are after one pass."""

    name: str
    pipeline: str
    wrote: Literal["both", "before", "after"]  # a pass that changes nothing writes no file
    before: File
    after: File


# Points that are judged by the last of them. Where each build runs passes that the other lacks, such as
# one pass under two names, their order is unknown and a difference half way through means nothing.
PassGroup = tuple[Point, ...]


def timeline(old: ModuleFiles, new: ModuleFiles, matched_only: bool) -> list[PassGroup]:
    """The two pipelines in step, for as long as both go on. File numbers shift, so names decide.

    `matched_only` is for dumps in which a missing file does not mean that the pass changed nothing.
    """
    groups: list[PassGroup] = []
    before, after = old.unoptimized, new.unoptimized
    if before and after:
        groups.append((Point(INPUT, "", "both", before, after),))
    for matched, (olds, news) in _shared_part(old, new):
        if matched:
            for first, second in zip(olds, news):
                before, after = first.file, second.file
                groups.append((Point(second.name, second.pipeline, "both", before, after),))
        if matched or matched_only:
            continue
        points = []
        for ran in olds:
            before = ran.file
            if after:
                points.append(Point(ran.name, ran.pipeline, "before", before, after))
        for ran in news:
            after = ran.file
            if before:
                points.append(Point(ran.name, ran.pipeline, "after", before, after))
        if olds and news:
            groups.append(tuple(points))
        else:
            groups += [(point,) for point in points]
    if old.optimized and new.optimized:
        groups.append((Point(FINAL, "", "both", old.optimized[0], new.optimized[0]),))
    return groups


def breaks_off(files: ModuleFiles, other: ModuleFiles) -> bool:
    """Whether this compilation crashed or was copied in part, to judge by the other."""
    return bool(other.optimized) and not files.optimized


def _shared_part(old: ModuleFiles, new: ModuleFiles) -> list[tuple[bool, _Run]]:
    runs = list(_aligned(old, new))
    if not runs[-1][0] and (breaks_off(old, new) or breaks_off(new, old)):
        runs.pop()  # these files are missing on one side, which does not mean that the passes did nothing
    return runs


def _aligned(old: ModuleFiles, new: ModuleFiles) -> Iterator[tuple[bool, _Run]]:
    whole = sorted(old.passes, key=lambda p: p.step), sorted(new.passes, key=lambda p: p.step)
    for matched, run in _runs(whole, lambda p: (p.pipeline, p.name)):
        if matched:
            yield True, run
        else:  # releases rename pipelines, and move passes between them
            yield from _runs(run, lambda p: (p.name, p.pipeline if p.name == PIPELINE_START else ""))


def _runs(run: _Run, key: Callable[[PassFile], Hashable]) -> Iterator[tuple[bool, _Run]]:
    olds, news = run
    matcher = SequenceMatcher(None, [key(p) for p in olds], [key(p) for p in news], autojunk=False)
    for tag, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        yield tag == "equal", (olds[old_start:old_stop], news[new_start:new_stop])
