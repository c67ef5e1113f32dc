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

_PassRun = tuple[list[PassFile], list[PassFile]]  # consecutive passes, before and after


@dataclass(frozen=True)
class PassPoint:
    """Both modules as they are after one pass."""

    name: str
    pipeline: str
    changed: Literal["both", "before", "after"]  # an idle pass writes no file
    before: File
    after: File


# Points that are judged by the last of them. Where each build runs passes that the other lacks, such as
# one pass under two names, their order is unknown and a difference half way through means nothing.
PassGroup = tuple[PassPoint, ...]


def timeline(before: ModuleFiles, after: ModuleFiles, matched_only: bool) -> list[PassGroup]:
    """The two pipelines in step, for as long as both go on. File numbers shift, so names decide.

    `matched_only` is for dumps in which a missing file does not mean that the pass changed nothing.
    """
    groups: list[PassGroup] = []
    before_file, after_file = before.unoptimized, after.unoptimized  # the latest of each side
    if before_file and after_file:
        groups.append((PassPoint(INPUT, "", "both", before_file, after_file),))
    for matched, (before_passes, after_passes) in _shared_part(before, after):
        if matched:
            for in_before, in_after in zip(before_passes, after_passes):
                before_file, after_file = in_before.file, in_after.file
                groups.append((PassPoint(in_after.name, in_after.pipeline, "both", before_file, after_file),))
        if matched or matched_only:
            continue
        points = []
        for ran in before_passes:
            before_file = ran.file
            if after_file:
                points.append(PassPoint(ran.name, ran.pipeline, "before", before_file, after_file))
        for ran in after_passes:
            after_file = ran.file
            if before_file:
                points.append(PassPoint(ran.name, ran.pipeline, "after", before_file, after_file))
        if before_passes and after_passes:
            groups.append(tuple(points))
        else:
            groups += [(point,) for point in points]
    if before.optimized and after.optimized:
        groups.append((PassPoint(FINAL, "", "both", before.optimized[0], after.optimized[0]),))
    return groups


def breaks_off(files: ModuleFiles, other: ModuleFiles) -> bool:
    """Whether this compilation crashed or was copied in part, to judge by the other."""
    return bool(other.optimized) and not files.optimized


def _shared_part(before: ModuleFiles, after: ModuleFiles) -> list[tuple[bool, _PassRun]]:
    runs = list(_aligned(before, after))
    if not runs[-1][0] and (breaks_off(before, after) or breaks_off(after, before)):
        runs.pop()  # these files are missing on one side, which does not mean that the passes did nothing
    return runs


def _aligned(before: ModuleFiles, after: ModuleFiles) -> Iterator[tuple[bool, _PassRun]]:
    """All passes as runs, each with whether its two sides match."""
    whole = sorted(before.passes, key=lambda p: p.step), sorted(after.passes, key=lambda p: p.step)
    for matched, run in _runs(whole, lambda p: (p.pipeline, p.name)):
        if matched:
            yield True, run
        else:  # releases rename pipelines, and move passes between them
            yield from _runs(run, lambda p: (p.name, p.pipeline if p.name == PIPELINE_START else ""))


def _runs(run: _PassRun, key: Callable[[PassFile], Hashable]) -> Iterator[tuple[bool, _PassRun]]:
    before_passes, after_passes = run
    matcher = SequenceMatcher(
        None, [key(p) for p in before_passes], [key(p) for p in after_passes], autojunk=False
    )
    for tag, before_start, before_stop, after_start, after_stop in matcher.get_opcodes():
        yield tag == "equal", (before_passes[before_start:before_stop], after_passes[after_start:after_stop])
