"""What an earlier run, or another process, leaves in a dump folder, as far as the other build shows it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import BuildEntry
from hlodiff._ir.model import Module

# Copying a folder also spreads the times of its files, but by less than two runs of a program lie apart.
_SECONDS_BETWEEN_RUNS = 2


def latest_result(results: list[BuildEntry], baseline: BuildEntry) -> BuildEntry | None:
    """Of several modules for one function, in compile order, the one that the last run seems to have written.

    None if one run has more likely compiled them all. `baseline` is the other build's module.
    """
    # Within one run, a higher number is written later.
    newest = max(results, key=_written)
    if _written(newest) - _written(results[-1]) > _SECONDS_BETWEEN_RUNS:
        return newest
    if not any(entry.process for entry in results):
        anonymous = "lambda" in results[0].name or "unnamed" in results[0].name
        # A static argument with a new value is the usual way for one run to get such modules.
        first = _without_values(results[0].module)
        if anonymous or all(_without_values(entry.module) == first for entry in results[1:]):
            return None
    # With nothing else to go by, take one that differs from the baseline, so that no regression is missed.
    return next(entry for entry in reversed(results) if entry.module.hash != baseline.module.hash)


def differ_in_their_slice(before: BuildEntry, after: BuildEntry) -> bool:
    """Whether one input program seems to have become two slices of an array, which no compiler does."""
    if (
        before.unoptimized is None
        or after.unoptimized is None
        or _slices(before.module) == _slices(after.module)
    ):
        return False
    try:
        same_input = before.unoptimized.module.hash == after.unoptimized.module.hash
    except HloDiffError:  # reported when the origin is sought
        return False
    return same_input and _without_values(before.module) == _without_values(after.module)


def without_input(entry: BuildEntry) -> BuildEntry:
    """The entry without its unoptimized module, which another process may have written."""
    detached = replace(entry, unoptimized=None)
    detached.module, detached.program = entry.module, entry.program
    return detached


def _written(entry: BuildEntry) -> float:
    return entry.file.modified if entry.file else 0


def _without_values(module: Module) -> Counter[Hashable]:
    """Its opcodes and shapes, without constants or attributes."""
    counts: Counter[Hashable] = Counter()
    for form, count in module.forms.items():
        counts[form.opcode, form.shape.text] += count
    return counts


def _slices(module: Module) -> set[str]:
    return {form.normalized["slice"] for form in module.forms if "slice" in form.normalized}
