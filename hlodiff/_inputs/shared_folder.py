"""Tells a recompile from the copy of a module that another process, or another run, left in one folder.

XLA numbers modules within a process, and no file names its writer. So this can only infer it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from hashlib import blake2b
from itertools import pairwise
from math import ceil

from hlodiff._errors import HloDiffError
from hlodiff._inputs.dump_names import ModuleFiles
from hlodiff._inputs.files import File
from hlodiff._ir.form import small_number

# Autotuning uses up hundreds of module numbers, and a different count in each process. Its results are
# kept, so one process that compiles a program again does so under one of the next few numbers.
_MOST_RECOMPILE_DISTANCE = 16  # in module numbers


def copies_by_others(modules: list[ModuleFiles]) -> dict[ModuleFiles, ModuleFiles]:
    """For each module that repeats another process's work, the module that it repeats."""
    # One process never uses a number twice.
    sharing_a_number = max(Counter(module.number for module in modules).values(), default=1)
    by_name: defaultdict[str, list[ModuleFiles]] = defaultdict(list)
    for module in modules:
        by_name[module.name].append(module)
    repeated = [group for group in by_name.values() if len(group) > 1]
    recorded = _process_count(repeated[0][0]) if repeated else 0
    writers = max(sharing_a_number, recorded)
    copies: dict[ModuleFiles, ModuleFiles] = {}
    for group in repeated:
        autotuned = not recorded and any(module.backend == "gpu" for module in group)
        for same in _with_one_input(group) if writers > 1 or autotuned else ():
            far_apart = all(b.number - a.number > _MOST_RECOMPILE_DISTANCE for a, b in pairwise(same))
            compiles = 1 if autotuned and far_apart else ceil(len(same) / writers)
            copies.update(dict.fromkeys(same[compiles:], same[0]))
    return copies


def same_result(first: ModuleFiles, second: ModuleFiles) -> bool:
    return list(map(_content, first.optimized)) == list(map(_content, second.optimized))


def _with_one_input(modules: list[ModuleFiles]) -> list[list[ModuleFiles]]:
    groups: defaultdict[Hashable, list[ModuleFiles]] = defaultdict(list)
    for module in modules:
        if file := module.unoptimized or next(iter(module.optimized), None):
            groups[_content(file)].append(module)
    return [group for group in groups.values() if len(group) > 1]


def _content(file: File) -> Hashable:
    try:
        return blake2b(file.read()).digest()
    except HloDiffError:  # reported when the module is read
        return file.label


def _process_count(module: ModuleFiles) -> int:
    """0 if the dump does not tell."""
    try:
        count = module.setup.build_options.get("process_count", "")
    except HloDiffError:
        return 0
    return small_number(count)
